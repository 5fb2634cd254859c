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
from mpimr.trace.meter import Meter

# Each region starts with two counters, which only atomic operations touch. They have a cache line each.
WRITTEN, TAKEN, HEADER_BYTES = 0, 64, 128

# MPI 3 counts are 32-bit. Between hosts, Open MPI's Get needs several in flight to fill a TCP link.
_CHUNK_BYTES, _REMOTE_CHUNK_BYTES = 1 << 30, 128 << 10
_SMALL_BYTES = 32 << 10
_POPULATE_WRITE = 23  # madvise, from Linux 5.14

ALIGNMENT = 64
# Buffers, each with its offset in a region. A gap of less than ALIGNMENT between two is padding.
Placed = Iterable[tuple[int, Any]]


class Pool:
    """``homes`` has the rank that holds each worker's region. ``near`` has the ranks on this host."""

    def __init__(
        self, comm: MPI.Intracomm, name: str, size: int, homes: list[int], near: set[int], meter: Meter
    ) -> None:
        self.size, self.homes = size, homes
        self._comm, self._rank, self._near, self._meter = comm, comm.Get_rank(), near, meter
        self._reading, self._writing = f"{name}_read", f"{name}_write"
        stride, held = HEADER_BYTES + size, dict.fromkeys(homes, 0)
        self._starts = []
        for home in homes:
            self._starts.append(held[home] + HEADER_BYTES)
            held[home] += stride
        hints = MPI.Info.Create({"alloc_shared_noncontig": "true"})  # so that no two ranks share a page
        self._window = MPI.Win.Allocate(held.get(self._rank, 0), 1, hints, comm)
        hints.Free()
        own: Any = self._window.tomemory()
        self._address, self._memory = own.address, memoryview(own)
        self._loans: weakref.WeakSet[_Loan] = weakref.WeakSet()
        self._operand, self._fetched = np.zeros(1, np.int64), np.zeros(1, np.int64)
        # Under Lock_all, Open MPI's flush of one target would wait for all, and so for busy workers.
        for home in held:
            self._window.Lock(home, MPI.LOCK_SHARED, MPI.MODE_NOCHECK)

    @property
    def allocated(self) -> int:
        """The size of this rank's part of the window, as MPI reports it."""
        return int(self._window.Get_attr(MPI.WIN_SIZE) or 0)

    @property
    def lent(self) -> bool:
        """Whether some array is still a view of the window."""
        return bool(self._loans)

    def touch(self) -> bool:
        """Place the pages beside their owner, and clear the counters. False if memory has run out."""
        if not len(self._memory):
            return True
        if not _populate(self._address, len(self._memory)):
            return False
        memory = np.frombuffer(self._memory, np.uint8)
        memory[:: mmap.PAGESIZE] = 0
        memory.reshape(-1, HEADER_BYTES + self.size)[:, :HEADER_BYTES] = 0
        self._window.Sync()
        return True

    def close(self, free: bool) -> None:
        for home in set(self.homes):
            self._window.Unlock(home)
        if free:
            self._memory.release()
            self._window.Free()

    def is_local(self, worker: int) -> bool:
        return self.homes[worker] == self._rank

    def is_near(self, worker: int) -> bool:
        return self.homes[worker] in self._near

    def write(self, worker: int, placed: Placed) -> None:
        self.start_writing(worker, placed)()

    def start_writing(self, worker: int, placed: Placed) -> Callable[[], None]:
        """The bytes are in the region once the result has been called, which it must be."""
        with self._meter(self._writing):
            home, start, size = self.homes[worker], self._starts[worker], 0
            requests: list[MPI.Request] = []
            if home == self._rank:
                for offset, buffer in placed:
                    self._memory[start + offset : start + offset + len(buffer)] = buffer
                    size += len(buffer)
                self._window.Sync()
            else:
                runs = placed if home in self._near else _joined(placed)
                requests, size = self._post(self._window.Rput, worker, runs)
                self._meter.crossed[self._rank, home] += size
            self._meter.handled[self._writing] += size

        def finish() -> None:
            if requests:
                with self._meter(self._writing):
                    self._complete(requests)
                    self._window.Flush(home)  # the end of an Rput says only that its buffer is free

        return finish

    def read(self, worker: int, placed: Placed) -> None:
        self.start_reading(worker, placed)()

    def start_reading(self, worker: int, placed: Placed) -> Callable[[], None]:
        """The buffers are filled once the result has been called, which it must be."""
        with self._meter(self._reading):
            home, start, size = self.homes[worker], self._starts[worker], 0
            requests: list[MPI.Request] = []
            self._window.Sync()
            if home == self._rank:
                for offset, buffer in placed:
                    buffer[:] = self._memory[start + offset : start + offset + len(buffer)]
                    size += len(buffer)
            else:
                requests, size = self._post(self._window.Rget, worker, placed)
                self._meter.crossed[home, self._rank] += size
            self._meter.handled[self._reading] += size

        def finish() -> None:
            with self._meter(self._reading):
                self._complete(requests)

        return finish

    def view(self, worker: int, offset: int, size: int, keeper: object) -> memoryview:
        """Bytes of a local region, in place. ``keeper`` lives as long as anything made of them."""
        self._window.Sync()
        loan = _Loan(self._address + self._starts[worker] + offset, size, keeper)
        self._loans.add(loan)
        self._meter.handled[self._reading] += size
        return np.asarray(loan).data

    def count(self, worker: int, counter: int) -> int:
        self._comm.Iprobe()  # an atomic on local memory need not serve the other ranks' accesses to it
        return self._atomic(worker, counter, MPI.NO_OP)

    def set_count(self, worker: int, counter: int, value: int) -> None:
        self._operand[0] = value
        with self._meter("sync"):
            self._atomic(worker, counter, MPI.REPLACE)

    def _atomic(self, worker: int, counter: int, op: MPI.Op) -> int:
        home, place = self.homes[worker], self._starts[worker] - HEADER_BYTES + counter
        self._window.Fetch_and_op(self._operand, self._fetched, home, place, op)
        self._window.Flush(home)
        return int(self._fetched[0])

    def _post(self, post: Callable[..., Any], worker: int, placed: Placed) -> tuple[list[MPI.Request], int]:
        home, start, requests, size = self.homes[worker], self._starts[worker], [], 0
        step = _CHUNK_BYTES if home in self._near else _REMOTE_CHUNK_BYTES
        for offset, buffer in placed:
            whole = memoryview(buffer)
            size += len(whole)
            for at in range(0, len(whole), step):
                requests.append(post(whole[at : at + step], home, start + offset + at))
        return requests, size

    @staticmethod
    def _complete(requests: list[MPI.Request]) -> None:
        try:
            push(lambda: MPI.Request.Testall(requests))
        except KeyboardInterrupt:  # the buffers must outlive the transfer
            MPI.Request.Waitall(requests)
            raise


