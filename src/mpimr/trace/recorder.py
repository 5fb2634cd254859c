"""What each rank notes while a run is traced. Times are those of its own ``perf_counter``."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr import protocol
from mpimr.comm.transport import DriverTransport, Traffic, WorkerTransport
from mpimr.io.graphs.plan import Graph
from mpimr.io.nodes import this_host
from mpimr.io.reader import Plan, Reader
from mpimr.worker.partition import Partition
from mpimr.worker.task import Task

_TRAFFIC = "messages", "sent", "received"
# When it began and ended; the size of the broadcast value; and whether it was part of a call of cache.
DRIVER_ROUND = "number", "command", "dataset", "start", "end", "broadcast", "loading", *_TRAFFIC
# When the command had arrived, the exchange was over, the tasks were, and the answer had left.
WORKER_ROUND = (
    *("number", "arrived", "exchanged", "done", "left"),
    *("tasks", "task_seconds", "volume", *_TRAFFIC),
)
TASK = "number", "partition", "start", "end", "lane"

_CLOCK_TRIES = 8
_OVER_DATA = protocol.FOLD, protocol.MAP, protocol.COMBINE, protocol.BRANCH, protocol.EMIT


def table(values: "array[float]", names: tuple[str, ...]) -> NDArray[Any]:
    return np.array(values).view([(name, float) for name in names])


class Reading(NamedTuple):
    """A call of ``cache`` with a reader."""

    plan: Plan
    load: Any
    dataset: int
    resident: bool


class DriverRecorder:
    def __init__(self, transport: DriverTransport, most_rounds: int) -> None:
        self.rounds = array("d")
        self.commands: dict[str, int] = {}
        self.loops: list[tuple[str, float, float, int]] = []  # name, start, end, iterations
        self.sources: set[str] = set()
        self.readings: list[Reading] = []
        self.loading = False
        self.left = most_rounds
        self._traffic = Traffic()
        self._begun: tuple[float, ...] = ()
        self.relink(transport)

    def relink(self, transport: DriverTransport) -> None:
        transport.count(self._traffic)

    def cached(self, source: Any, plan: Plan, load: Any, dataset: int, resident: bool) -> None:
        self.sources.update(str(piece.source) for piece in plan.pieces if piece.source)
        if isinstance(source, Reader):  # a graph's load is for links that have been renumbered
            self.readings.append(
                Reading(plan, None if isinstance(source, Graph) else load, dataset, resident)
            )

    def begin(self, number: int, name: str, dataset: int, size: int) -> None:
        command = self.commands.setdefault(name, len(self.commands))
        self._begun = number, command, dataset if name in _OVER_DATA else -1, perf_counter(), size
        self._traffic.take()

    def end(self) -> None:
        if self._begun and self.left:
            *first, size = self._begun
            self.rounds.extend((*first, perf_counter(), size, self.loading, *self._traffic.take()))
            self.left -= 1


class WorkerRecord(NamedTuple):
    """On the driver's clock."""

    host: str
    rounds: NDArray[Any]
    tasks: NDArray[Any]  # the first of them
    slowest: tuple[str, float] | None  # the task that took longest over all rounds, and its seconds


class WorkerRecorder:
    def __init__(self, transport: WorkerTransport, most_rounds: int, most_tasks: int) -> None:
        self._rounds, self._tasks = array("d"), array("d")
        self._rounds_left, self._tasks_left = most_rounds, most_tasks
        self._totals: dict[tuple[str, int, str | None], float] = defaultdict(float)
        self._traffic = Traffic()
        self._first_reading = _read_clock(transport)
        self.relink(transport)
        self.begin(-1)

    def relink(self, transport: WorkerTransport) -> None:
        transport.count(self._traffic)

    def begin(self, number: int) -> None:
        self._number, self._count, self._seconds = number, 0, 0.0
        self.volume = 0  # the size of a new variable, or of the pairs that this worker emitted
        self._arrived = self._exchanged = self._done = perf_counter()

    def timed(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        for partition in partitions:
            start = perf_counter()
            yield partition
            self.ran(partition.task, start, perf_counter(), 0)

    def ran(self, task: Task, start: float, end: float, lane: float) -> None:
        self._count += 1
        self._seconds += end - start
        self._totals[task._role, task.index, task.source] += end - start
        if self._tasks_left:
            self._tasks_left -= 1
            self._tasks.extend((self._number, task.index, start, end, lane))

    def exchanged(self) -> None:
        self._exchanged = perf_counter()

    def conclude(self) -> None:
        self._done = perf_counter()

    def end(self) -> None:
        times = self._arrived, self._exchanged, max(self._done, self._exchanged), perf_counter()
        counts = self._count, self._seconds, self.volume, *self._traffic.take()
        if self._rounds_left and self._number >= 0:
            self._rounds_left -= 1
            self._rounds.extend((self._number, *times, *counts))

    def record(self, transport: WorkerTransport) -> WorkerRecord:
        transport.count(None)
        rounds, tasks = table(self._rounds, WORKER_ROUND), table(self._tasks, TASK)
        moments, offsets = zip(self._first_reading, _read_clock(transport), strict=True)
        for times in *(rounds[name] for name in WORKER_ROUND[1:5]), tasks["start"], tasks["end"]:
            times += np.interp(times, moments, offsets)  # clocks drift
        slowest = None
        if self._totals:
            (role, index, source), seconds = max(self._totals.items(), key=lambda item: item[1])
            slowest = f"{role} {index}" + f" ({source})" * bool(source), seconds
        return WorkerRecord(this_host(), rounds, tasks, slowest)


def _read_clock(transport: WorkerTransport) -> tuple[float, float]:
    """A moment, and how far the driver's clock is ahead then, by the quickest of several questions."""
    if transport.rank == 0:
        return perf_counter(), 0.0
    tries = []
    for _ in range(_CLOCK_TRIES):
        start = perf_counter()
        transport.reply((protocol.CLOCK, None), [])
        theirs, _ = transport.receive_own()
        end = perf_counter()
        tries.append((end - start, end, theirs - (start + end) / 2))
    trip, moment, offset = min(tries)
    return moment, offset if abs(offset) > trip / 2 else 0.0  # as on one host, where it is the same clock
