"""Encoding a message for a transport: one pickled *envelope*, followed by the large buffers."""

import pickle
from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr.serialize.payload import INLINE_BYTES, Payload

# A message is a record and its payloads. The record holds none of the user's objects, so it can be read even
# where a payload cannot be deserialized.
Message = tuple[Any, list[Payload]]

# Receives the buffers that follow an envelope, given their sizes.
ReceiveBuffers = Callable[[list[int]], list[memoryview]]

# An envelope is copied several times. So in a large message, only buffers up to this size go inside it.
_SMALL_BUFFER_BYTES = 4 << 10


def encode_message(record: Any, payloads: list[Payload]) -> tuple[bytes, list[memoryview]]:
    """Return the envelope, and the buffers that must follow it. The envelope has their lengths."""
    total, only_bytes = 0, True
    for _, buffers in payloads:
        for buffer in buffers:
            total += len(buffer)
            only_bytes = only_bytes and type(buffer) is bytes
    if only_bytes and total <= INLINE_BYTES:
        return pickle.dumps((record, payloads, False), 5), []
    limit = INLINE_BYTES if total <= INLINE_BYTES else _SMALL_BUFFER_BYTES
    large = [memoryview(b) for _, buffers in payloads for b in buffers if len(b) > limit]
    inline = [
        (header, [len(b) if len(b) > limit else bytes(b) for b in buffers]) for header, buffers in payloads
    ]
    return pickle.dumps((record, inline, bool(large)), 5), large


def decode_message(envelope: Any, receive: ReceiveBuffers) -> Message:
    """Return the message that starts with ``envelope``."""
    record, payloads, has_large_buffers = pickle.loads(envelope)
    if has_large_buffers:
        large = iter(receive([b for _, buffers in payloads for b in buffers if type(b) is int]))
        payloads = [
            (header, [next(large) if type(b) is int else b for b in buffers]) for header, buffers in payloads
        ]
    return record, payloads


def receive_buffers(fill: Callable[[list[memoryview]], None], sizes: list[int]) -> list[memoryview]:
    """Allocate buffers of these sizes, and have ``fill`` receive into them."""
    buffers = [empty_buffer(size) for size in sizes]
    fill(buffers)
    return buffers


def empty_buffer(size: int) -> memoryview:
    """Return writable bytes that, unlike a ``bytearray``, are not zeroed first."""
    return np.empty(size, np.uint8).data
