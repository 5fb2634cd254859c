"""Loading MPI, and the few collectives that ranks need before and after they serve rounds."""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from mpimr._errors import InputError, RankLostError
from mpimr.comm import memory_files
from mpimr.comm.waiting import sleeping_lightly, wait

if TYPE_CHECKING:
    from mpimr.comm.communicators import Communicators
    from mpimr.comm.mpi import MpiDriver, MpiWorker
    from mpimr.rma.pools import Pools


_abandoned: list[Any] = []


def can_survive() -> bool:
    """Whether the launcher lets ranks live on when one dies: Open MPI's, with ``--with-ft ulfm``."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


class World:
    """The ranks of a communicator; ``MPI.COMM_WORLD`` by default.

    Initialises MPI. Raises ``ImportError`` or ``RuntimeError`` where there is no MPI library.
    """

    def __init__(self, comm: Any = None) -> None:
        if "mpi4py.MPI" not in sys.modules:
            import mpi4py

            # Only the main thread communicates, and a library that knows it takes no locks.
            mpi4py.rc.thread_level = "serialized"
            if can_survive():  # after a loss, MPI_Finalize may hang, and the launcher does not ask for it
                mpi4py.rc.finalize = False
        from mpi4py import MPI

        if comm is not None and not (isinstance(comm, MPI.Intracomm) and comm):
            raise InputError(f"comm must be an mpi4py intracommunicator that holds this rank, not {comm!r}")
        self._mpi = MPI
        self._given = MPI.COMM_WORLD if comm is None else comm
        self._comm, self._whole = self._given, comm is None
        self.rank: int = self._given.Get_rank()
        self.size: int = self._given.Get_size()

    def open(self) -> bool:
        """Wait for all ranks and take a private communicator. False if a rank has ended instead."""
        if self._whole and not _roll_call().attend():
            return False
        wait(self._given.Ibarrier().Test)  # ranks may come minutes apart, and Dup spins
        self._comm = self._first = self._given.Dup()
        self._groups: Communicators | None = None
        with memory_files.sample() as address:
            samples = {rank: own for rank, own in self.on_this_host(address).items() if rank}
            first = min(samples, default=0)
            sharing = address is not None and memory_files.reachable(samples.get(first))
            self._homes: list[int] = self._comm.allgather(first if sharing else self.rank)
        return True

    def close(self) -> None:
        if self._groups is not None:
            self._groups.free()
        self._comm.Free()

    def explained(self, error: BaseException) -> BaseException:
        """An error of MPI itself during a run means that a rank is gone. Any other is returned as it is."""
        return (
            RankLostError(f"a rank has died ({error})") if isinstance(error, self._mpi.Exception) else error
        )

    def is_loss(self, error: BaseException) -> bool:
        from mpimr.comm import ulfm

        return ulfm.is_loss(error)

    def regroup(self, error: BaseException | None, go_on: bool) -> tuple[list[int], bool]:
        """Meet all ranks that live, after a loss or at the end, and make their communicator the present one.

        Returns the ranks that they began with, and whether all want to go on.
        """
        from mpimr.comm import ulfm

        if error is not None:
            _abandoned.extend(ulfm.abandoned(error))
        self._groups = None  # not freed, as some may be in the middle of a collective
        self._comm, go_on = ulfm.shrink(self._comm, error is not None, go_on)
        return ulfm.ranks_in(self._comm, self._first), go_on

    def on_this_host(self, value: Any) -> dict[int, Any]:
        """Exchange ``value`` among the ranks that share this host. The result is keyed by rank."""
        host = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        values = dict(host.allgather((self.rank, value)))
        host.Free()
        return values

    def from_driver(self, value: Any) -> Any:
        """Return rank 0's ``value``."""
        return self._comm.bcast(value)

    @contextmanager
    def pools(self, share: str, size: int | None, memory: int) -> Iterator["Pools"]:
        """Make the windows of a share scheme, and free them. See ``Pools``."""
        from mpimr.rma.pools import Pools

        pools = Pools(self._comm, share, size, memory)
        try:
            with nullcontext() if pools.one_host or not pools.input.allocated else sleeping_lightly():
                yield pools
        finally:
            pools.close()

    def driver_end(self, pools: "Pools | None" = None) -> "MpiDriver":
        from mpimr.comm.mpi import MpiDriver

        if pools is None:
            return MpiDriver(self._comm, self._grouped())
        from mpimr.rma.transport import RmaDriver

        return RmaDriver(self._comm, self._grouped(), pools)

    def worker_end(self, pools: "Pools | None" = None) -> "MpiWorker":
        from mpimr.comm.mpi import MpiWorker

        if pools is None:
            return MpiWorker(self._comm, self._grouped())
        from mpimr.rma.transport import RmaWorker

        return RmaWorker(self._comm, self._grouped(), pools)

    def _grouped(self) -> "Communicators":
        from mpimr.comm import ulfm
        from mpimr.comm.communicators import Communicators

        _, *workers = ulfm.ranks_in(self._comm, self._first)
        self._groups = Communicators(self._comm, [self._homes[rank] for rank in workers])
        return self._groups

    @contextmanager
    def leading(self, count: int) -> Iterator[Any]:
        """Give the first ``count`` ranks a communicator of their own, and the rest ``None``."""
        if not _roll_call().attend():
            raise SystemExit(0)  # the rank that left has said why, and its status will be the job's
        comm = self._given.Split(0 if self.rank < count else self._mpi.UNDEFINED)
        try:
            yield comm or None
        finally:
            if comm:
                comm.Free()

    def abort(self, status: int) -> NoReturn:
        try:
            self._given.Abort(status)
        finally:  # MPICH's may return, before its launcher ends this process
            time.sleep(5)
            os._exit(status)


class _RollCall:
    """Every rank answers when it enters a run and when it exits.

    If a script ends early on one rank, the others would wait in their next run while it waits for
    them in ``MPI_Finalize``. Both meet here instead, and learn of each other.
    """

    def __init__(self) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._comm, ready = MPI.COMM_WORLD.Idup()
        wait(ready.Test)
        self._complete = True
        atexit.register(self.attend, staying=False)

    def attend(self, staying: bool = True) -> bool:
        if self._complete and not self._mpi.Is_finalized():
            answer = np.array([staying], np.int32)
            try:
                wait(self._comm.Iallreduce(self._mpi.IN_PLACE, answer, self._mpi.MIN).Test)
            except self._mpi.Exception:
                if not can_survive():
                    raise
                self._comm.Revoke()
                self._complete = False
            self._complete = self._complete and bool(answer[0])
        return self._complete


@cache
def _roll_call() -> _RollCall:
    return _RollCall()


def finalize() -> None:
    """End MPI in a process that will exit without the interpreter's own shutdown."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi and mpi.Is_initialized() and not mpi.Is_finalized() and not can_survive():
        mpi.Finalize()


def library() -> str:
    """Name the MPI library and mpi4py's version, without initialising MPI if it is not yet."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.initialize = False
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))} (mpi4py {mpi4py.__version__})"
