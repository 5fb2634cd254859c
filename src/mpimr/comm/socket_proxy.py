"""The driver's end of a link, lent through a socket to a process that is no rank.

That process runs the driver, with a ``SocketProxy``. Rank 0 forwards its commands, and the replies.
"""

import select
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.comm.transport import DriverTransport, Message, Traffic
from mpimr.comm.waiting import wait
from mpimr.serialize.envelope import decode_message, empty_buffer, encode_message
from mpimr.serialize.payload import Payload

_LENGTH = struct.Struct("q")
_BROADCAST, _SEND, _REDUCE, _CANCEL, _REPLY = range(5)


class _MessageSocket:
    """Messages on a stream socket. Raises ``EOFError`` or ``OSError`` once the other side is gone."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._readable, self._either = select.poll(), select.poll()
        self._readable.register(connection, select.POLLIN)
        self._either.register(connection, select.POLLIN | select.POLLOUT)

    def has_news(self) -> bool:
        return bool(self._readable.poll(0))

    def write(self, head: Any, payloads: list[Payload], meanwhile: Callable[[], None] | None = None) -> int:
        """One of the two sides must read ``meanwhile``, or both could wait to write. Returns the bytes."""
        envelope, bulk = encode_message(head, payloads)
        for rest in memoryview(_LENGTH.pack(len(envelope)) + envelope), *bulk:
            while rest:
                try:
                    rest = rest[self._connection.send(rest, socket.MSG_DONTWAIT if meanwhile else 0) :]
                except BlockingIOError:
                    assert meanwhile is not None
                    self._either.poll()
                    meanwhile()
        return len(envelope) + sum(map(len, bulk))

    def read(self) -> Message:
        (length,) = _LENGTH.unpack(self._take(_LENGTH.size))
        return decode_message(self._take(length), lambda sizes: list(map(self._take, sizes)))

    def _take(self, size: int) -> memoryview:
        rest = buffer = empty_buffer(size)
        while rest:
            if not (count := self._connection.recv_into(rest)):
                raise EOFError
            rest = rest[count:]
        return buffer


class SocketProxy:
    """A ``DriverTransport``. ``lost`` gives the exception to raise if the ranks have ended."""

    def __init__(self, connection: socket.socket, lost: Callable[[], Exception]) -> None:
        self._wire, self._lost = _MessageSocket(connection), lost
        self._replies: deque[tuple[int, Message]] = deque()
        self._dense: NDArray[Any] | None = None  # while a reduction is under way
        self._traffic = Traffic()
        with self._guarded():
            self.workers: int = self._wire.read()[0]

    def count(self, traffic: Traffic | None) -> None:
        self._traffic = traffic or Traffic()

    def broadcast(self, head: Any, payloads: list[Payload]) -> None:
        self._ask((_BROADCAST, head), payloads)

    def send(self, worker: int, head: Any, payloads: list[Payload]) -> None:
        self._ask((_SEND, worker, head), payloads)

    def cancel(self, after: int) -> None:
        self._ask((_CANCEL, after), [])

    def start_reduce(self, dense: NDArray[Any]) -> Callable[[], bool]:
        def finished() -> bool:
            self._take_in()
            return self._dense is not dense

        self._dense = dense
        self._ask((_REDUCE, dense.dtype.str, len(dense)), [])
        return finished

    def poll(self) -> tuple[int, Message] | None:
        self._take_in()
        return self._replies.popleft() if self._replies else None

    def _ask(self, request: tuple[Any, ...], payloads: list[Payload]) -> None:
        with self._guarded():
            self._traffic.sent += self._wire.write(request, payloads, self._take_in)
        self._traffic.messages += 1

    def _take_in(self) -> None:
        while self._wire.has_news():
            with self._guarded():
                (kind, *details), payloads = self._wire.read()
            self._traffic.messages += kind == _REPLY
            self._traffic.received += sum(len(buffer) for _, buffers in payloads for buffer in buffers)
            if kind == _REPLY:
                self._replies.append((details[0], (details[1], payloads)))
            else:
                assert self._dense is not None
                self._dense[:] = np.frombuffer(payloads[0][1][0], self._dense.dtype)
                self._dense = None

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        try:
            yield
        except (EOFError, OSError):
            raise self._lost() from None


def lend(transport: DriverTransport, connection: socket.socket, is_last: Callable[[Any], bool]) -> None:
    """Serve a ``SocketProxy`` until it broadcasts a head that ``is_last``, which is not passed on."""
    wire = _MessageSocket(connection)
    reducing: list[tuple[NDArray[Any], Callable[[], bool]]] = []

    def pass_on() -> bool:
        if (arrival := transport.poll()) is not None:
            worker, (head, payloads) = arrival
            wire.write((_REPLY, worker, head), payloads)
            return True
        if reducing and reducing[0][1]():
            wire.write((_REDUCE,), [(None, [reducing.pop()[0].view(np.uint8).data])])
            return True
        return False

    wire.write(transport.workers, [])
    while True:
        wait(lambda: wire.has_news() or pass_on())
        if not wire.has_news():
            continue
        (kind, *details), payloads = wire.read()
        if kind == _BROADCAST:
            if is_last(details[0]):
                return
            transport.broadcast(details[0], payloads)
        elif kind == _SEND:
            transport.send(details[0], details[1], payloads)
        elif kind == _CANCEL:
            transport.cancel(details[0])
        else:
            dtype = np.dtype(details[0])
            dense = np.full(details[1], 0 if dtype.kind == "f" else np.iinfo(dtype).min, dtype)
            reducing.append((dense, transport.start_reduce(dense)))
        del payloads
