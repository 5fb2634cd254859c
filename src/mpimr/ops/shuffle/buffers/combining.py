"""Collecting pairs under ``SUM``, ``MIN`` or ``MAX``."""

from typing import Any

from numpy.typing import NDArray

from mpimr.ops.fold.schema import SUM, Op
from mpimr.ops.shuffle import aggregation, segments
from mpimr.ops.shuffle.arrays import Signature
from mpimr.ops.shuffle.buffers.array_totals import Totals, signature_for
from mpimr.ops.shuffle.buffers.base import NOTHING, PairBuffer, Pairs
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.store import Store


class CombiningBuffer(PairBuffer):
    """Keeps one total a key, over all of a worker's partitions."""

    def __init__(self, store: Store, router: Router, budget: int, op: Op) -> None:
        super().__init__(store, router, budget)
        self._op = op
        self._totals: dict[Signature, Totals] = {}

    def flush(self) -> None:
        with self._of_several_tasks():
            while self._totals:
                for batch in self._totals.popitem()[1].batches():
                    self._store.add(segments.cut_arrays(self._router, self._partition, *batch))
            self._pass_on(self._entries(self._held, grouped=False), self._weight)
        self._weight = 0

    def _take(self, pairs: Pairs) -> Any:
        held, op, key, value = self._held, self._op, NOTHING, None
        quick = (int, float) if op is SUM else ()
        for key, value in pairs:
            try:
                total = held.get(key)
            except TypeError:
                break
            if type(value) in quick and type(total) in quick:
                held[key] = total + value
            else:
                adopted = aggregation.adopt(op, value)
                held[key] = adopted if total is None else aggregation.merge(op, total, adopted)
        else:
            return key if key is NOTHING else (key, value)
        self._unhashable(key, value)
        return None

    def _takes_whole(self, keys: NDArray[Any], values: NDArray[Any]) -> bool:
        return super()._takes_whole(keys, values) and values.dtype.kind not in "SU"  # NumPy has no least text

    def _take_batch(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        form = signature_for(self._op, keys, values)
        (self._totals.get(form) or self._totals.setdefault(form, Totals(self._op, form))).add(keys, values)
        if self._weight + sum(totals.nbytes for totals in self._totals.values()) > self._budget:
            self.flush()

    def _gain(self, pairs: int, new_keys: int, value_bytes: int) -> int:
        return new_keys * value_bytes
