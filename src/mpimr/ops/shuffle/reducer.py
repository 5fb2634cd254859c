"""The reduce side of a shuffle: group one reducer's pairs by key, and reduce each group."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpimr.ops.reductions import Op
from mpimr.ops.shuffle import aggregation, arrays, segments
from mpimr.ops.shuffle.arrays import ArrayPairs
from mpimr.ops.shuffle.keys import ordered
from mpimr.ops.shuffle.results import Reduced, as_dict, join_arrays
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import EVERY_REDUCER, ObjectPairs, Segment
from mpimr.ops.shuffle.store import SegmentStore
from mpimr.worker.partition import SCALAR_TYPES

# One pass cuts the input into at most this many parts. More would make each write tiny, and the number of
# writes would grow with the square of the input.
_MAX_PARTS = 32


@dataclass(frozen=True)
class Reducer:
    """Reduces the segments of one reducer, in about ``budget`` bytes of memory."""

    reduce: Callable[..., Any] | Op | None
    data: tuple[Any, ...]  # the reducer's own partition, if it has one
    budget: int
    as_arrays: bool

    def run(self, store: SegmentStore, index: int) -> Reduced:
        headers = store.headers(index) + store.headers(EVERY_REDUCER)
        types = [header.types for header in headers if header.types is not None]
        all_arrays = len(types) == len(headers) > 0 and arrays.joinable(types)
        in_order = heapq.merge(
            store.take(index), store.take(EVERY_REDUCER, keep=True), key=segments.partition_of
        )
        memory_bytes = sum(header.memory_bytes for header in headers)
        if memory_bytes <= self.budget:
            return self._reduce_in_memory(in_order, all_arrays)
        results = list(self._reduce_in_parts(in_order, all_arrays, memory_bytes, level=1))
        if all(isinstance(result, tuple) for result in results):
            return join_arrays(results)  # type: ignore[arg-type]
        merged = {key: value for result in results for key, value in as_dict(result).items()}
        return {key: merged[key] for key in ordered(merged)}

    def _reduce_in_parts(
        self, inputs: Iterable[Segment], all_arrays: bool, memory_bytes: int, level: int
    ) -> Iterator[Reduced]:
        """Cut the input by key into parts on disk, and reduce each.

        A part that is still too large is cut again.
        """
        router = Router(min(-(-2 * memory_bytes // self.budget), _MAX_PARTS), level=level)
        with closing(SegmentStore(0)) as parts:
            for batch, batch_bytes in _batches(inputs, self.budget // 2):
                if all_arrays:
                    cut = segments.cut_arrays(router, 0, *_joined_arrays(batch))
                else:
                    cut = segments.cut_objects(router, _joined_objects(batch), batch_bytes)
                # They are in order already, and the store keeps the order of equal partitions.
                parts.add((header._replace(partition=0), data) for header, data in cut)
            for part, part_bytes in sorted(parts.input_bytes().items()):
                # A part that has hardly shrunk is mostly one key, which no further cut can divide.
                if self.budget < part_bytes <= memory_bytes // 2:
                    yield from self._reduce_in_parts(parts.take(part), all_arrays, part_bytes, level + 1)
                else:
                    yield self._reduce_in_memory(parts.take(part), all_arrays)

    def _reduce_in_memory(self, inputs: Iterable[Segment], all_arrays: bool) -> Reduced:
        if not all_arrays:
            groups = _grouped(_joined_objects(inputs))
            return self._reduce_groups((key, groups.pop(key)) for key in ordered(groups))
        pairs = _joined_arrays(inputs)
        if isinstance(self.reduce, Op):
            return aggregation.totals_by_key(self.reduce, pairs)
        pairs = arrays.sort(*pairs)
        return pairs if self.reduce is None and self.as_arrays else self._reduce_groups(arrays.groups(*pairs))

    def _reduce_groups(self, groups: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        reduce, data, result = self.reduce, self.data, {}
        if reduce is None:
            return dict(groups)
        for key, values in groups:
            try:
                value = (
                    aggregation.total_of(reduce, values)
                    if isinstance(reduce, Op)
                    else reduce(key, values, *data)
                )
            except Exception as error:
                error.add_note(f"  while reducing the key {key!r:.200}")
                raise
            # A copy, also because a view would keep all of the reducer's input alive.
            result[key] = value if type(value) in SCALAR_TYPES else arrays.copied(value)
        return result


def _batches(inputs: Iterable[Segment], limit: int) -> Iterator[tuple[list[Segment], int]]:
    """Yield consecutive segments that together take about ``limit`` bytes of memory, with that size."""
    batch, memory_bytes = [], 0
    for header, data in inputs:
        batch.append((header, data))
        memory_bytes += header.memory_bytes
        if memory_bytes >= limit:
            yield batch, memory_bytes
            batch, memory_bytes = [], 0
    if batch:
        yield batch, memory_bytes


def _joined_arrays(inputs: Iterable[Segment]) -> ArrayPairs:
    return arrays.join([segments.open_arrays(*segment) for segment in inputs])


def _joined_objects(inputs: Iterable[Segment]) -> ObjectPairs:
    """Return the pairs of all segments, each key with a list of values. A key may occur several times."""
    keys, lists, partitions = list[Any](), list[list[Any]](), [np.empty(0, np.int64)]
    for header, data in inputs:
        if header.types is None:
            pairs = segments.open_objects(data)
        else:
            groups = dict(arrays.groups(*arrays.sort(*segments.open_arrays(header, data))))
            values = list(map(arrays.as_list, groups.values()))
            pairs = ObjectPairs(list(groups), values, np.full(len(groups), header.partition), grouped=True)
        keys += pairs.keys
        lists += pairs.values if pairs.grouped else [[value] for value in pairs.values]
        partitions.append(pairs.partitions)
    return ObjectPairs(keys, lists, np.concatenate(partitions), grouped=True)


def _grouped(pairs: ObjectPairs) -> dict[Any, list[Any]]:
    """Join the lists of equal keys, in the order of the partitions that emitted them."""
    groups: dict[Any, list[Any]] = {}
    keys, lists = pairs.keys, pairs.values
    for at in pairs.partitions.argsort(kind="stable").tolist():
        if (values := groups.setdefault(keys[at], lists[at])) is not lists[at]:
            values += lists[at]
    return groups
