"""Communicators of some of a link's ranks, each made when it is first needed."""

import os
from collections.abc import Callable, Sequence
from typing import Any, cast

from mpi4py import MPI

from mpimr.comm.waiting import wait

_UNUSED_TAG = 99


class Communicators:
    """``homes`` has a number for each worker, which is equal for those that can share memory."""

    def __init__(self, comm: MPI.Intracomm, homes: Sequence[int]) -> None:
        self._comm = comm
        self._made: dict[str, MPI.Intracomm] = {}
        self.wrap: Callable[[MPI.Intracomm], Any] = lambda comm: comm
        numbers = {home: number for number, home in enumerate(dict.fromkeys(homes))}
        self.hosts = len(numbers)
        self.host_of = [numbers[home] for home in homes]  # by worker
        self.shared = self.hosts < len(homes)
        """Whether any host has several workers."""
        # The first worker of a host leads it: it alone sends and receives what the host holds once.
        self._leaders = sorted({home: rank for rank, home in reversed([*enumerate(homes, 1)])}.values())
        rank = comm.Get_rank()
        self._neighbours = [other for other, home in enumerate(homes, 1) if rank and home == homes[rank - 1]]
        self.leading, self.alone = rank in self._leaders, len(self._neighbours) == 1

    @property
    def workers(self) -> MPI.Intracomm:
        return self._of("workers", range(1, len(self.host_of) + 1))

    @property
    def host(self) -> MPI.Intracomm:
        return self._of("host", self._neighbours)

    @property
    def leaders(self) -> MPI.Intracomm:
        return self._of("leaders", self._leaders)

    @property
    def driver_and_leaders(self) -> MPI.Intracomm:
        return self._of("driver", [0, *self._leaders])

    def wait(self, request: MPI.Request) -> None:
        wait(request.Test, self._look_for_losses)

    def push(self, request: MPI.Request) -> None:
        while not request.Test():
            self._look_for_losses()
            os.sched_yield()

    def free(self) -> None:
        while self._made:
            self._made.popitem()[1].Free()

    def _look_for_losses(self) -> None:
        """A rank that learns of a death revokes only the whole communicator, on which a probe then raises."""
        self._comm.Iprobe(0, _UNUSED_TAG)

    def _of(self, name: str, ranks: Sequence[int]) -> MPI.Intracomm:
        if name not in self._made:
            whole = self._comm.Get_group()
            part = whole.Incl(ranks)
            tag = _UNUSED_TAG + 1 + ["workers", "host", "leaders", "driver"].index(name)
            self._made[name] = self._comm.Create_group(part, tag)
            part.Free()
            whole.Free()
        return cast(MPI.Intracomm, self.wrap(self._made[name]))
