"""Values in the form in which they travel: a description, and raw buffers for the arrays."""

import io
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.serialize.pickling import Pickler

# (layout, buffers). The layout is (type code, shape) for one bare array, whose memory is the only buffer.
# It is None for a pickle, which is the first buffer and refers to those after it for its arrays.
Payload = tuple[tuple[str, tuple[int, ...]] | None, list[Any]]


# Below this size, copying a buffer into a message is cheaper than a transfer of its own.
INLINE_BYTES = 48 << 10

_NUMBERS = {code: np.dtype(code) for code in "?bBhHiIlLefdFD"}
NUMBER_CODES = {dtype: code for code, dtype in _NUMBERS.items()}


# For objects of certain types, what stands for their ``__reduce__``.
Reducers = Mapping[type, Callable[[Any], Any]]


def serialize(value: Any, reducers: Reducers | None = None) -> Payload:
    """Describe ``value`` without copying its large arrays: the parcel is valid until they change."""
    if type(value) is np.ndarray and (code := NUMBER_CODES.get(value.dtype)):
        if value.nbytes <= INLINE_BYTES:
            return (code, value.shape), [value.tobytes()]
        if value.flags.c_contiguous:
            return (code, value.shape), [value.ravel().view(np.uint8).data]
    return serialize_as_pickle(value, (), reducers)


def serialize_as_pickle(
    value: Any, refused: tuple[type, ...] = (), reducers: Reducers | None = None
) -> Payload:
    """Always as a pickle, in which an array keeps its order. Raises ``TypeError`` for a ``refused`` type."""
    stream = io.BytesIO()
    pickler = _Pickler(stream, protocol=5)
    pickler.arrays, pickler.refused, pickler.reducers = [], refused, reducers or {}
    pickler.dump(value)
    return None, [stream.getvalue(), *pickler.arrays]


def copy_payload(payload: Payload) -> Payload:
    """Copy a parcel, so that later changes to the packed value do not reach it."""
    layout, buffers = payload
    return layout, [bytes(buffer) for buffer in buffers]


def deserialize(payload: Payload) -> Any:
    """Rebuild a value whose arrays are read-only views of the parcel."""
    layout, buffers = payload
    if layout is not None and type(buffers[0]) is bytes:
        return np.ndarray(layout[1], _NUMBERS[layout[0]], buffers[0])
    return _rebuild(layout, [b if type(b) is bytes else b.toreadonly() for b in buffers])


def deserialize_writable(payload: Payload) -> Any:
    """Rebuild a received or detached value so that the caller may change it."""
    layout, buffers = payload
    return _rebuild(layout, [bytearray(b) if type(b) is bytes else b for b in buffers])


def nbytes(payload: Payload) -> int:
    return sum(map(len, payload[1]))


def _rebuild(layout: tuple[str, tuple[int, ...]] | None, buffers: list[Any]) -> Any:
    if layout is not None:
        return np.ndarray(layout[1], _NUMBERS[layout[0]], buffers[0])
    if len(buffers) == 1:
        return pickle.loads(buffers[0])
    unpickler = _Unpickler(io.BytesIO(buffers[0]))
    unpickler.buffers = buffers
    return unpickler.load()


def _array(buffers: list[Any], number: int, dtype: Any, shape: tuple[int, ...], order: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, buffers[number], order=order)


class _Pickler(Pickler):
    """Sets the memory of arrays aside.

    Pickle's own out-of-band buffers would not do: NumPy withholds strided and datetime arrays from
    them, and an array that was read-only would stay so for its new owner.
    """

    arrays: list[memoryview]
    refused: tuple[type, ...]
    reducers: Reducers

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, self.refused):
            raise TypeError(f"a copy of a {type(obj).__name__} would not be the same")
        if type(obj) in self.reducers:
            return self.reducers[type(obj)](obj)
        if (type(obj) is np.ndarray or type(obj) is np.memmap) and obj.nbytes and not obj.dtype.hasobject:
            order: Any = "F" if obj.flags.fnc else "C"
            self.arrays.append(obj.ravel(order).view(np.uint8).data)
            dtype = NUMBER_CODES.get(obj.dtype, obj.dtype)
            return _array, (len(self.arrays), dtype, obj.shape, order)
        return NotImplemented if obj is _array else super().reducer_override(obj)


class _Unpickler(pickle.Unpickler):
    buffers: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if module == __name__ and name == _array.__name__:
            return partial(_array, self.buffers)
        return super().find_class(module, name)
