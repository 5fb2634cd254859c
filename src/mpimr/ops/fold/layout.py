"""Laying a result of mixed types and the round's status into one buffer, for one ``Reduce``.

MPI reduces one type at a time, so every value is carried without loss in a common one:

* Sums travel as float64. A 64-bit integer takes two slots, one for each half, whose sums are exact
  on up to two million workers.
* Minima and maxima travel as int64 keys that sort as the values do, inverted for a minimum so that
  the reduction is always a maximum. NaN has the winning key, so it propagates as in NumPy.
"""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.fold.schema import MIN, SUM, Leaf, Op, Schema, carrier, cast, is_python, leaves_of, rebuild

# The status slots, positive after the reduction if any worker set them.
FAILED, CHANGED = 0, 1
_STATUS_SLOTS = 2

_LOWEST, _HIGHEST = np.int64(-(2**63)), np.int64(2**63 - 1)
_PLACE_VALUES = np.array([1, 2**32] if sys.byteorder == "little" else [2**32, 1], np.uint64)


class _Slot(ABC):
    """One leaf's place in the buffer. This base restores the leaf's own type and shape."""

    def __init__(self, start: int, width: int, leaf: Leaf, wide: np.dtype[Any]) -> None:
        self.kind, self.shape = leaf
        self.wide = wide
        self.stop = start + width * math.prod(self.shape or ())
        self.span = slice(start, self.stop)

    @abstractmethod
    def put(self, dense: NDArray[Any], total: Any) -> None: ...

    @abstractmethod
    def get(self, dense: NDArray[Any]) -> Any: ...

    def restore(self, values: NDArray[Any]) -> Any:
        if self.shape is None:
            return self.kind(values[0])
        return values.astype(self.kind, copy=False).reshape(self.shape)


class _RealSum(_Slot):
    def put(self, dense: NDArray[Any], total: Any) -> None:
        dense[self.span] = total.ravel() if type(total) is np.ndarray else total

    def get(self, dense: NDArray[Any]) -> Any:
        return self.restore(dense[self.span])


class _Float64ArraySum(_RealSum):
    """The commonest leaf, which can be summed where it lies."""

    def get(self, dense: NDArray[Any]) -> Any:
        return np.ndarray(self.shape or (), self.wide, dense, 8 * self.span.start)


class _ComplexSum(_Slot):
    def put(self, dense: NDArray[Any], total: Any) -> None:
        dense[self.span].view(self.wide)[:] = np.ravel(total)

    def get(self, dense: NDArray[Any]) -> Any:
        return self.restore(dense[self.span].view(self.wide))


class _PythonIntegerSum(_Slot):
    def put(self, dense: NDArray[Any], total: Any) -> None:
        if abs(total) >= 2**64:
            raise OverflowError("the sum does not fit in 64 bits; fold with op=operator.add instead")
        dense[self.span] = divmod(total, 2**32)

    def get(self, dense: NDArray[Any]) -> Any:
        high, low = dense[self.span].tolist()
        return (int(high) << 32) + int(low)


class _IntegerSum(_Slot):
    def put(self, dense: NDArray[Any], total: Any) -> None:
        dense[self.span] = cast(total, self.wide).ravel().view(np.uint32)

    def get(self, dense: NDArray[Any]) -> Any:
        # Unsigned arithmetic wraps as two's complement does, so it serves negative numbers too.
        values = dense[self.span].astype(np.uint64).reshape(-1, 2).dot(_PLACE_VALUES).view(self.wide)
        return values[0] if self.shape is None else values.reshape(self.shape)


class _Maximum(_Slot):
    flip = np.int64(0)

    def put(self, dense: NDArray[Any], total: Any) -> None:
        values = cast(total, self.wide).ravel()
        keys = dense[self.span]
        keys[:] = self._reorder(values.view(np.int64)) ^ self.flip
        if self.wide.kind == "f":
            keys[np.isnan(values)] = _HIGHEST

    def get(self, dense: NDArray[Any]) -> Any:
        return self.restore(self._reorder(dense[self.span] ^ self.flip).view(self.wide))

    def _reorder(self, bits: NDArray[np.int64]) -> NDArray[np.int64]:
        """Map bit patterns to integers in the order of their values, and back: its own inverse."""
        if self.wide.kind == "f":
            return bits ^ ((bits >> 63) & _HIGHEST)
        return bits ^ _LOWEST if self.wide.kind == "u" else bits


class _Minimum(_Maximum):
    flip = np.int64(-1)


def _slot(start: int, leaf: Leaf, op: Op) -> _Slot:
    wide = carrier(leaf[0], op)
    if op is not SUM:
        return (_Minimum if op is MIN else _Maximum)(start, 1, leaf, wide)
    if wide.kind == "f":
        in_place = leaf[1] is not None and leaf[0] == wide
        return (_Float64ArraySum if in_place else _RealSum)(start, 1, leaf, wide)
    if wide.kind == "c":
        return _ComplexSum(start, 2, leaf, wide)
    return (_PythonIntegerSum if is_python(leaf[0]) else _IntegerSum)(start, 2, leaf, wide)


class Layout:
    """Where each leaf of ``form`` lies in the buffer. With no form, there is only the status."""

    def __init__(self, op: Op, form: Schema = None) -> None:
        self.op = op
        self._form = form
        self._slots: list[_Slot] = []
        size = _STATUS_SLOTS
        for leaf in leaves_of(form):
            self._slots.append(_slot(size, leaf, op))
            size = self._slots[-1].stop
        # Makes a new buffer that leaves the reduction unchanged.
        self.identity: Callable[[], NDArray[Any]] = (
            partial(np.zeros, size) if op is SUM else partial(np.full, size, _LOWEST)
        )
        bare = form is not None and len(form) == 2
        self.decode: Callable[[NDArray[Any]], Any] = self._slots[0].get if bare else self._decode_nested

    def flag(self, status: int) -> NDArray[Any]:
        dense = self.identity()
        dense[status] = 1
        return dense

    def workspace(self, own: Schema) -> tuple[NDArray[Any], list[NDArray[Any] | None]]:
        """A buffer for ``encode`` to use again and again, for a worker whose results have the form ``own``.

        With it come its views of the leaves that can be summed where they lie.
        """
        dense = self.identity()
        pairs = zip(self._slots, leaves_of(own), strict=False)  # a worker that holds nothing has no leaves
        return dense, [
            slot.get(dense) if type(slot) is _Float64ArraySum and np.dtype(kind).kind == "f" else None
            for slot, (kind, _) in pairs
        ]

    def encode(
        self, totals: list[Any], dense: NDArray[Any], views: list[NDArray[Any] | None]
    ) -> NDArray[Any]:
        """Lay out a tally's totals in a workspace. A worker that holds nothing has none."""
        for position, total in enumerate(totals):
            if total is not views[position]:
                self._slots[position].put(dense, total)
        return dense

    def _decode_nested(self, dense: NDArray[Any]) -> Any:
        return rebuild(self._form, iter([slot.get(dense) for slot in self._slots]).__next__)
