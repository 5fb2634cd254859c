"""The base of the buffers, which take in what a map function yields, and pass it to the store in segments."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle import arrays, segments
from mpimr.ops.shuffle.arrays import PairTypes
from mpimr.ops.shuffle.keys import ToAll, hash_key
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import ObjectPairs
from mpimr.ops.shuffle.store import SegmentStore
from mpimr.worker.task import running

Pairs = Iterator[tuple[Any, Any]]

# The memory that Python's objects take is estimated from one pair in so many, at most. A prime, so
# that the samples do not fall in step with a pattern in the pairs.
_MAX_STRIDE = 509
ENTRY_BYTES = 150  # a dict's entry and a short list
MAX_BATCH_BYTES = 32 << 20
_MAX_SAMPLED_ITEMS = 32  # items of one container
EXHAUSTED = object()


class PairBuffer(ABC):
    """Holds about ``budget`` bytes of pairs at most, before it passes them on."""

    def __init__(self, store: SegmentStore, router: Router, budget: int) -> None:
        self.to_all: set[Any] = set()  # the keys that go to every reducer
        self.array_types: PairTypes | None = None  # of the first pairs that came as arrays
        self._store, self._router, self._budget = store, router, budget
        self._partition = 0
        self._pairs: dict[Any, Any] = {}
        self._memory_bytes = 0  # the estimated bytes of those pairs

    def add_partition(self, result: Any, partition: int) -> None:
        """Take in one partition's pairs."""
        self._partition = partition
        self._add_all(_as_pairs(result))

    @abstractmethod
    def flush(self) -> None:
        """Pass all that is held to the store."""

    @abstractmethod
    def _add_pairs(self, pairs: Pairs) -> Any:
        """Add pairs, and return the last, or ``EXHAUSTED`` if there was none.

        After a pair of arrays, return ``None``.
        """

    @abstractmethod
    def _add_arrays(self, keys: NDArray[Any], values: NDArray[Any]) -> None: ...

    @abstractmethod
    def _bytes_gained(self, pairs: int, new_keys: int, value_bytes: int) -> int:
        """Estimate the memory that so many pairs, with values of this size, have added."""

    def _can_stay_arrays(self, keys: NDArray[Any], values: NDArray[Any]) -> bool:
        return arrays.can_stay_arrays(keys, values)

    def _add_all(self, pairs: Pairs) -> None:
        """Add pairs a stride at a time, and estimate their memory from the last pair of each stride."""
        buffered, stride = self._pairs, 1
        while True:
            before = len(buffered)
            last = self._add_pairs(islice(pairs, stride))
            if last is EXHAUSTED:
                return
            new = max(len(buffered) - before, 0)
            if new and not {str, int, bytes}.issuperset(map(type, islice(reversed(buffered), new))):
                for key in islice(reversed(buffered), new):  # now, while it is known which task is at fault
                    if type(key) is not ToAll:
                        hash_key(key)
            key_bytes, value_bytes = map(estimate_bytes, last or (0, 0))
            self._memory_bytes += new * (key_bytes + ENTRY_BYTES) + self._bytes_gained(
                stride, new, value_bytes
            )
            if self._memory_bytes > self._budget:
                self.flush()
            stride = min(2 * stride + 1, _MAX_STRIDE, self._budget // (16 * value_bytes) | 1)

    def _add_unhashable(self, keys: Any, values: Any) -> None:
        """Handle a key that a dict has refused: it is an array of keys, or else the user's mistake."""
        if not hasattr(keys, "__array__"):
            hash_key(keys)
            hash(keys)
        keys, values = arrays.checked(keys, values)
        step = max(min(self._budget // 4, MAX_BATCH_BYTES) // (keys.itemsize + values[:1].nbytes + 16), 1)
        stay_arrays = self._can_stay_arrays(keys, values)
        if stay_arrays and self.array_types is None:
            self.array_types = arrays.pair_types(keys, values)
        for start in range(0, len(keys), step):
            some_keys, some_values = keys[start : start + step], values[start : start + step]
            if stay_arrays:
                self._add_arrays(some_keys, some_values)
            else:
                self._add_all(zip(arrays.as_list(some_keys), arrays.as_list(some_values.copy()), strict=True))

    def _take_object_pairs(self, pairs: dict[Any, Any], grouped: bool) -> ObjectPairs:
        """Empty a dict of pairs, and return them. Those for every reducer go straight to the store."""
        if ToAll in set(map(type, pairs)):
            shared = {key.key: pairs.pop(key) for key in list(pairs) if type(key) is ToAll}
            self.to_all.update(shared)
            self._store.add(
                [segments.of_objects(segments.EVERY_REDUCER, self._take_object_pairs(shared, grouped), 0)]
            )
        taken = ObjectPairs(list(pairs), list(pairs.values()), np.full(len(pairs), self._partition), grouped)
        pairs.clear()
        return taken

    @contextmanager
    def _outside_any_task(self) -> Iterator[None]:
        """For work on the pairs of several tasks, whose failure must not name the current partition."""
        task, running.task = running.task, None
        yield
        running.task = task

    def _store_pairs(self, pairs: ObjectPairs, memory_bytes: int) -> None:
        if pairs.keys:
            self._store.add(segments.cut_objects(self._router, pairs, memory_bytes))


def _as_pairs(result: Any) -> Pairs:
    if isinstance(result, Mapping):
        return iter(result.items())
    if isinstance(result, tuple) and len(result) == 2 and isinstance(result[0], np.ndarray):
        return iter([result])
    if not isinstance(result, Iterable):
        raise TypeError(
            f"the map must yield (key, value) pairs or return a dict, but it returned {result!r:.80}"
        )
    pairs = iter(result)
    first = list(islice(pairs, 1))
    if first and not (isinstance(first[0], tuple | list) and len(first[0]) == 2):
        raise TypeError(f"the map must yield (key, value) pairs, but it gave {first[0]!r:.80}")
    return chain(first, pairs)


def estimate_bytes(value: Any, depth: int = 3) -> int:
    """Estimate an object's memory quickly, from a sample of its items."""
    if isinstance(value, np.ndarray):
        return value.nbytes + 128
    size = sys.getsizeof(value)
    parts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list | set) else ()
    )
    parts = parts or getattr(value, "__dict__", {}).values()
    if parts and depth:
        step = len(parts) // _MAX_SAMPLED_ITEMS + 1 if isinstance(parts, tuple | list) else 1
        sample = [
            estimate_bytes(part, depth - 1) for part in islice(parts, 0, _MAX_SAMPLED_ITEMS * step, step)
        ]
        size += sum(sample) * len(parts) // len(sample)
    return size
