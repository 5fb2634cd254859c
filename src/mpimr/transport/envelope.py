"""A message on the wire: one envelope with all that is small, followed by the large buffers."""

import pickle
from typing import Any

import numpy as np

from mpimr.transport.link import Message
from mpimr.transport.parcel import Parcel

# Below this size, copying a buffer into the envelope is cheaper than a transfer of its own.
_INLINE_BYTES = 48 << 10


def seal(head: Any, parcels: list[Parcel]) -> tuple[bytes, list[memoryview]]:
    """Return the envelope, and the buffers that must follow it in this order."""
    bulk = []
    listed = []
    for layout, buffers in parcels:
        entries: list[bytes | int] = []
        for buffer in buffers:
            if len(buffer) <= _INLINE_BYTES:
                entries.append(buffer if type(buffer) is bytes else buffer.tobytes())
            else:
                entries.append(len(buffer))
                bulk.append(buffer)
        listed.append((layout, entries))
    return pickle.dumps((head, listed, bool(bulk)), 5), bulk


def unseal(envelope: Any) -> tuple[Message, list[memoryview]]:
    """Return the message, and those of its buffers that the caller still has to fill."""
    head, parcels, has_bulk = pickle.loads(envelope)
    bulk = []
    if has_bulk:
        for _, entries in parcels:
            for position, entry in enumerate(entries):
                if type(entry) is int:
                    entries[position] = blank(entry)
                    bulk.append(entries[position])
    return (head, parcels), bulk


def blank(size: int) -> memoryview:
    """Writable bytes that, unlike a ``bytearray``, are not zeroed first."""
    return np.empty(size, np.uint8).data
