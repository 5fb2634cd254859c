"""Collectives among the workers, in which the driver has no part. Large results lie once on each host."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpimr.comm.communicators import Communicators
from mpimr.comm.shared_buffers import SharedBuffers

SHARED_BYTES = 1 << 20  # less is not worth the meetings that sharing takes

# MPI 3 counts are 32-bit, and a reduction allocates temporaries as large as its buffer.
_WINDOW_BYTES = 32 << 20
_IDLE_COMMANDS = 64


class MpiCollectives:
    """The ``Collectives`` of a ``MpiWorker``."""

    def __init__(self, groups: Communicators) -> None:
        self._groups, self._arena = groups, SharedBuffers(groups)
        self.idle = 0
        """The number of commands after which spare shared memory is given back; 0 if there is none."""

    def maximum(self, values: NDArray[np.int64]) -> None:
        self._groups.wait(self._groups.workers.Iallreduce(MPI.IN_PLACE, values, MPI.MAX))

    def total(self, own: NDArray[Any]) -> NDArray[Any]:
        groups = self._groups
        if own.nbytes < SHARED_BYTES or not groups.shared:
            for part in _windows(own):
                groups.push(groups.workers.Iallreduce(MPI.IN_PLACE, part, MPI.SUM))
            return own
        total = own if groups.alone else self.lend(own.nbytes).view(own.dtype)
        for part, target in zip(_windows(own), _windows(total), strict=True):
            if not groups.alone:
                groups.push(groups.host.Ireduce(part, target if groups.leading else None, MPI.SUM))
            if groups.leading and groups.hosts > 1:
                groups.push(groups.leaders.Iallreduce(MPI.IN_PLACE, target, MPI.SUM))
        self.meet()
        return total

    def joined(
        self, own: Mapping[int, NDArray[np.uint8]], sizes: Sequence[int], owners: Sequence[int]
    ) -> NDArray[np.uint8]:
        groups, ends = self._groups, np.cumsum([0, *sizes])
        sharing = groups.shared and ends[-1] >= SHARED_BYTES
        whole = self.lend(int(ends[-1])) if sharing else np.empty(ends[-1], np.uint8)
        for index, piece in own.items():
            whole[ends[index] : ends[index + 1]] = piece
        if not sharing:
            self._gather(groups.workers, whole, ends, np.array(owners))
            return whole
        self.meet()
        if groups.hosts > 1:
            if groups.leading:
                self._gather(groups.leaders, whole, ends, np.take(groups.host_of, owners))
            self.meet()
        return whole

    def lend(self, size: int) -> NDArray[np.uint8]:
        self.idle = _IDLE_COMMANDS
        return self._arena.allocate(size)

    def meet(self) -> None:
        self._arena.barrier()

    def tick(self) -> None:
        self.idle -= 1
        if not self.idle:
            self.shed()

    def shed(self) -> None:
        self._arena.release_unused()
        self.idle = _IDLE_COMMANDS if self._arena.segments else 0

    def _gather(
        self, comm: MPI.Intracomm, whole: NDArray[np.uint8], ends: NDArray[Any], holders: NDArray[Any]
    ) -> None:
        """Each rank has its pieces in place. ``Allgatherv`` needs them side by side, so they are packed."""
        me, order = comm.Get_rank(), holders.argsort(kind="stable")
        in_order = bool((np.diff(holders[np.diff(ends) > 0]) >= 0).all())
        for start in range(0, len(whole), _WINDOW_BYTES):
            cuts = ends.clip(start, start + _WINDOW_BYTES)
            sizes = np.diff(cuts)
            counts = np.bincount(holders, sizes, comm.Get_size()).astype(int)
            packed = whole[cuts[0] : cuts[-1]] if in_order else np.empty(cuts[-1] - cuts[0], np.uint8)
            moves = [
                (holders[index] == me, whole[cuts[index] : cuts[index + 1]], packed[end - sizes[index] : end])
                for index, end in zip(order, sizes[order].cumsum(), strict=True)
                if sizes[index] and not in_order
            ]
            for _, place, packet in filter(lambda move: move[0], moves):
                packet[:] = place
            self._groups.push(comm.Iallgatherv(MPI.IN_PLACE, (packed, counts.tolist())))
            for _, place, packet in filter(lambda move: not move[0], moves):
                place[:] = packet


def _windows(values: NDArray[Any]) -> Iterator[NDArray[Any]]:
    step = _WINDOW_BYTES // values.itemsize
    return (values[start : start + step] for start in range(0, len(values), step))
