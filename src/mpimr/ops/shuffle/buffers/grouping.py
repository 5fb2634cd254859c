"""The buffer for a shuffle whose values must keep their order: it groups them by key."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle import arrays, segments
from mpimr.ops.shuffle.arrays import ArrayPairs
from mpimr.ops.shuffle.buffers.base import (
    ENTRY_BYTES,
    EXHAUSTED,
    MAX_BATCH_BYTES,
    PairBuffer,
    Pairs,
    estimate_bytes,
)
from mpimr.ops.shuffle.keys import ToAll
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import ObjectPairs
from mpimr.ops.shuffle.store import SegmentStore
from mpimr.worker.partition import SCALAR_TYPES

_SMALL_PARTITION = 2 << 20


class GroupingBuffer(PairBuffer):
    """Keeps each key's values in order. A combiner therefore never spans two partitions."""

    def __init__(
        self, store: SegmentStore, router: Router, budget: int, combiner: Callable[[Any, Any], Any] | None
    ) -> None:
        super().__init__(store, router, budget)
        self._combiner = combiner and (lambda key, values: arrays.copied(combiner(key, values)))
        self._pairs = defaultdict(list)
        self._batches: list[ArrayPairs] = []  # arrays, all of which came before the pairs in the dict
        self._batch_bytes = 0
        self._partly_stored = False  # whether some of this partition's pairs are in the store
        # Small partitions share their segments, which would else hold a pair or two each.
        self._small_partitions: list[ObjectPairs] = []
        self._small_partitions_bytes = 0

    def add_partition(self, result: Any, partition: int) -> None:
        self._partly_stored = False
        super().add_partition(result, partition)
        self._flush_batches()
        pairs, memory_bytes = self._combined()
        if self._partly_stored or memory_bytes > _SMALL_PARTITION or not _immutable(pairs):
            self._store_pairs(pairs, memory_bytes)
            return
        self._small_partitions.append(pairs)
        self._small_partitions_bytes += memory_bytes
        if self._small_partitions_bytes > min(self._budget // 4, MAX_BATCH_BYTES):
            self._flush_small_partitions()

    def flush(self) -> None:
        self._flush_small_partitions()
        self._flush_batches()
        self._store_pairs(*self._combined())
        self._partly_stored = True

    def _combined(self) -> tuple[ObjectPairs, int]:
        pairs, combiner, memory_bytes, self._memory_bytes = self._pairs, self._combiner, self._memory_bytes, 0
        if combiner is None:
            return self._take_object_pairs(pairs, grouped=True), memory_bytes
        for key, values in pairs.items():
            pairs[key] = (
                values[0] if len(values) == 1 else combiner(key.key if type(key) is ToAll else key, values)
            )
        memory_bytes = min(memory_bytes, _memory_of(pairs))
        return self._take_object_pairs(pairs, grouped=False), memory_bytes

    def _flush_small_partitions(self) -> None:
        if self._small_partitions:
            keys, values, partitions, (grouped, *_) = zip(*self._small_partitions, strict=True)
            pairs = ObjectPairs(list(chain(*keys)), list(chain(*values)), np.concatenate(partitions), grouped)
            with self._outside_any_task():
                self._store_pairs(pairs, self._small_partitions_bytes)
            self._small_partitions, self._small_partitions_bytes = [], 0

    def _flush_batches(self) -> None:
        if not self._batches:
            return
        batch = arrays.join(self._batches) if len(self._batches) > 1 else self._batches[0]
        self._batches, self._batch_bytes, self._partly_stored = [], 0, True
        if self._combiner is None:
            self._store.add(segments.cut_arrays(self._router, self._partition, *batch))
        else:
            combined = {
                key: self._combiner(key, values) for key, values in arrays.groups(*arrays.sort(*batch))
            }
            memory_bytes = _memory_of(combined)
            self._store_pairs(self._take_object_pairs(combined, grouped=False), memory_bytes)

    def _add_pairs(self, pairs: Pairs) -> Any:
        groups, key, value = self._pairs, EXHAUSTED, None
        for key, value in pairs:
            try:
                groups[key].append(value if type(value) in SCALAR_TYPES else arrays.copied(value))
                continue
            except TypeError:
                pass
            self._add_unhashable(key, value)
            return None
        return key if key is EXHAUSTED else (key, value)

    def _add_arrays(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        if self._pairs or (
            self._batches and arrays.pair_types(*self._batches[0]) != arrays.pair_types(keys, values)
        ):
            self.flush()
        self._batches.append((keys.copy(), values.copy()))  # the task may fill its arrays again
        self._batch_bytes += keys.nbytes + values.nbytes + 16 * len(keys) + 300
        if self._batch_bytes > min(self._budget // 8, MAX_BATCH_BYTES // 2):
            self.flush()

    def _bytes_gained(self, pairs: int, new_keys: int, value_bytes: int) -> int:
        return pairs * (value_bytes + 8)


def _immutable(pairs: ObjectPairs) -> bool:
    """Whether the values can be serialized later. They cannot if the next task may change them."""
    values = list(chain.from_iterable(pairs.values)) if pairs.grouped else pairs.values
    kinds = set(map(type, values))
    return SCALAR_TYPES.issuperset(map(type, chain.from_iterable(values)) if kinds == {tuple} else kinds)


def _memory_of(pairs: dict[Any, Any]) -> int:
    return estimate_bytes(pairs) + len(pairs) * ENTRY_BYTES
