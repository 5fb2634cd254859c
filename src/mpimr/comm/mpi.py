"""The link over MPI: commands by ``Ibcast``, dense results by ``Ireduce``, the rest point to point."""

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpimr.comm import ulfm
from mpimr.comm.collectives import SHARED_BYTES, MpiCollectives
from mpimr.comm.communicators import Communicators
from mpimr.comm.counting import CountingComm
from mpimr.comm.transport import Collectives, Message, Traffic
from mpimr.comm.waiting import push, wait
from mpimr.serialize.envelope import Fetch, decode_message, empty_buffer, encode_message, receive_buffers
from mpimr.serialize.payload import Payload

_PACKET, _BULK, _CANCEL = 1, 2, 3  # tags
_OPS = {np.dtype(np.float64): MPI.SUM, np.dtype(np.int64): MPI.MAX}

# A message opens with a packet: the envelope's length, and as much of the envelope as fits.
_LENGTH = struct.Struct("q")
_LARGEST_PACKET = 64 << 10
_SMALLEST_FRAME = 256
_PATIENT_COMMANDS = 16

# MPI 3 counts are 32-bit, and a reduction allocates temporaries as large as its buffer.
_CHUNK_BYTES = 64 << 20
# A larger reduction waits at a barrier, where ranks may sleep, and is then pushed through.
_LARGE_REDUCE_BYTES = 256 << 10


class _MpiEndpoint:
    """What the two ends have in common: framing, and messages between two ranks."""

    def __init__(self, comm: MPI.Intracomm, groups: Communicators) -> None:
        self._comm = self._plain = comm
        self._groups = groups
        self._status = MPI.Status()
        self._storage = empty_buffer(_LARGEST_PACKET)
        self._frame = self._storage[:_SMALLEST_FRAME]
        self._loose = 0  # commands in a row that left the frame too large
        self._snug: int | None = None  # an envelope's length that the frame is known to be right for

    def count(self, traffic: Traffic | None) -> None:
        self._groups.wrap = lambda comm: comm if traffic is None else CountingComm(comm, traffic)
        self._comm = cast(MPI.Intracomm, self._groups.wrap(self._plain))

    def _fit_frame(self, length: int) -> None:
        """Size the next command's packet: grow at once, and shrink when that has long been due.

        Receivers must know the size of a broadcast beforehand. Every rank sees the same lengths, so
        all reach the same size, and a loop's commands soon take one collective each.
        """
        needed = _LENGTH.size + length
        size = (needed | 63) + 1 if needed < _LARGEST_PACKET else _SMALLEST_FRAME
        self._loose = self._loose + 1 if size < len(self._frame) else 0
        if size > len(self._frame) or self._loose > _PATIENT_COMMANDS:
            self._frame, self._loose = self._storage[:size], 0
        self._snug = length if needed < size == len(self._frame) else None

    def _broadcast_bulk(self, buffers: list[memoryview]) -> None:
        for chunk in _chunks(buffers):
            push(self._comm.Ibcast(chunk, 0).Test)

    def _goes_by_host(self, sizes: Iterable[int]) -> bool:
        return self._groups.shared and sum(sizes) >= SHARED_BYTES

    def _broadcast_to_leaders(self, buffers: list[memoryview]) -> None:
        for chunk in _chunks(buffers):
            self._groups.push(self._groups.driver_and_leaders.Ibcast(chunk, 0))

    def _send(self, rank: int, head: Any, payloads: list[Payload]) -> None:
        packet, bulk = _packet(head, payloads)
        # A synchronous send ends when the receiver is listening: from then on, pushing pays.
        post = self._comm.Issend if bulk else self._comm.Isend
        wait(post(packet, rank, _PACKET).Test)
        _push_all([self._comm.Isend(chunk, rank, _BULK) for chunk in _chunks(bulk)])

    def _arrived(self, rank: int) -> bool:
        # A probe that makes a message arrive may report it only the next time.
        probe = self._comm.Iprobe
        return probe(rank, _PACKET, self._status) or probe(rank, _PACKET, self._status)

    def _receive(self) -> Message:
        """Receive the message that ``_arrived`` found."""
        rank = self._status.Get_source()

        def fill(buffers: list[memoryview]) -> None:
            _push_all([self._comm.Irecv(chunk, rank, _BULK) for chunk in _chunks(buffers)])

        packet = empty_buffer(self._status.Get_count())
        push(self._comm.Irecv(packet, rank, _PACKET).Test)
        return _open(packet, fill, partial(receive_buffers, fill))

    def _reduce_large(self, dense: NDArray[Any], post: Callable[[NDArray[Any]], MPI.Request]) -> None:
        step = _CHUNK_BYTES // dense.itemsize
        for start in range(0, len(dense), step):
            push(post(dense[start : start + step]).Test)


