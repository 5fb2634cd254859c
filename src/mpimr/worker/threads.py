"""The threads on which one worker runs its tasks."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from time import perf_counter
from typing import Any

from mpimr.trace.recorder import WorkerRecorder
from mpimr.worker.partition import Partition
from mpimr.worker.task import running, this_thread


class TaskThreads:
    """Only the worker's main thread communicates, and it merges the results in their order."""

    def __init__(self, threads: int) -> None:
        lanes = itertools.count(1)
        self.threads = threads
        self._begun: deque[tuple[Partition, Future[tuple[Any, float, float, int]]]] = deque()
        self._pool = ThreadPoolExecutor(threads, "mpimr", lambda: setattr(this_thread, "lane", next(lanes)))

    def run(
        self,
        partitions: Iterable[Partition],
        call: Callable[[Partition], Any],
        ahead: int,
        recorder: WorkerRecorder | None,
    ) -> Iterator[tuple[Partition, Any]]:
        """At most ``ahead`` tasks are begun and not yet taken."""
        begun = self._begun = deque()

        def take() -> tuple[Partition, Any]:
            partition, future = begun.popleft()
            running.task = partition.task  # for the blame, and for a generator, which runs here
            result, *span = future.result()
            if recorder is not None:
                recorder.ran(partition.task, *span)
            return partition, result

        for partition in partitions:
            begun.append((partition, self._pool.submit(_run, call, partition)))
            if len(begun) == ahead:
                yield take()
        while begun:
            yield take()

    def settle(self) -> None:
        """After a failure, drop the tasks that have not begun, and wait for the others."""
        wait([future for _, future in self._begun if not future.cancel()])
        self._begun.clear()


def _run(call: Callable[[Partition], Any], partition: Partition) -> tuple[Any, float, float, int]:
    this_thread.task, start = partition.task, perf_counter()
    try:
        return call(partition), start, perf_counter(), this_thread.lane
    finally:
        this_thread.task = None
