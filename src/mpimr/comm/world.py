"""Loading MPI, and the few collectives that ranks need before and after they run rounds."""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import numpy as np

from mpimr._errors import InputError, RankLostError, argument
from mpimr.comm import memory_files
from mpimr.comm.waiting import wait

if TYPE_CHECKING:
    from mpimr.comm.communicators import Communicators
    from mpimr.comm.mpi import MpiDriver, MpiWorker

Value = TypeVar("Value")

# The requests that a loss cut off. MPI may yet write to their buffers, so they are kept alive for good.
_abandoned_requests: list[Any] = []


def can_survive() -> bool:
    """Whether the launcher lets ranks live on when one dies: Open MPI's does, with ``--with-ft ulfm``."""
    return os.environ.get("OMPI_MCA_mpi_ft_enable", "").lower() in ("1", "true")  # noqa: SIM112


class World:
    """The ranks of a run: those of the mpi4py communicator ``comm``, by default ``MPI.COMM_WORLD``.

    Creating it initialises MPI, and raises ``ImportError`` or ``RuntimeError`` if there is no MPI library.
    ``rank`` and ``size`` are those at the start; they do not change when ranks die.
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
            raise InputError(
                f"{argument('comm')} must be an mpi4py intracommunicator that holds this rank, not {comm!r}"
            )
        self._mpi = MPI
        self._is_comm_world = comm is None
        self._user_comm = MPI.COMM_WORLD if comm is None else comm
        self._comm = self._user_comm  # replaced by ``open``, and again by each ``shrink``
        self._communicators: Communicators | None = None
        self.rank: int = self._comm.Get_rank()
        self.size: int = self._comm.Get_size()

    def open(self) -> bool:
        """Wait for all ranks, and take a private communicator. False if a rank has exited instead."""
        if self._is_comm_world and not _attendance().check_in():
            return False
        wait(self._user_comm.Ibarrier().Test)  # ranks may come minutes apart, and Dup spins
        self._comm = self._original_comm = self._user_comm.Dup()
        # For each rank, the lowest worker whose memory it can share.
        self._memory_leaders: list[int]
        with memory_files.probe_file() as probe:
            probes = self.on_this_host(probe)
            leader = min(probes.keys() - {0}, default=0)
            leaders_probe = probes[leader]
            sharing = probe and leaders_probe and memory_files.can_attach(leaders_probe)
            self._memory_leaders = self._comm.allgather(leader if sharing else self.rank)
        return True

    def close(self) -> None:
        """Free the communicators of the run."""
        if self._communicators is not None:
            self._communicators.free()
        self._comm.Free()

    def as_rank_loss(self, error: BaseException) -> BaseException:
        """Turn an error of MPI itself, which in a run means a dead rank, into a ``RankLostError``."""
        if isinstance(error, self._mpi.Exception):
            return RankLostError(f"a rank has died ({error})")
        return error

    def is_loss(self, error: BaseException) -> bool:
        """Whether ``error`` is ULFM's report that some rank has died."""
        from mpimr.comm import ulfm

        return ulfm.is_loss(error)

    def shrink(self, error: BaseException | None, resume: bool) -> tuple[list[int], bool]:
        """Go over to a communicator of the live ranks, all of which call this.

        ``error`` is the loss that this rank has seen, or ``None`` at the end of the run. Returns the
        original ranks of those that live, and whether all of them want to ``resume``.
        """
        from mpimr.comm import ulfm

        if error is not None:
            _abandoned_requests.extend(ulfm.pending_requests(error))
        self._communicators = None  # not freed, as some may be in the middle of a collective
        self._comm, resume = ulfm.shrink(self._comm, error is not None, resume)
        return ulfm.original_ranks(self._comm, self._original_comm), resume

    def on_this_host(self, value: Value) -> dict[int, Value]:
        """Exchange ``value`` among the ranks of this host. The result is keyed by rank, in order."""
        host = self._comm.Split_type(self._mpi.COMM_TYPE_SHARED)
        values = dict(host.allgather((self.rank, value)))
        host.Free()
        return values

    def by_local_pid(self, value: Value) -> dict[int, Value]:
        """Like ``on_this_host``, but keyed by process id, and so without the ranks of other containers."""
        namespace = None
        with suppress(OSError):  # Linux only
            namespace = os.readlink("/proc/self/ns/pid")
        ranks = self.on_this_host((namespace, os.getpid(), value)).values()
        return {pid: its_value for its_namespace, pid, its_value in ranks if its_namespace == namespace}

    def from_driver(self, value: Any) -> Any:
        """Broadcast rank 0's ``value``."""
        return self._comm.bcast(value)

    @property
    def comm(self) -> Any:
        """The run's private communicator, of the ranks that live."""
        return self._comm

    def driver_transport(self) -> "MpiDriver":
        """Return the driver's transport to the live workers."""
        from mpimr.comm.mpi import MpiDriver

        return MpiDriver(self._comm, self.new_communicators())

    def worker_transport(self) -> "MpiWorker":
        """Return a worker's side of ``driver_transport``."""
        from mpimr.comm.mpi import MpiWorker

        return MpiWorker(self._comm, self.new_communicators())

    def new_communicators(self) -> "Communicators":
        from mpimr.comm import ulfm
        from mpimr.comm.communicators import Communicators

        _driver, *workers = ulfm.original_ranks(self._comm, self._original_comm)
        self._communicators = Communicators(self._comm, [self._memory_leaders[rank] for rank in workers])
        return self._communicators

    @contextmanager
    def first_ranks(self, count: int) -> Iterator[Any]:
        """Give the first ``count`` ranks a communicator of their own, and the rest ``None``."""
        if not _attendance().check_in():
            raise SystemExit(0)  # the rank that left has said why, and its status will be the job's
        comm = self._user_comm.Split(0 if self.rank < count else self._mpi.UNDEFINED)
        try:
            yield comm or None
        finally:
            if comm:
                comm.Free()

    def abort(self, status: int) -> NoReturn:
        """End all ranks by ``MPI_Abort``."""
        try:
            self._user_comm.Abort(status)
        finally:  # MPICH's may return, before its launcher ends this process
            time.sleep(5)
            os._exit(status)


