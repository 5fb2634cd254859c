"""One RMA window, with a region for each worker: all of them on rank 0, or each on its own worker.

Every rank stays in a passive-target epoch on each owner, from the window's creation to its end. An access is
complete when its method returns, so a message or a counter that is sent next may announce it.
"""

import ctypes
import errno
import mmap
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI

from mpimr.comm.waiting import push
from mpimr.rma.allocator import ALIGNMENT
from mpimr.trace.recorder import Recorder

# Each region starts with two counters, which only atomic operations touch. They have a cache line each.
WRITTEN, TAKEN, HEADER_BYTES = 0, 64, 128

# MPI 3 counts are 32-bit. Between hosts, Open MPI's Get needs several in flight to fill a TCP link.
_CHUNK_BYTES, _REMOTE_CHUNK_BYTES = 1 << 30, 128 << 10
_SMALL_BYTES = 32 << 10
_POPULATE_WRITE = 23  # madvise, from Linux 5.14

# Buffers, each with its offset in a region. A gap of less than ALIGNMENT between two is padding.
Transfers = Iterable[tuple[int, Any]]


class Window:
    """An ``MPI.Win``. ``owners`` has the rank that holds each worker's region, and ``size`` is a region's."""

    def __init__(
        self,
        comm: MPI.Intracomm,
        name: str,
        size: int,
        owners: list[int],
        host_ranks: set[int],
        recorder: Recorder,
    ) -> None:
        self.size, self.owners = size, owners
        self._comm, self._rank, self._host_ranks, self._recorder = comm, comm.Get_rank(), host_ranks, recorder
        self._reading, self._writing = f"{name}_read", f"{name}_write"
        stride, bytes_by_owner = HEADER_BYTES + size, dict.fromkeys(owners, 0)
        self._starts = []
        for owner in owners:
            self._starts.append(bytes_by_owner[owner] + HEADER_BYTES)
            bytes_by_owner[owner] += stride
        hints = MPI.Info.Create({"alloc_shared_noncontig": "true"})  # so that no two ranks share a page
        self._win = MPI.Win.Allocate(bytes_by_owner.get(self._rank, 0), 1, hints, comm)
        hints.Free()
        memory: Any = self._win.tomemory()
        self._address, self._memory = memory.address, memoryview(memory)
        self._views: weakref.WeakSet[_WindowView] = weakref.WeakSet()
        self._operand, self._fetched = np.zeros(1, np.int64), np.zeros(1, np.int64)
        # Under Lock_all, Open MPI's flush of one target would wait for all, and so for busy workers.
        for owner in bytes_by_owner:
            self._win.Lock(owner, MPI.LOCK_SHARED, MPI.MODE_NOCHECK)

    @property
    def allocated(self) -> int:
        """The size of this rank's part of the window, as MPI reports it."""
        return int(self._win.Get_attr(MPI.WIN_SIZE) or 0)

    @property
    def has_views(self) -> bool:
        """Whether some array is still a view of the window."""
        return bool(self._views)

    def populate(self) -> bool:
        """Allocate the pages on their owner's NUMA node, and clear the counters.

        False if memory has run out.
        """
        if not len(self._memory):
            return True
        if not _populate(self._address, len(self._memory)):
            return False
        memory = np.frombuffer(self._memory, np.uint8)
        memory[:: mmap.PAGESIZE] = 0
        memory.reshape(-1, HEADER_BYTES + self.size)[:, :HEADER_BYTES] = 0
        self._win.Sync()
        return True

    def close(self, free: bool) -> None:
        for owner in set(self.owners):
            self._win.Unlock(owner)
        if free:
            self._memory.release()
            self._win.Free()

    def is_local(self, worker: int) -> bool:
        return self.owners[worker] == self._rank

    def is_on_this_host(self, worker: int) -> bool:
        return self.owners[worker] in self._host_ranks

    def write(self, worker: int, transfers: Transfers) -> None:
        self.start_writing(worker, transfers)()

    def start_writing(self, worker: int, transfers: Transfers) -> Callable[[], None]:
        """Start writing.

        The caller must call the returned function, after which the bytes are in the region.
        """
        with self._recorder.phase(self._writing):
            owner, start, size = self.owners[worker], self._starts[worker], 0
            requests: list[MPI.Request] = []
            if owner == self._rank:
                for offset, buffer in transfers:
                    self._memory[start + offset : start + offset + len(buffer)] = buffer
                    size += len(buffer)
                self._win.Sync()
            else:
                transfers = transfers if owner in self._host_ranks else _coalesced(transfers)
                requests, size = self._post(self._win.Rput, worker, transfers)
                self._recorder.moved[self._rank, owner] += size
            self._recorder.handled[self._writing] += size

        def finish() -> None:
            if requests:
                with self._recorder.phase(self._writing):
                    self._complete(requests)
                    self._win.Flush(owner)  # the end of an Rput says only that its buffer is free

        return finish

    def read(self, worker: int, transfers: Transfers) -> None:
        self.start_reading(worker, transfers)()

    def start_reading(self, worker: int, transfers: Transfers) -> Callable[[], None]:
        """Start reading. The caller must call the returned function, after which the buffers are filled."""
        with self._recorder.phase(self._reading):
            owner, start, size = self.owners[worker], self._starts[worker], 0
            requests: list[MPI.Request] = []
            self._win.Sync()
            if owner == self._rank:
                for offset, buffer in transfers:
                    buffer[:] = self._memory[start + offset : start + offset + len(buffer)]
                    size += len(buffer)
            else:
                requests, size = self._post(self._win.Rget, worker, transfers)
                self._recorder.moved[owner, self._rank] += size
            self._recorder.handled[self._reading] += size

        def finish() -> None:
            with self._recorder.phase(self._reading):
                self._complete(requests)

        return finish

    def view(self, worker: int, offset: int, size: int, keep_alive: object) -> memoryview:
        """Return bytes of a local region, in place. ``keep_alive`` lives as long as any view of them."""
        self._win.Sync()
        view = _WindowView(self._address + self._starts[worker] + offset, size, keep_alive)
        self._views.add(view)
        self._recorder.handled[self._reading] += size
        return np.asarray(view).data

    def read_counter(self, worker: int, counter: int) -> int:
        self._comm.Iprobe()  # an atomic on local memory need not serve the other ranks' accesses to it
        return self._atomic(worker, counter, MPI.NO_OP)

    def write_counter(self, worker: int, counter: int, value: int) -> None:
        self._operand[0] = value
        with self._recorder.phase("sync"):
            self._atomic(worker, counter, MPI.REPLACE)

    def _atomic(self, worker: int, counter: int, op: MPI.Op) -> int:
        owner, place = self.owners[worker], self._starts[worker] - HEADER_BYTES + counter
        self._win.Fetch_and_op(self._operand, self._fetched, owner, place, op)
        self._win.Flush(owner)
        return int(self._fetched[0])

    def _post(
        self, post: Callable[..., Any], worker: int, transfers: Transfers
    ) -> tuple[list[MPI.Request], int]:
        owner, start, requests, size = self.owners[worker], self._starts[worker], [], 0
        step = _CHUNK_BYTES if owner in self._host_ranks else _REMOTE_CHUNK_BYTES
        for offset, buffer in transfers:
            whole = memoryview(buffer)
            size += len(whole)
            for at in range(0, len(whole), step):
                requests.append(post(whole[at : at + step], owner, start + offset + at))
        return requests, size

    @staticmethod
    def _complete(requests: list[MPI.Request]) -> None:
        try:
            push(lambda: MPI.Request.Testall(requests))
        except KeyboardInterrupt:  # the buffers must outlive the transfer
            MPI.Request.Waitall(requests)
            raise


