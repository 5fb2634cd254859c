"""The three pools of a share scheme: how large they are, and their making and freeing."""

import gc
import shutil
import socket
from contextlib import suppress

import numpy as np
from mpi4py import MPI

from mpimr._errors import LaunchError
from mpimr.comm.waiting import wait
from mpimr.rma.window import HEADER_BYTES, Pool
from mpimr.trace.meter import Meter

DEFAULT_BYTES = 64 << 20
# The intermediate and the output pool only stream, which is faster through memory that stays in cache.
_STREAM_BYTES = 4 << 20
_LEAST_DEFAULT_BYTES = 256 << 10
_GRAIN = 256
_SHARED_MEMORY = "/dev/shm"
_NAMES = "input", "intermediate", "output"


class Pools:
    """All ranks make this together, and all raise ``LaunchError`` if some host lacks the memory.

    ``size`` is that of a pool, for each worker. ``memory`` is the most that this host may use.
    """

    def __init__(self, comm: MPI.Intracomm, share: str, size: int | None, memory: int) -> None:
        self._comm = comm
        self.on_master = share == "master"
        self.meter = Meter("idle" if comm.Get_rank() else "compute")
        homes = [0 if self.on_master else rank for rank in range(1, comm.Get_size())]
        host = comm.Split_type(MPI.COMM_TYPE_SHARED)
        near = set(host.allgather(comm.Get_rank()))
        host.Free()
        self.one_host = len(near) == comm.Get_size()
        with suppress(OSError):  # ranks that are alone on their host get private memory
            memory = min(memory, shutil.disk_usage(_SHARED_MEMORY).free) if len(near) > 1 else memory
        hosts = comm.allgather((socket.gethostname(), sum(home in near for home in homes), memory))
        size = _fitting(size, hosts)
        self._all = [
            Pool(comm, name, own, homes, near, self.meter)
            for name, own in zip(_NAMES, _sizes(size), strict=True)
        ]
        self.input, self.intermediate, self.output = self._all
        if self._anywhere(not all(pool.touch() for pool in self._all)):
            self.close()
            raise LaunchError(
                f"shared memory ({_SHARED_MEMORY}) ran out as the pools were made; give a smaller --pool-size"
            )

    def allocated(self) -> dict[str, int]:
        return {name: pool.allocated for name, pool in zip(_NAMES, self._all, strict=True)}

    def close(self) -> None:
        """If user code has kept an array that lies in a window, that window lasts until MPI ends."""
        if self.input.lent:
            gc.collect()
        lent = self._anywhere(self.input.lent)
        for pool in self._all:
            pool.close(free=not (lent and pool is self.input))

    def _anywhere(self, fact: bool) -> bool:
        answer = np.array([fact], np.int32)
        wait(self._comm.Iallreduce(MPI.IN_PLACE, answer, MPI.MAX).Test)
        return bool(answer[0])


def _sizes(size: int) -> list[int]:
    size -= size % _GRAIN
    return [size, min(size, _STREAM_BYTES), min(size, _STREAM_BYTES)]


def _fitting(asked: int | None, hosts: list[tuple[str, int, int]]) -> int:
    """``hosts`` has names, numbers of regions and free bytes. The default shrinks to take half of those."""

    def need(size: int, regions: int) -> int:
        return regions * sum(HEADER_BYTES + own for own in _sizes(size))

    size = asked or DEFAULT_BYTES
    for name, regions, free in hosts:
        while asked is None and size > _LEAST_DEFAULT_BYTES and need(size, regions) > free // 2:
            size //= 2
        if need(size, regions) > 0.9 * free:  # MPI's own messages need some too
            raise LaunchError(
                f"too little shared memory on {name}: the pools need {need(size, regions) / 1e6:,.1f} MB, "
                f"and {free / 1e6:,.1f} MB are free; give a smaller --pool-size (pool_size=), or enlarge "
                f"{_SHARED_MEMORY}, as with docker run --shm-size"
            )
    return size