class _Attendance:
    """A collective in which every rank takes part each time that it enters a run, and when it exits.

    If a script ends early on one rank, the others would wait for it in their next run, while it waits for
    them in ``MPI_Finalize``. Both meet here instead, and learn of each other.
    """

    def __init__(self) -> None:
        from mpi4py import MPI

        self._mpi = MPI
        self._comm, request = MPI.COMM_WORLD.Idup()
        wait(request.Test)
        self._all_present = True
        atexit.register(self.check_in, staying=False)
        os.register_at_fork(after_in_child=lambda: atexit.unregister(self.check_in))  # a child is no rank

    def check_in(self, staying: bool = True) -> bool:
        """Wait for all ranks, and return whether all are staying. Once one has left, this no longer waits."""
        if self._all_present and not self._mpi.Is_finalized():
            all_staying = np.array([staying], np.int32)
            try:
                wait(self._comm.Iallreduce(self._mpi.IN_PLACE, all_staying, self._mpi.MIN).Test)
                self._all_present = bool(all_staying[0])
            except self._mpi.Exception:
                if not can_survive():
                    raise
                self._comm.Revoke()
                self._all_present = False
        return self._all_present


@cache
def _attendance() -> _Attendance:
    return _Attendance()


def library() -> str:
    """Name the MPI library and mpi4py's version, without initialising MPI if it is not yet."""
    import mpi4py

    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.initialize = False
    from mpi4py import MPI

    vendor, version = MPI.get_vendor()
    return f"{vendor} {'.'.join(map(str, version))} (mpi4py {mpi4py.__version__})"