class _WindowView:
    """The base of every array that is a view of part of a window."""

    def __init__(self, address: int, size: int, keep_alive: object) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }
        self._keep_alive = keep_alive


def _coalesced(transfers: Transfers) -> Iterator[tuple[int, Any]]:
    """Copy small neighbours into one buffer, with the padding between them: each Put is a message."""
    start, coalesced = 0, bytearray()
    for offset, buffer in transfers:
        gap = offset - start - len(coalesced)
        if coalesced and not (0 <= gap < ALIGNMENT and len(buffer) < _SMALL_BYTES):
            yield start, coalesced
            coalesced = bytearray()
        if len(buffer) >= _SMALL_BYTES:
            yield offset, buffer
        elif coalesced:
            coalesced += bytes(gap) + bytes(buffer)
        else:
            start, coalesced = offset, bytearray(buffer)
    yield start, coalesced


def _populate(address: int, size: int) -> bool:
    """Return whether the pages could be allocated. A plain store to a missing page would raise SIGBUS."""
    if sys.platform != "linux":
        return True
    slack = address % mmap.PAGESIZE
    madvise = ctypes.CDLL(None, use_errno=True).madvise
    failed = madvise(ctypes.c_void_p(address - slack), ctypes.c_size_t(size + slack), _POPULATE_WRITE)
    return not failed or ctypes.get_errno() not in (errno.EFAULT, errno.ENOMEM)