class MpiDriver(_MpiEndpoint):
    """A ``DriverTransport`` on rank 0 of ``comm``, which nothing else may use."""

    def __init__(self, comm: MPI.Intracomm, groups: Communicators) -> None:
        super().__init__(comm, groups)
        self.workers = comm.Get_size() - 1
        self._cancels: list[MPI.Request] = []

    def broadcast(self, head: Any, payloads: list[Payload]) -> None:
        envelope, bulk = encode_message(head, payloads)
        whole = _LENGTH.pack(len(envelope)) + envelope
        frame = self._frame
        if len(whole) <= len(frame):
            frame[: len(whole)] = whole
            wait(self._comm.Ibcast(frame, 0).Test)
        else:
            frame[:] = whole[: len(frame)]
            wait(self._comm.Ibcast(frame, 0).Test)
            self._broadcast_bulk([memoryview(whole)[len(frame) :]])
        if bulk:
            (self._broadcast_to_leaders if self._goes_by_host(map(len, bulk)) else self._broadcast_bulk)(bulk)
        if len(envelope) != self._snug:
            self._fit_frame(len(envelope))
        if self._cancels:
            wait(lambda: MPI.Request.Testall(self._cancels))
            self._cancels.clear()

    def send(self, worker: int, head: Any, payloads: list[Payload]) -> None:
        self._send(worker + 1, head, payloads)

    def start_reduce(self, dense: NDArray[Any]) -> Callable[[], bool]:
        if dense.nbytes <= _LARGE_REDUCE_BYTES:
            return self._post_reduce(dense).Test
        barrier = self._comm.Ibarrier()

        def finished() -> bool:
            if barrier and barrier.Test():  # a request that has completed is false
                self._reduce_large(dense, self._post_reduce)
            return not barrier

        return finished

    def _post_reduce(self, dense: NDArray[Any]) -> MPI.Request:
        return self._comm.Ireduce(MPI.IN_PLACE, dense, _OPS[dense.dtype])

    def poll(self) -> tuple[int, Message] | None:
        if not self._arrived(MPI.ANY_SOURCE):
            return None
        return self._status.Get_source() - 1, self._receive()

    def cancel(self, after: int) -> None:
        notice = np.array([after], np.int64)
        self._cancels = [self._comm.Isend(notice, worker + 1, _CANCEL) for worker in range(self.workers)]


