"""Running totals of pairs that come as arrays: by sorting, or in the compiled table once that pays."""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.fold.schema import Op
from mpimr.ops.shuffle import aggregation, arrays
from mpimr.ops.shuffle.arrays import Batch, Signature

if TYPE_CHECKING:
    from mpimr.ops.shuffle.buffers.hash_table import Table

_TEXT_BYTES = 8, 16, 32, 64  # text keys are padded to one of these
_SMALLEST_FOR_TABLE = 256
_SMALLEST_SORT = 1 << 16


def signature_for(op: Op, keys: NDArray[Any], values: NDArray[Any]) -> Signature:
    """The types in which a batch's totals are held."""
    dtype = keys.dtype.newbyteorder("=")
    if dtype.kind in "SU":
        size = next((size for size in _TEXT_BYTES if size >= dtype.itemsize), dtype.itemsize)
        dtype = np.dtype((dtype.type, size // (4 if dtype.kind == "U" else 1)))
    return dtype, aggregation.result_type(op, values.dtype), values.shape[1:]


class Totals:
    # Loading numba takes as long as sorting this many numbers, so a process sorts until it has.
    _patience: ClassVar[int] = 4_000_000

    def __init__(self, op: Op, signature: Signature) -> None:
        self._op = op
        self._key_type, self._value_type, shape = signature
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
        self._table: Table | None = None
        self._batches: list[Batch] = []
        self._pairs = self._distinct = self._bytes = 0

    @property
    def nbytes(self) -> int:
        return self._bytes + (0 if self._table is None else self._table.nbytes)

    def add(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        if self._fits_table and len(keys) >= _SMALLEST_FOR_TABLE:
            Totals._patience -= len(keys) * (16 if self._text else 2)
            if Totals._patience < 0:
                refused = self._tabulate(keys, values)
                if not refused:
                    return
                keys, values = keys[refused], values[refused]
        self._hold(keys.astype(self._key_type), values.astype(self._value_type))
        if self._pairs > max(2 * self._distinct, _SMALLEST_SORT):
            self._compact()

    def batches(self) -> list[Batch]:
        """The totals. A key may be in more than one batch."""
        if self._table is None:
            self._compact()
            return self._batches
        if self._batches:  # they are from before the table was loaded
            keys, values = arrays.join(self._batches)
            refused = self._tabulate(keys, values)
            self._batches = (
                [aggregation.totals_of(self._op, (keys[refused], values[refused]))] if refused else []
            )
        words, totals = self._table.pairs()
        self._table = None
        keys = words.view(self._wide_key).ravel().astype(self._key_type, copy=False)
        return [(keys, totals.astype(self._value_type, copy=False)), *self._batches]

    def _hold(self, keys: NDArray[Any], values: NDArray[Any]) -> None:
        self._batches.append((keys, values))
        self._pairs += len(keys)
        self._bytes += 2 * (keys.nbytes + values.nbytes) + 8 * len(keys) + 300  # with room to sort them

    def _compact(self) -> None:
        joined, self._batches = arrays.join(self._batches), []
        self._pairs = self._bytes = 0
        self._hold(*aggregation.totals_of(self._op, joined))
        self._distinct = self._pairs

    def _tabulate(self, keys: NDArray[Any], values: NDArray[Any]) -> list[int]:
        if self._table is None:
            from mpimr.ops.shuffle.buffers.hash_table import Table

            self._table = Table(self._op, self._wide_key.itemsize // 8, self._wide_value)
        if keys.dtype != np.int64:
            keys = keys.astype(self._wide_key, copy=False)
        if keys.dtype.kind == "f":
            keys = keys + 0.0  # -0.0 is the same key as 0.0
        words = np.require(keys, requirements=("C", "A")).view(np.uint64).reshape(len(keys), -1)
        return self._table.add(words, np.require(values, self._wide_value, ("C", "A")))
