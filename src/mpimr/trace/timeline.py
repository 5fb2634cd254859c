"""The records of all ranks, side by side: where the time went, and who kept the others waiting."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpimr import protocol
from mpimr.serialize.payload import deserialize_writable
from mpimr.trace.recorder import (
    DRIVER_ROUND,
    WORKER_ROUND,
    DriverRecorder,
    Reading,
    WorkerRecord,
    table,
)

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

PARTS = "load", "broadcast", "map", "shuffle", "reduce", "wait"

# For all ranks together, so that a trace fits in the driver's memory and in Perfetto's.
_MOST_ROUNDS, _MOST_TASKS = 4_000_000, 500_000


@dataclass
class Timeline:
    start: float = 0.0
    end: float = 0.0
    commands: list[str] = field(default_factory=list)  # of each round
    rounds: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    loops: list[tuple[str, float, float, int]] = field(default_factory=list)
    workers: dict[int, WorkerRecord] = field(default_factory=dict)  # by rank; the dead have none
    sources: set[str] = field(default_factory=set)  # the files that were cached
    readings: list[Reading] = field(default_factory=list)
    cut_short: bool = False

    def column(self, name: str) -> NDArray[np.float64]:
        """One of the workers' figures, by worker and round. A round that one did not finish is empty."""
        values = np.zeros((len(self.workers), len(self.rounds)))
        values[:] = self.rounds["start"] if name in WORKER_ROUND[1:5] else 0
        for row, record in zip(values, self.workers.values(), strict=True):
            _, ours, theirs = np.intersect1d(self.rounds["number"], record.rounds["number"], True, True)
            row[ours] = record.rounds[name][theirs]
        if name in WORKER_ROUND[1:4]:  # the error of the clocks must not put it outside the round
            values = values.clip(self.rounds["start"], self.rounds["end"])
        return values

    def driver_seconds(self) -> float:
        """The time in ``main`` between rounds."""
        return float((np.r_[self.rounds["start"], self.end] - np.r_[self.start, self.rounds["end"]]).sum())

    def split(self) -> dict[str, float]:
        """The mean worker's seconds. It waits for the slowest in a round, and for ``main`` between."""
        arrived, exchanged, done = map(self.column, ("arrived", "exchanged", "done"))
        start, end, last = self.rounds["start"], self.rounds["end"], done.max(axis=0)
        loading, reducing = self.rounds["loading"] > 0, np.array(self.commands) == protocol.REDUCE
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
        """The busiest worker's time over the mean, summed over the rounds: 1 is even."""
        busy = self.column("task_seconds")
        return float(busy.max(axis=0).sum() / busy.mean(axis=0).sum()) if busy.any() else 1.0

    def straggler(self) -> dict[str, Any] | None:
        """The worker for which the others waited longest; ``None`` if it has no others."""
        busy = self.column("task_seconds")
        if len(busy) < 2 or not busy.any():
            return None
        busy = busy[:, busy.any(axis=0)]
        last, excess = busy.argmax(axis=0), busy.max(axis=0) - busy.mean(axis=0)
        costs = np.bincount(last, excess, len(busy))
        rank, record = list(self.workers.items())[worst := int(costs.argmax())]
        task, seconds = record.slowest or (None, 0.0)
        return {
            "rank": rank,
            "host": record.host,
            "rounds": int((last == worst).sum()),
            "of_rounds": len(last),
            "seconds": float(costs[worst]),
            "slowest_task": task,
            "slowest_task_seconds": seconds,
        }

    def traffic(self) -> dict[int, dict[str, int]]:
        """By rank, the calls of MPI that moved data, and their bytes."""
        tables = {0: self.rounds} | {rank: record.rounds for rank, record in self.workers.items()}
        names = "messages", "sent", "received"
        return {rank: {name: int(own[name].sum()) for name in names} for rank, own in tables.items()}


@contextmanager
def tracing(driver: "Driver") -> Iterator[Timeline]:
    """The timeline is filled in when the block ends, even by an exception, unless a worker is stuck."""
    rounds, timeline = driver._rounds, Timeline()
    limits = _MOST_ROUNDS // (rounds.workers + 1), _MOST_TASKS // rounds.workers
    driver._survival.run(lambda: rounds.ask(protocol.TRACE, limits, []))
    rounds.recorder = recorder = DriverRecorder(rounds.transport, limits[0])
    timeline.start = perf_counter()
    try:
        yield timeline
    finally:
        timeline.end, rounds.recorder = perf_counter(), None
        rounds.transport.count(None)
        if rounds.at_rest:
            replies = driver._survival.run(lambda: rounds.ask(protocol.RECORD, (), []))
            records = (deserialize_writable(payloads[0]) for _, payloads in replies)
            timeline.workers = dict(zip(rounds.ranks, records, strict=True))
            timeline.rounds, timeline.loops = table(recorder.rounds, DRIVER_ROUND), recorder.loops
            names, timeline.sources, timeline.readings = (
                list(recorder.commands),
                recorder.sources,
                recorder.readings,
            )
            timeline.commands = [names[int(number)] for number in timeline.rounds["command"]]
            if not recorder.left:
                timeline.end, timeline.cut_short = float(timeline.rounds["end"][-1]), True