class MpiWorker(_MpiEndpoint):
    """A ``WorkerTransport`` on any other rank."""

    def __init__(self, comm: MPI.Intracomm, groups: Communicators) -> None:
        super().__init__(comm, groups)
        self.rank = comm.Get_rank()
        self._peers = MpiCollectives(groups)
        self.collectives: Collectives = self._peers
        self.parent, self.children = _family(self.rank, comm.Get_size())
        self._body = self._storage[_LENGTH.size :]
        self._cancelled_after: int | None = None

    def receive(self) -> Message:
        """Wait for the next command."""
        frame = self._frame
        if self._peers.idle:
            self._peers.tick()
        wait(self._comm.Ibcast(frame, 0).Test)
        (length,) = _LENGTH.unpack_from(frame)
        if length == self._snug:
            return decode_message(self._body, self._fetch_broadcast)
        self._fit_frame(length)
        return _open(frame, self._broadcast_bulk, self._fetch_broadcast)

    def _fetch_broadcast(self, sizes: list[int]) -> list[memoryview]:
        if not self._goes_by_host(sizes):
            return receive_buffers(self._broadcast_bulk, sizes)
        starts = np.cumsum([0, *(-(-size // 64) * 64 for size in sizes)]).tolist()
        room = self._peers.lend(starts[-1]).data
        buffers = [room[start : start + size] for start, size in zip(starts, sizes, strict=False)]
        if self._groups.leading:
            self._broadcast_to_leaders(buffers)
        self._peers.meet()
        return buffers

    def send_to(self, rank: int, head: Any, payloads: list[Payload]) -> None:
        self._send(rank, head, payloads)

    def receive_from(self, rank: int) -> Message:
        wait(lambda: self._arrived(rank))
        return self._receive()

    def receive_own(self) -> Message:
        return self.receive_from(0)

    def reply(self, head: Any, payloads: list[Payload]) -> None:
        self._send(0, head, payloads)

    def exchange(self, outgoing: Callable[[int], Iterable[Message]]) -> Iterator[Message]:
        workers, me = self._comm.Get_size() - 1, self.rank - 1
        for step in range(1, workers):
            target, source = (me + step) % workers, (me - step) % workers
            yield from self._swap(target + 1, iter(outgoing(target)), source + 1)

    def _swap(self, target: int, messages: Iterator[Message], source: int) -> Iterator[Message]:
        """Send and receive in lockstep. A message without a head ends each direction."""
        sending = receiving = True
        while sending or receiving:
            requests = []
            if sending:
                head, payloads = next(messages, (None, []))
                requests = self._post(target, head, payloads)
                sending = head is not None
            if receiving:
                wait(lambda: self._arrived(source))
                arrival = self._receive()
                receiving = arrival[0] is not None
            self._complete(requests)
            if receiving:
                yield arrival

    def _post(self, target: int, head: Any, payloads: list[Payload]) -> list[MPI.Request]:
        packet, bulk = _packet(head, payloads)
        first = self._comm.Issend(packet, target, _PACKET)
        return [first, *(self._comm.Isend(chunk, target, _BULK) for chunk in _chunks(bulk))]

    def _complete(self, posted: list[MPI.Request]) -> None:
        if posted:
            wait(posted[0].Test)
            _push_all(posted[1:])

    def reduce(self, dense: NDArray[Any]) -> None:
        if dense.nbytes <= _LARGE_REDUCE_BYTES:
            wait(self._post_reduce(dense).Test)
        else:
            wait(self._comm.Ibarrier().Test)
            self._reduce_large(dense, self._post_reduce)

    def _post_reduce(self, dense: NDArray[Any]) -> MPI.Request:
        return self._comm.Ireduce(dense, None, _OPS[dense.dtype])

    def cancelled_after(self) -> int | None:
        if self._comm.Iprobe(0, _CANCEL) or self._comm.Iprobe(0, _CANCEL):  # twice: see _arrived
            notice = np.empty(1, np.int64)
            self._comm.Recv(notice, 0, _CANCEL)
            self._cancelled_after = int(notice[0])
        return self._cancelled_after

    def is_loss(self, error: BaseException) -> bool:
        return ulfm.is_loss(error)

    def clear_cancel(self) -> None:
        wait(lambda: self.cancelled_after() is not None)
        self._cancelled_after = None


def _family(rank: int, size: int) -> tuple[int, Sequence[int]]:
    """Parent and children in a binary tree under rank 0, in which each branch has neighbouring ranks."""
    parent, root, stop = 0, 0, size
    while True:
        middle = (root + stop) // 2 + 1
        if root == rank:
            return parent, [child for child in (root + 1, middle) if child < stop]
        parent, (root, stop) = root, (root + 1, middle) if rank < middle else (middle, stop)


def _packet(head: Any, payloads: list[Payload]) -> tuple[memoryview, list[memoryview]]:
    """A message's first packet, and the buffers that follow it."""
    envelope, bulk = encode_message(head, payloads)
    whole = memoryview(_LENGTH.pack(len(envelope)) + envelope)
    if len(whole) > _LARGEST_PACKET:
        bulk.insert(0, whole[_LARGEST_PACKET:])
    return whole[:_LARGEST_PACKET], bulk


def _open(packet: memoryview, fill: Callable[[list[memoryview]], None], fetch: Fetch) -> Message:
    """Read the message that starts with ``packet``. ``fill`` receives the rest of its envelope."""
    (length,) = _LENGTH.unpack_from(packet)
    envelope = packet[_LENGTH.size :]
    if length > len(envelope):
        start, envelope = envelope, empty_buffer(length)
        envelope[: len(start)] = start
        fill([envelope[len(start) :]])
    return decode_message(envelope, fetch)


def _push_all(requests: list[MPI.Request]) -> None:
    for request in requests:
        push(request.Test)


def _chunks(buffers: list[memoryview]) -> Iterator[memoryview]:
    for buffer in buffers:
        for start in range(0, len(buffer), _CHUNK_BYTES):
            yield buffer[start : start + _CHUNK_BYTES]
