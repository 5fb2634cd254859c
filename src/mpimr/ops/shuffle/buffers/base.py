"""The map side: take in what a map yields, combine it, and pass it to the store in segments."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle import arrays, segments
from mpimr.ops.shuffle.arrays import Signature
from mpimr.ops.shuffle.keys import ToAll, hash_key
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import Entries
from mpimr.ops.shuffle.store import Store
from mpimr.worker.task import running

Pairs = Iterator[tuple[Any, Any]]

# The memory that Python's objects take is estimated from one pair in so many, at most. A prime, so
# that the samples do not fall in step with a pattern in the pairs.
_LONGEST_STRIDE = 509
ENTRY_BYTES = 150  # a dict's entry and a short list
LARGEST_RUN = 32 << 20
_MOST_WEIGHED = 32  # items of one container
NOTHING = object()


class PairBuffer(ABC):
    """Holds about ``budget`` bytes of pairs at most, before it passes them on."""

    def __init__(self, store: Store, router: Router, budget: int) -> None:
        self.to_all: set[Any] = set()  # the keys that go to every reducer
        self.signature: Signature | None = None  # of the first arrays
        self._store, self._router, self._budget = store, router, budget
        self._partition = 0
        self._held: dict[Any, Any] = {}
        self._weight = 0

    def collect(self, result: Any, partition: int) -> None:
        """Take in one partition's pairs."""
        self._partition = partition
        self._consume(_as_pairs(result))

    @abstractmethod
    def flush(self) -> None:
        """Pass on all that is held."""

    @abstractmethod
    def _take(self, pairs: Pairs) -> Any:
        """Take in pairs and return the last, or ``NOTHING``. Stop after one of arrays, with ``None``."""

    @abstractmethod
    def _take_batch(self, keys: NDArray[Any], values: NDArray[Any]) -> None: ...

    @abstractmethod
    def _gain(self, pairs: int, new_keys: int, value_bytes: int) -> int:
        """The memory that values of this size have added."""

    def _takes_whole(self, keys: NDArray[Any], values: NDArray[Any]) -> bool:
        return arrays.travels_whole(keys, values)

    def _consume(self, pairs: Pairs) -> None:
        held, stride = self._held, 1
        while True:
            before = len(held)
            last = self._take(islice(pairs, stride))
            if last is NOTHING:
                return
            new = max(len(held) - before, 0)
            if new and not {str, int, bytes}.issuperset(map(type, islice(reversed(held), new))):
                for key in islice(reversed(held), new):  # now, while it is known which task is at fault
                    if type(key) is not ToAll:
                        hash_key(key)
            key_bytes, value_bytes = map(weigh, last or (0, 0))
            self._weight += new * (key_bytes + ENTRY_BYTES) + self._gain(stride, new, value_bytes)
            if self._weight > self._budget:
                self.flush()
            stride = min(2 * stride + 1, _LONGEST_STRIDE, self._budget // (16 * value_bytes) | 1)

    def _unhashable(self, keys: Any, values: Any) -> None:
        """A key that a dict refuses is an array of keys, or else a fault."""
        if not hasattr(keys, "__array__"):
            hash_key(keys)
            hash(keys)
        keys, values = arrays.checked(keys, values)
        step = max(min(self._budget // 4, LARGEST_RUN) // (keys.itemsize + values[:1].nbytes + 16), 1)
        whole = self._takes_whole(keys, values)
        if whole and self.signature is None:
            self.signature = arrays.signature(keys, values)
        for start in range(0, len(keys), step):
            some, theirs = keys[start : start + step], values[start : start + step]
            if whole:
                self._take_batch(some, theirs)
            else:
                self._consume(zip(arrays.as_list(some), arrays.as_list(theirs.copy()), strict=True))

    def _entries(self, pairs: dict[Any, Any], grouped: bool) -> Entries:
        """Empty ``pairs``. Those for every reducer go straight to the store."""
        if ToAll in set(map(type, pairs)):
            shared = {key.key: pairs.pop(key) for key in list(pairs) if type(key) is ToAll}
            self.to_all.update(shared)
            self._store.add([segments.of_entries(segments.EVERY_REDUCER, self._entries(shared, grouped), 0)])
        entries = Entries(list(pairs), list(pairs.values()), np.full(len(pairs), self._partition), grouped)
        pairs.clear()
        return entries

    @contextmanager
    def _of_several_tasks(self) -> Iterator[None]:
        """A failure in this block is not blamed on the partition in hand."""
        task, running.task = running.task, None
        yield
        running.task = task

    def _pass_on(self, entries: Entries, weight: int) -> None:
        if entries.keys:
            self._store.add(segments.cut_entries(self._router, entries, weight))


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


def weigh(value: Any, depth: int = 3) -> int:
    """A quick estimate of an object's memory."""
    if isinstance(value, np.ndarray):
        return value.nbytes + 128
    size = sys.getsizeof(value)
    parts = (
        value.values() if isinstance(value, dict) else value if isinstance(value, tuple | list | set) else ()
    )
    parts = parts or getattr(value, "__dict__", {}).values()
    if parts and depth:
        step = len(parts) // _MOST_WEIGHED + 1 if isinstance(parts, tuple | list) else 1
        sample = [weigh(part, depth - 1) for part in islice(parts, 0, _MOST_WEIGHED * step, step)]
        size += sum(sample) * len(parts) // len(sample)
    return size
