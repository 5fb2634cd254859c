"""Shipping each function once, and calling it by a number after."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from mpimr.protocol import ControlUpdate
from mpimr.serialize.fingerprint import fingerprint
from mpimr.serialize.payload import Payload, Reducers, copy_payload, deserialize_writable, nbytes, serialize

# A closure over a changing value is a new function in every round, so workers must forget old ones.
_MOST_FUNCTIONS = 128
_MOST_BYTES = 16 << 20
_ALWAYS_KEPT = 4  # one shuffle can name four


@dataclass(frozen=True, eq=False)
class FunctionSnapshot:
    """A function with its captured values as they were at one moment."""

    payload: Payload


Function = Callable[..., Any] | FunctionSnapshot


class FunctionRegistry:
    """The driver's record of the functions that the workers hold.

    With ``in_process``, the worker gets the very objects, so that a debugger sees the user's own.
    """

    def __init__(self, in_process: bool) -> None:
        self._in_process = in_process
        self._held: OrderedDict[Hashable, tuple[int, int]] = OrderedDict()  # key -> number, bytes
        self._bytes = 0
        self._next = 0
        self.shipped: list[tuple[int, Any]] = []
        self.payloads: list[Payload] = []
        self.forgotten: list[int] = []

    def start_afresh(self) -> None:
        """For workers that have forgotten all."""
        self._held.clear()
        self._bytes, self.shipped, self.payloads, self.forgotten = 0, [], [], []

    def snapshot(self, fn: Callable[..., Any], for_later: bool = False) -> Function:
        """Fix what ``fn`` captures. In one process that matters only ``for_later`` calls, and may fail."""
        if not self._in_process:
            return FunctionSnapshot(copy_payload(serialize_for_workers(fn, "the function")))
        with suppress(Exception):
            return FunctionSnapshot(copy_payload(serialize(fn))) if for_later else fn
        return fn

    def number(self, fn: Function) -> int:
        """Return the workers' number for ``fn``. If it is new, it goes with the next command."""
        key = id(fn) if self._in_process else fingerprint(fn)
        payload = None
        if key is None:
            payload = (
                fn.payload if isinstance(fn, FunctionSnapshot) else serialize_for_workers(fn, "the function")
            )
            key = _digest(payload)
        held = self._held.get(key)
        if held is not None:
            self._held.move_to_end(key)
            return held[0]
        if self._in_process:  # what it captures has an unknown size, so it counts as large
            return self._add(key, fn, serialize(None), _MOST_BYTES)
        opaque = payload is not None
        payload = payload or serialize_for_workers(fn, "the function")
        return self._add(key, opaque, payload, nbytes(payload))

    def _add(self, key: Hashable, how: Any, payload: Payload, size: int) -> int:
        self._next += 1
        self.shipped.append((self._next, how))
        self.payloads.append(copy_payload(payload))  # the command may yet be called off
        self._held[key] = self._next, size
        self._bytes += size
        while len(self._held) > _MOST_FUNCTIONS or (
            self._bytes > _MOST_BYTES and len(self._held) > _ALWAYS_KEPT
        ):
            number, size = self._held.popitem(last=False)[1]
            self._bytes -= size
            self.forgotten.append(number)
        return self._next


class FunctionCache:
    """A worker's functions. Each is unpacked on first use, where a failure is the task's own.

    One that captures arbitrary objects is unpacked afresh for each command: a task may have changed
    them, and a class among them is shared with every other version of itself.
    """

    def __init__(self) -> None:
        self._ready: dict[int, Callable[..., Any]] = {}
        self._packed: dict[int, tuple[Payload, bool]] = {}
        self.borrowed: dict[int, Callable[..., Any]] = {}  # to be emptied before each command
        self._lock = threading.Lock()

    def update(self, news: ControlUpdate, payloads: list[Payload]) -> None:
        for (number, how), payload in zip(news.shipped, payloads, strict=True):
            if callable(how):
                self._ready[number] = how
            else:
                self._packed[number] = (
                    (how.payload, True) if isinstance(how, FunctionSnapshot) else (copy_payload(payload), how)
                )
        for number in news.forgotten:
            self._ready.pop(number, None)
            self._packed.pop(number, None)

    def get(self, number: int) -> Callable[..., Any]:
        if number in self._ready:
            return self._ready[number]
        payload, opaque = self._packed[number]
        home = self.borrowed if opaque else self._ready
        with self._lock:
            if number not in home:
                home[number] = deserialize_writable(payload)
        return home[number]


def serialize_for_workers(value: Any, what: str, reducers: Reducers | None = None) -> Payload:
    try:
        return serialize(value, reducers)
    except Exception as error:
        raise TypeError(f"{what} cannot be sent to the workers: {error}") from None


def _digest(payload: Payload) -> bytes:
    digest = hashlib.sha256()
    for buffer in payload[1]:
        digest.update(buffer)
    return digest.digest()
