"""The state behind a ``Dataset``: its place in the lineage, and what is known about it."""

import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from mpimr.driver.dispatcher import Dispatcher
from mpimr.driver.lineage import LineageNode
from mpimr.driver.partition_map import PartitionMap
from mpimr.driver.recovery import FaultHandler
from mpimr.ops.base import DatasetInfo, Transformation
from mpimr.ops.fold.driver import FoldDriver
from mpimr.ops.map.driver import fetch, map_to_driver
from mpimr.worker.partition import PartitionSummary, summarize

Result = TypeVar("Result")

_STREAM_BATCH_BYTES = 8 << 20


class DatasetState:
    """Computes a data set when it is created, and frees its partitions when it is garbage collected."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        faults: FaultHandler,
        transformation: Transformation,
        parents: Sequence["DatasetState"],
    ) -> None:
        self._faults = faults
        partitions = PartitionMap(dispatcher)
        self.partitions: PartitionMap = partitions
        self.node: LineageNode = LineageNode(partitions, transformation, [parent.node for parent in parents])
        self.folds = FoldDriver(partitions)
        weakref.finalize(self, partitions.release)
        try:
            self.info: DatasetInfo = transformation.compute(
                partitions, [parent.partitions for parent in parents], [parent.info for parent in parents]
            )
        except BaseException:
            partitions.release()
            raise
        faults.datasets.add(partitions)

    @property
    def count(self) -> int:
        return len(self.partitions.owners)

    def check_not_released(self) -> None:
        if self.partitions.released:
            raise RuntimeError("this data set was released; cache it again to use it")

    def run(self, work: Callable[[], Result]) -> Result:
        """Return ``work()``, with all partitions in place, whatever workers die meanwhile."""
        return self._faults.run(work, self.node)

    def summaries(self) -> list[PartitionSummary]:
        if self.info.summaries is None:
            self.info.summaries = self.run(lambda: map_to_driver(self.partitions, summarize, [], None))
        return self.info.summaries

    def fetch(self, indices: range) -> list[Any]:
        self.check_not_released()
        return self.run(lambda: fetch(self.partitions, indices))

    def stream(self) -> Iterator[Any]:
        """Yield the partitions in order, while the driver holds only a few at a time."""
        start = size = 0
        for stop, summary in enumerate(self.summaries(), 1):
            size += summary.nbytes
            if size >= _STREAM_BATCH_BYTES or stop == self.count:
                yield from self.fetch(range(start, stop))
                start, size = stop, 0
