"""The logs of all ranks side by side: where the time went, and which worker kept the others waiting."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr.protocol import Command, TaskCommand
from mpimr.trace.recorder import ROUND_TIMES, TRAFFIC_COLUMNS, RoundLog

PARTS = "load", "broadcast", "map", "shuffle", "reduce", "wait"


class RoundLabel(NamedTuple):
    """What a round was for."""

    command: str
    dataset: int  # on whose partitions it called a user's function, or -1
    loading: bool  # whether it was part of a call of cache
    reducing: bool  # whether its tasks were the reducers of a shuffle


class LoopSpan(NamedTuple):
    """One outermost call of ``Driver.iterate``."""

    name: str
    start: float
    end: float
    iterations: int


class CachedInput(NamedTuple):
    """One call of ``Driver.cache`` with a reader, which a benchmark can repeat to time the reading."""

    plan: Any
    load: Any
    dataset: int
    resident: bool


@dataclass
class Timeline:
    """A traced part of a run. Times are on the driver's clock."""

    start: float = 0.0
    end: float = 0.0
    rounds: NDArray[Any] = field(default_factory=lambda: np.empty(0))  # the driver's log
    labels: list[RoundLabel] = field(default_factory=list)  # one for each round
    workers: dict[int, RoundLog] = field(default_factory=dict)  # by rank; those that died have none
    loops: list[LoopSpan] = field(default_factory=list)
    inputs: list[CachedInput] = field(default_factory=list)
    sources: set[str] = field(default_factory=set)  # the files that were cached
    loading: bool = False  # whether a call of cache is under way
    truncated: bool = False  # whether there were more rounds than a log holds

    def label_round(self, command: Command[Any], logged: bool) -> None:
        """Record what the round that has just ended was for."""
        if logged:
            dataset = command.dataset if isinstance(command, TaskCommand) else -1
            self.labels.append(RoundLabel(command.name, dataset, self.loading, command.runs_reducers))
        else:
            self.truncated = True

    def column(self, name: str) -> NDArray[np.float64]:
        """Return a column of the workers' logs, by worker and round. An unfinished round takes no time."""
        values = np.zeros((len(self.workers), len(self.rounds)))
        values[:] = self.rounds["start"] if name in ROUND_TIMES else 0
        for row, log in zip(values, self.workers.values(), strict=True):
            _, on_driver, on_worker = np.intersect1d(self.rounds["number"], log.rounds["number"], True, True)
            row[on_driver] = log.rounds[name][on_worker]
        if name in ("start", "exchanged", "done"):  # the clocks' error must not put it outside the round
            values = values.clip(self.rounds["start"], self.rounds["end"])
        return values

    def driver_seconds(self) -> float:
        """Return the time in ``main`` between rounds."""
        return float((np.r_[self.rounds["start"], self.end] - np.r_[self.start, self.rounds["end"]]).sum())

    def split(self) -> dict[str, float]:
        """Return the mean worker's seconds in each of ``PARTS``.

        "wait" is the time that it waits for the slowest worker in a round, and for ``main`` between rounds.
        """
        arrived, exchanged, done = map(self.column, ("start", "exchanged", "done"))
        start, end, last = self.rounds["start"], self.rounds["end"], done.max(axis=0)
        loading = np.array([label.loading for label in self.labels], bool)
        reducing = np.array([label.reducing for label in self.labels], bool)
        working = (done - exchanged).mean(axis=0)
        by_round = {
            "load": (done - start + end - last).mean(axis=0)[loading],
            "broadcast": (arrived - start).mean(axis=0)[~loading],
            "map": working[~loading & ~reducing],
            "shuffle": (exchanged - arrived).mean(axis=0)[~loading],
            "reduce": (working * reducing + end - last)[~loading],
            "wait": np.r_[(last - done).mean(axis=0), self.driver_seconds()],
        }
        return {part: float(by_round[part].sum()) for part in PARTS}

    def imbalance(self) -> float:
        """Return the busiest worker's time divided by the mean, over all rounds. An even load gives 1."""
        busy = self.column("task_seconds")
        return float(busy.max(axis=0).sum() / busy.mean(axis=0).sum()) if busy.any() else 1.0

    def straggler(self) -> dict[str, Any] | None:
        """Describe the worker for which the others waited longest; ``None`` if there is only one."""
        busy = self.column("task_seconds")
        if len(busy) < 2 or not busy.any():
            return None
        busy = busy[:, busy.any(axis=0)]
        last, excess = busy.argmax(axis=0), busy.max(axis=0) - busy.mean(axis=0)
        costs = np.bincount(last, excess, len(busy))
        rank, log = list(self.workers.items())[worst := int(costs.argmax())]
        task, seconds = log.slowest or (None, 0.0)
        return {
            "rank": rank,
            "host": log.host,
            "rounds": int((last == worst).sum()),
            "of_rounds": len(last),
            "seconds": float(costs[worst]),
            "slowest_task": task,
            "slowest_task_seconds": seconds,
        }

    def traffic(self) -> dict[int, dict[str, int]]:
        """Return for each rank the number of MPI calls that moved data, and their bytes."""
        tables = {0: self.rounds} | {rank: log.rounds for rank, log in self.workers.items()}
        return {
            rank: {name: int(rounds[name].sum()) for name in TRAFFIC_COLUMNS}
            for rank, rounds in tables.items()
        }
