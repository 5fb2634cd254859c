"""What a worker has at hand: its partitions, its functions, and the tasks of the round in progress."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from mpimr import protocol
from mpimr.comm.transport import WorkerTransport
from mpimr.driver.failure import Failure
from mpimr.serialize.functions import FunctionCache
from mpimr.serialize.payload import Payload, deserialize_writable, serialize
from mpimr.worker.partition import Partition
from mpimr.worker.reply_tree import Merge
from mpimr.worker.task import Task, running

if TYPE_CHECKING:
    from mpimr.trace.recorder import WorkerRecorder
    from mpimr.worker.threads import TaskThreads

# Between partitions, look this often for word that the round has failed elsewhere.
_CANCEL_CHECK_SECONDS = 0.02
_REPORT_SECONDS = 0.25


class CancelledError(BaseException):
    """The driver no longer needs this round. It may be raised within a task, which must not catch it."""


class Pulled(NamedTuple):
    """What turns a piece of a dynamic data set into a partition."""

    partitions: int
    numbering: NDArray[Any] | None
    load: Callable[[Any], Any] | None


@dataclass
class LocalPartitions:
    """A worker's part of one data set."""

    partitions: dict[int, Partition] = field(default_factory=dict)
    pulled: Pulled | None = None  # instead of partitions
    agreements: dict[int, Any] = field(default_factory=dict)  # for each kind of fold
    reporting: bool = False


class WorkerState:
    def __init__(self, transport: WorkerTransport) -> None:
        self.transport = transport
        self.shares: dict[int, LocalPartitions] = {}
        self.shelf = FunctionCache()
        self.own: dict[int, Payload] = {}  # what the driver sent for each partition in this round
        self.watched = False  # whether to name each task to the driver first
        self.team: TaskThreads | None = None
        self.recorder: WorkerRecorder | None = None
        self.merge: Merge | None = None  # how the replies to the command in hand can be merged

    def partition(self, task: Task) -> Partition:
        return Partition(task)

    def conclude(self) -> None:
        """Called when a command's tasks are over, before it is answered."""
        if self.recorder is not None:
            self.recorder.conclude()

    def report(self, error: BaseException) -> None:
        """Tell the driver why a command failed."""
        task, running.task = running.task, None
        if self.transport.is_loss(error):
            self._settle()
            raise error
        if isinstance(error, KeyboardInterrupt) and self.transport.rank == 0:
            raise error  # in one process, that is the user's Ctrl-C
        with suppress(AttributeError, OSError, ValueError):  # this rank may be ended without warning
            sys.stdout.flush()
        self.conclude()
        if not isinstance(error, CancelledError):
            self.transport.reply((protocol.FAILED, Failure.of(error, self.transport.rank, task)), [])
        self._settle()

    def _settle(self) -> None:
        if self.team is not None:
            self.team.settle()

    def check_wanted(self, task: Task) -> None:
        """Lower partitions still run, so that the first failure in input order is the one reported."""
        after = self.transport.cancelled_after()
        if after is not None and task.index > after:
            raise CancelledError

    def tasks(self, share: LocalPartitions) -> Iterator[Partition]:
        """The partitions that this worker is to run in this round."""
        tasks = self.each(share.partitions.values() if share.pulled is None else self._pull(share.pulled))
        tasks = tasks if self.recorder is None else self.recorder.timed(tasks)
        return self._reported(tasks) if share.reporting else tasks

    def run(
        self, share: LocalPartitions, call: Callable[[Partition], Any]
    ) -> Iterator[tuple[Partition, Any]]:
        """The same with their results, which several threads may compute."""
        if self.team is None or self.watched:
            return ((partition, call(partition)) for partition in self.tasks(share))
        tasks = self.each(share.partitions.values() if share.pulled is None else self._pull(share.pulled))
        # A task of a dynamic data set that waited here could not go to a worker that is idle.
        ahead = self.team.threads * (2 if share.pulled is None else 1)
        results = self.team.run(tasks, call, ahead, self.recorder)
        return self._reported(results) if share.reporting else results

    def timed(self, partitions: Iterator[Partition]) -> Iterator[Partition]:
        return partitions if self.recorder is None else self.recorder.timed(partitions)

    def each(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        """Make each partition in turn the current task."""
        check_at = perf_counter() + _CANCEL_CHECK_SECONDS
        for partition in partitions:
            if perf_counter() > check_at:
                self.check_wanted(partition.task)
                check_at = perf_counter() + _CANCEL_CHECK_SECONDS
            running.task = task = partition.task
            if self.watched:
                self._name((task._role, task.index, task.source))
            yield partition
        if self.watched:
            self._name(None)

    def _name(self, task: tuple[str, int, str | None] | None) -> None:
        self.transport.reply((protocol.STARTED, task), [])
        self.watched, _ = self.transport.receive_own()

    def apply(self, fn: int, shared: list[Any], partition: Partition) -> Any:
        """Call a map function, with the partition's scattered item if there is one."""
        item = [self.own_item(partition)] if partition.task.index in self.own else []
        return self.shelf.get(fn)(partition.get(), *item, *shared)

    def own_item(self, partition: Partition) -> Any:
        return deserialize_writable(self.own.pop(partition.task.index))

    def _reported(self, tasks: Iterator[Any]) -> Iterator[Any]:
        finished, due = 0, perf_counter() + _REPORT_SECONDS
        for task in tasks:
            yield task
            finished += 1
            if perf_counter() > due:
                self.transport.reply((protocol.FINISHED, finished), [])
                finished, due = 0, perf_counter() + _REPORT_SECONDS

    def _pull(self, pulled: Pulled) -> Iterator[Partition]:
        while True:
            self.transport.reply((protocol.WANT, None), [])
            index, payloads = self.transport.receive_own()
            if index is None:
                return
            partition = self.partition(Task(index, pulled.partitions))
            running.task = partition.task
            partition.read(deserialize_writable(payloads[0]), resident=False, tabular=False)
            partition.load(pulled.load, pulled.numbering)
            if len(payloads) > 1:
                self.own[index] = payloads[1]
            yield partition


def serialize_result(result: Any) -> Payload:
    try:
        return serialize(result)
    except Exception as error:
        raise TypeError(f"the result cannot be sent to the driver: {error}") from None
