"""Running totals of pairs that come as arrays: by sorting, or in the compiled table once that pays."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.reductions import Op
from mpimr.ops.shuffle import aggregation, arrays
from mpimr.ops.shuffle.arrays import ArrayPairs, PairTypes

if TYPE_CHECKING:
    from mpimr.ops.shuffle.buffers.hash_table import HashTable

_TEXT_BYTES = 8, 16, 32, 64  # text keys are padded to one of these
_MIN_PAIRS_FOR_TABLE = 256
_MIN_PAIRS_TO_SORT = 1 << 16


def total_types(op: Op, keys: NDArray[Any], values: NDArray[Any]) -> PairTypes:
    """Return the types in which the totals of these pairs are held."""
    dtype = keys.dtype.newbyteorder("=")
    if dtype.kind in "SU":
        size = next((size for size in _TEXT_BYTES if size >= dtype.itemsize), dtype.itemsize)
        dtype = np.dtype((dtype.type, size // (4 if dtype.kind == "U" else 1)))
    return dtype, aggregation.result_type(op, values.dtype), values.shape[1:]


class ArrayTotals:
    """One total for each key, of pairs whose arrays have one pair of types."""

    # Loading numba takes as long as sorting this many numbers, so a process sorts that many first.
    _work_before_numba: ClassVar[int] = 4_000_000

    def __init__(self, op: Op, types: PairTypes) -> None:
        self._op = op
        self._key_type, self._value_type, shape = types
        self._text = self._key_type.kind in "SU"
        self._wide_key = (
            self._key_type if self._text else np.dtype("f8" if self._key_type.kind == "f" else "u8")
        )
        self._wide_value = np.dtype("f8" if self._value_type.kind == "f" else "i8")
        self._fits_table = (
            not shape
            and self._wide_key.itemsize in _TEXT_BYTES
            and np.can_cast(self._value_type, self._wide_value)
        )
        self._table: HashTable | None = None
        self._batches: list[ArrayPairs] = []
        self._pairs = self._distinct = self._bytes = 0

    @property
    def nbytes(self) -> int:
        return self._bytes + (0 if self._table is None else self._table.nbytes)

    def add(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        if self._fits_table and len(keys) >= _MIN_PAIRS_FOR_TABLE:
            ArrayTotals._work_before_numba -= len(keys) * (16 if self._text else 2)
            if ArrayTotals._work_before_numba < 0:
                refused = self._add_to_table(keys, values)
                if not refused:
                    return
                keys, values = keys[refused], values[refused]
        self._append(keys.astype(self._key_type), values.astype(self._value_type))
        if self._pairs > max(2 * self._distinct, _MIN_PAIRS_TO_SORT):
            self._compact()

    def batches(self) -> list[ArrayPairs]:
        """Return the totals. A key may be in more than one batch."""
        if self._table is None:
            self._compact()
            return self._batches
        if self._batches:  # they are from before the table was loaded
            keys, values = arrays.join(self._batches)
            refused = self._add_to_table(keys, values)
            self._batches = (
                [aggregation.totals_by_key(self._op, (keys[refused], values[refused]))] if refused else []
            )
        words, totals = self._table.pairs()
        self._table = None
        keys = words.view(self._wide_key).ravel().astype(self._key_type, copy=False)
        return [(keys, totals.astype(self._value_type, copy=False)), *self._batches]

    def _append(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        self._batches.append((keys, values))
        self._pairs += len(keys)
        self._bytes += 2 * (keys.nbytes + values.nbytes) + 8 * len(keys) + 300  # with room to sort them

    def _compact(self) -> None:
        joined, self._batches = arrays.join(self._batches), []
        self._pairs = self._bytes = 0
        self._append(*aggregation.totals_by_key(self._op, joined))
        self._distinct = self._pairs

    def _add_to_table(self, keys: NDArray[Any], values: NDArray[Any]) -> list[int]:
        if self._table is None:
            from mpimr.ops.shuffle.buffers.hash_table import HashTable

            self._table = HashTable(self._op, self._wide_key.itemsize // 8, self._wide_value)
        if keys.dtype != np.int64:
            keys = keys.astype(self._wide_key, copy=False)
        if keys.dtype.kind == "f":
            keys = keys + 0.0  # -0.0 is the same key as 0.0
        words = np.require(keys, requirements=("C", "A")).view(np.uint64).reshape(len(keys), -1)
        return self._table.add(words, np.require(values, self._wide_value, ("C", "A")))
