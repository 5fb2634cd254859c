"""Collecting pairs whose order matters."""

from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle import arrays, segments
from mpimr.ops.shuffle.arrays import Batch
from mpimr.ops.shuffle.buffers.base import ENTRY_BYTES, LARGEST_RUN, NOTHING, PairBuffer, Pairs, weigh
from mpimr.ops.shuffle.keys import ToAll
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import Entries
from mpimr.ops.shuffle.store import Store
from mpimr.worker.partition import ATOMS

_SMALL_PARTITION = 2 << 20


class GroupingBuffer(PairBuffer):
    """Keeps each key's values in order. A combiner therefore never spans two partitions."""

    def __init__(
        self, store: Store, router: Router, budget: int, combiner: Callable[[Any, Any], Any] | None
    ) -> None:
        super().__init__(store, router, budget)
        self._combiner = combiner and (lambda key, values: arrays.copied(combiner(key, values)))
        self._held = defaultdict(list)
        self._batches: list[Batch] = []  # all from before the pairs that are held
        self._batch_bytes = 0
        self._begun = False  # whether some of this partition's pairs have been passed on
        # Small partitions share their segments, which would else hold a pair or two each.
        self._waiting: list[Entries] = []
        self._waiting_weight = 0

    def collect(self, result: Any, partition: int) -> None:
        self._begun = False
        super().collect(result, partition)
        self._flush_batches()
        entries, weight = self._combined()
        if self._begun or weight > _SMALL_PARTITION or not _immutable(entries):
            self._pass_on(entries, weight)
            return
        self._waiting.append(entries)
        self._waiting_weight += weight
        if self._waiting_weight > min(self._budget // 4, LARGEST_RUN):
            self._flush_waiting()

    def flush(self) -> None:
        self._flush_waiting()
        self._flush_batches()
        self._pass_on(*self._combined())
        self._begun = True

    def _combined(self) -> tuple[Entries, int]:
        held, combiner, weight, self._weight = self._held, self._combiner, self._weight, 0
        if combiner is None:
            return self._entries(held, grouped=True), weight
        for key, values in held.items():
            held[key] = (
                values[0] if len(values) == 1 else combiner(key.key if type(key) is ToAll else key, values)
            )
        weight = min(weight, _weight_of(held))
        return self._entries(held, grouped=False), weight

    def _flush_waiting(self) -> None:
        if self._waiting:
            keys, values, partitions, (grouped, *_) = zip(*self._waiting, strict=True)
            entries = Entries(list(chain(*keys)), list(chain(*values)), np.concatenate(partitions), grouped)
            with self._of_several_tasks():
                self._pass_on(entries, self._waiting_weight)
            self._waiting, self._waiting_weight = [], 0

    def _flush_batches(self) -> None:
        if not self._batches:
            return
        batch = arrays.join(self._batches) if len(self._batches) > 1 else self._batches[0]
        self._batches, self._batch_bytes, self._begun = [], 0, True
        if self._combiner is None:
            self._store.add(segments.cut_arrays(self._router, self._partition, *batch))
        else:
            combined = {
                key: self._combiner(key, values) for key, values in arrays.groups(*arrays.sort(*batch))
            }
            weight = _weight_of(combined)
            self._pass_on(self._entries(combined, grouped=False), weight)

    def _take(self, pairs: Pairs) -> Any:
        held, key, value = self._held, NOTHING, None
        for key, value in pairs:
            try:
                held[key].append(value if type(value) in ATOMS else arrays.copied(value))
                continue
            except TypeError:
                pass
            self._unhashable(key, value)
            return None
        return key if key is NOTHING else (key, value)

    def _take_batch(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        if self._held or (
            self._batches and arrays.signature(*self._batches[0]) != arrays.signature(keys, values)
        ):
            self.flush()
        self._batches.append((keys.copy(), values.copy()))  # the task may fill its arrays again
        self._batch_bytes += keys.nbytes + values.nbytes + 16 * len(keys) + 300
        if self._batch_bytes > min(self._budget // 8, LARGEST_RUN // 2):
            self.flush()

    def _gain(self, pairs: int, new_keys: int, value_bytes: int) -> int:
        return pairs * (value_bytes + 8)


def _immutable(entries: Entries) -> bool:
    """Whether the values can wait, which they cannot if the next task may change them."""
    values = list(chain.from_iterable(entries.values)) if entries.grouped else entries.values
    kinds = set(map(type, values))
    return ATOMS.issuperset(map(type, chain.from_iterable(values)) if kinds == {tuple} else kinds)


def _weight_of(pairs: dict[Any, Any]) -> int:
    return weigh(pairs) + len(pairs) * ENTRY_BYTES
