"""Large arrays that the workers of a host hold once between them."""

import mmap
import weakref
from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpimr.comm import memory_files
from mpimr.comm.communicators import Communicators

_SLOTS = 8


@dataclass
class _Segment:
    memory: mmap.mmap
    lent: "weakref.ref[NDArray[np.uint8]]"


class SharedBuffers:
    """Touching new memory costs more than filling it, so a segment that no worker refers to is used again."""

    def __init__(self, groups: Communicators) -> None:
        self._groups = groups
        self.segments: dict[int, _Segment] = {}  # by slot
        self._made = 0

    def lend(self, size: int) -> NDArray[np.uint8]:
        """All workers of a host call this together, and get the same bytes."""
        groups = self._groups
        if groups.alone:
            return np.empty(size, np.uint8)
        fitting = [
            slot
            for slot, segment in self.segments.items()
            if segment.lent() is None and size <= len(segment.memory) <= 2 * size
        ]
        free = np.array([sum(1 << slot for slot in fitting)], np.int64)
        groups.wait(groups.host.Iallreduce(MPI.IN_PLACE, free, MPI.BAND))
        if free[0]:
            slot = int(free[0]).bit_length() - 1
            memory = self.segments[slot].memory
        else:
            self.shed()
            slot, memory = self._made % _SLOTS, self._new(size)
            self._made += 1
        lent = np.frombuffer(memory, np.uint8, size)
        self.segments[slot] = _Segment(memory, weakref.ref(lent))
        return lent

    def meet(self) -> None:
        """Wait until all workers of the host have written their part."""
        if not self._groups.alone:
            self._groups.wait(self._groups.host.Ibarrier())

    def shed(self) -> None:
        """Let go of what is not in use. Each worker may do so at any time."""
        self.segments = {slot: own for slot, own in self.segments.items() if own.lent() is not None}

    def _new(self, size: int) -> mmap.mmap:
        groups = self._groups
        with memory_files.offered(size) if groups.leading else nullcontext((0, 0, 0)) as own:
            address = np.array(own, np.int64)
            groups.wait(groups.host.Ibcast(address, 0))
            try:
                return memory_files.attach(memory_files.Address(*address.tolist()))
            finally:
                self.meet()  # which also tells of the leader's death, if that is why attaching failed
