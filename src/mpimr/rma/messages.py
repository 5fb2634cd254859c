"""A value as one run of bytes in the input pool, and what driver and worker say about it."""

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr.serialize.payload import Payload, deserialize_writable, serialize, serialize_as_pickle
from mpimr.worker.partition import Outline

ALIGNMENT = 64
_BYTES: Any = "bytes"  # the layout of a bare bytes object, which a pickle would only copy once more

# What a worker asks for. With each request come the number of deliveries that it has taken so far,
# and the tickets that it no longer needs.
ORDER = "order"  # these partitions of a data set, in this order
RECEIPT = "receipt"  # nothing more
ENOUGH = "enough"  # no more of the last order; answered with None
ROOM = "room"  # for lots of these shapes; answered with a ticket and an offset for each


class Shape(NamedTuple):
    """How a parcel's buffers lie in a lot."""

    layout: Any
    spans: list[tuple[int, int]]

    @classmethod
    def of(cls, payload: Payload) -> "Shape":
        sizes = [len(buffer) for buffer in payload[1]]
        starts = accumulate(map(aligned, sizes), initial=0)
        return cls(payload[0], [(start, start + size) for start, size in zip(starts, sizes, strict=False)])

    @property
    def size(self) -> int:
        return self.spans[-1][1]

    @property
    def has_arrays(self) -> bool:
        """Whether the value can use the lot in place. Else it is a copy, once it has been unwrapped."""
        return len(self.spans) > 1 or self.layout not in (None, _BYTES)

    def place(self, payload: Payload, offset: int, start: int, stop: int) -> Iterator[tuple[int, Any]]:
        """The runs that put the bytes ``start:stop`` of the lot at ``offset``."""
        for (first, last), buffer in zip(self.spans, payload[1], strict=True):
            low, high = max(first, start), min(last, stop)
            if low < high:
                yield offset + low - start, memoryview(buffer)[low - first : high - first]

    def payload(self, lot: memoryview) -> Payload:
        return self.layout, [lot[start:stop] for start, stop in self.spans]


class Label(NamedTuple):
    """What the driver knows of a partition. The outline is given only if it is to be kept."""

    shape: Shape
    rows: int | None = None
    dropped: NDArray[Any] | None = None
    outline: Outline | None = None


class Delivery(NamedTuple):
    """A lot, or one part of it after another. Without an offset, it stays in the driver's own memory."""

    label: Label | Payload | None  # only with the first part; a parcel is the error that reading raised
    ticket: int = -1
    offset: int | None = None
    part: int | None = None  # its size, if it must be copied out at once

    @property
    def on_shelf(self) -> bool:
        return self.offset is not None and self.part is None

    @property
    def size(self) -> int:
        return self.part or (self.label.shape.size if isinstance(self.label, Label) else 0)

    @property
    def is_short(self) -> bool:
        """Whether MPI will surely send it without waiting for the receiver."""
        label = self.label
        return label is None or (
            isinstance(label, Label) and label.dropped is None and len(label.shape.spans) < 50
        )


class Fed(NamedTuple):
    """Stands, on a worker, for a piece that the driver reads."""

    dataset: int
    source: str | None


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def wrap(value: Any, refused: tuple[type, ...] = ()) -> Payload:
    if type(value) is bytes:
        return _BYTES, [value]
    return (
        serialize(value)
        if type(value) is np.ndarray and not value.flags.fnc
        else serialize_as_pickle(value, refused)
    )


def unwrap(payload: Payload) -> Any:
    return bytes(payload[1][0]) if payload[0] == _BYTES else deserialize_writable(payload)
