"""A message on the wire: one envelope with all that is small, followed by the large buffers."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr.comm.transport import Message
from mpimr.serialize.payload import INLINE_BYTES, Payload

# In a long message, only buffers up to this size are worth the envelope's several copies.
_CRUMB_BYTES = 4 << 10

Fetch = Callable[[list[int]], list[memoryview]]  # receives buffers of these sizes


def encode_message(head: Any, payloads: list[Payload]) -> tuple[bytes, list[memoryview]]:
    """Return the envelope, and the buffers that must follow it. Their lengths stand for them in it."""
    total, plain = 0, True
    for _, buffers in payloads:
        for buffer in buffers:
            total += len(buffer)
            plain = plain and type(buffer) is bytes
    if plain and total <= INLINE_BYTES:
        return pickle.dumps((head, payloads, False), 5), []
    limit = INLINE_BYTES if total <= INLINE_BYTES else _CRUMB_BYTES
    bulk = [memoryview(b) for _, buffers in payloads for b in buffers if len(b) > limit]
    listed = [
        (layout, [len(b) if len(b) > limit else bytes(b) for b in buffers]) for layout, buffers in payloads
    ]
    return pickle.dumps((head, listed, bool(bulk)), 5), bulk


def decode_message(envelope: Any, fetch: Fetch) -> Message:
    """Return the message. ``fetch`` must receive the buffers that follow the envelope."""
    head, payloads, has_bulk = pickle.loads(envelope)
    if has_bulk:
        bulk = iter(fetch([b for _, buffers in payloads for b in buffers if type(b) is int]))
        payloads = [
            (layout, [next(bulk) if type(b) is int else b for b in buffers]) for layout, buffers in payloads
        ]
    return head, payloads


def receive_buffers(fill: Callable[[list[memoryview]], None], sizes: list[int]) -> list[memoryview]:
    """With ``fill`` given, a ``Fetch`` into new memory."""
    fill(buffers := list(map(empty_buffer, sizes)))
    return buffers


def empty_buffer(size: int) -> memoryview:
    """Writable bytes that, unlike a ``bytearray``, are not zeroed first."""
    return np.empty(size, np.uint8).data