class _Loan:
    """The base of every array that is a view of part of a window."""

    def __init__(self, address: int, size: int, keeper: object) -> None:
        self.__array_interface__ = {
            "version": 3,
            "shape": (size,),
            "typestr": "|u1",
            "data": (address, False),
        }
        self._keeper = keeper


def _joined(placed: Placed) -> Iterator[tuple[int, Any]]:
    """Copy small neighbours into one buffer, with the padding between them: each Put is a message."""
    start, joined = 0, bytearray()
    for offset, buffer in placed:
        gap = offset - start - len(joined)
        if joined and not (0 <= gap < ALIGNMENT and len(buffer) < _SMALL_BYTES):
            yield start, joined
            joined = bytearray()
        if len(buffer) >= _SMALL_BYTES:
            yield offset, buffer
        elif joined:
            joined += bytes(gap) + bytes(buffer)
        else:
            start, joined = offset, bytearray(buffer)
    yield start, joined


def _populate(address: int, size: int) -> bool:
    """Unlike a store, which would raise SIGBUS, this reports that a page cannot be had."""
    if sys.platform != "linux":
        return True
    slack = address % mmap.PAGESIZE
    madvise = ctypes.CDLL(None, use_errno=True).madvise
    failed = madvise(ctypes.c_void_p(address - slack), ctypes.c_size_t(size + slack), _POPULATE_WRITE)
    return not failed or ctypes.get_errno() not in (errno.EFAULT, errno.ENOMEM)
