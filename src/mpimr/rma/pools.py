"""The three *pools* of a share scheme: a window each for input, intermediate data and output."""

import gc
import shutil
import socket
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

import numpy as np
from mpi4py import MPI

from mpimr._errors import LaunchError
from mpimr.comm.waiting import polling_often, wait
from mpimr.rma.window import HEADER_BYTES, Window
from mpimr.trace.recorder import Recorder

DEFAULT_BYTES = 64 << 20
# The intermediate and the output pool only stream, which is faster through memory that stays in cache.
_STREAM_BYTES = 4 << 20
_MIN_DEFAULT_BYTES = 256 << 10
_SIZE_MULTIPLE = 256
_SHARED_MEMORY = "/dev/shm"
_NAMES = "input", "intermediate", "output"


class Pools:
    """The three windows.

    All ranks create them together, and raise ``LaunchError`` if a host lacks the memory.

    ``size`` is that of a pool, for each worker. ``memory`` is the most that this host may use.
    """

    def __init__(self, comm: MPI.Intracomm, share: str, size: int | None, memory: int) -> None:
        self._comm = comm
        self.on_master = share == "master"
        self.recorder = Recorder("idle" if comm.Get_rank() else "compute")
        owners = [0 if self.on_master else rank for rank in range(1, comm.Get_size())]
        host = comm.Split_type(MPI.COMM_TYPE_SHARED)
        host_ranks = set(host.allgather(comm.Get_rank()))
        host.Free()
        self.one_host = len(host_ranks) == comm.Get_size()
        with suppress(OSError):  # ranks that are alone on their host get private memory
            memory = min(memory, shutil.disk_usage(_SHARED_MEMORY).free) if len(host_ranks) > 1 else memory
        hosts = comm.allgather((socket.gethostname(), sum(owner in host_ranks for owner in owners), memory))
        size = _choose_size(size, hosts)
        self._windows = [
            Window(comm, name, pool_size, owners, host_ranks, self.recorder)
            for name, pool_size in zip(_NAMES, _sizes(size), strict=True)
        ]
        self.input, self.intermediate, self.output = self._windows
        self.recorder.windows = {
            name: each.allocated for name, each in zip(_NAMES, self._windows, strict=True)
        }
        if self._on_any_rank(not all(window.populate() for window in self._windows)):
            self.close()
            raise LaunchError(
                f"shared memory ({_SHARED_MEMORY}) ran out as the pools were made; give a smaller --pool-size"
            )

    def close(self) -> None:
        """If user code has kept an array that lies in a window, that window lasts until MPI ends."""
        if self.input.has_views:
            gc.collect()
        has_views = self._on_any_rank(self.input.has_views)
        for window in self._windows:
            window.close(free=not (has_views and window is self.input))

    def _on_any_rank(self, condition: bool) -> bool:
        answer = np.array([condition], np.int32)
        wait(self._comm.Iallreduce(MPI.IN_PLACE, answer, MPI.MAX).Test)
        return bool(answer[0])


@contextmanager
def open_pools(comm: MPI.Intracomm, share: str, size: int | None, memory: int) -> Iterator[Pools]:
    """Create the pools for a ``with`` block.

    A rank whose windows other hosts use polls more often meanwhile.
    """
    with closing(Pools(comm, share, size, memory)) as pools:
        serves_other_hosts = not pools.one_host and pools.input.allocated
        with polling_often() if serves_other_hosts else nullcontext():
            yield pools


def _sizes(size: int) -> list[int]:
    size -= size % _SIZE_MULTIPLE
    return [size, min(size, _STREAM_BYTES), min(size, _STREAM_BYTES)]


def _choose_size(asked: int | None, hosts: list[tuple[str, int, int]]) -> int:
    """``hosts`` has each host's name, regions and free bytes.

    The default size shrinks to use half of those.
    """

    def need(size: int, regions: int) -> int:
        return regions * sum(HEADER_BYTES + pool_size for pool_size in _sizes(size))

    size = asked or DEFAULT_BYTES
    for name, regions, free in hosts:
        while asked is None and size > _MIN_DEFAULT_BYTES and need(size, regions) > free // 2:
            size //= 2
        if need(size, regions) > 0.9 * free:  # MPI's own messages need some too
            raise LaunchError(
                f"too little shared memory on {name}: the pools need {need(size, regions) / 1e6:,.1f} MB, "
                f"and {free / 1e6:,.1f} MB are free; give a smaller --pool-size (pool_size=), or enlarge "
                f"{_SHARED_MEMORY}, as with docker run --shm-size"
            )
    return size
