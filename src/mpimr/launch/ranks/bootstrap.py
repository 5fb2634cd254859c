"""What every rank does before a run: joining the others, and preparing its process."""

import io
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from mpimr import _log
from mpimr._errors import LaunchError, RankLostError
from mpimr._resources import allowed_cores, usable_memory
from mpimr.comm.world import World, can_survive
from mpimr.launch import environment, mpiexec
from mpimr.launch.ranks.abort import exit_in
from mpimr.launch.ranks.affinity import one_thread, own_core
from mpimr.launch.settings import Hosts, Settings
from mpimr.launch.supervision.exit_cleanup import ExitCleanup
from mpimr.launch.supervision.stop_monitor import watch_for_stops

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools

_LONGEST_START_SECONDS = 600


def join_world(comm: Any = None) -> World:
    """Initialise MPI, and check that this process is among the ranks that its launcher started."""
    limit = exit_in(_LONGEST_START_SECONDS) if can_survive() else None  # MPI_Init waits even for the dead
    try:
        world = World(comm)
    except (ImportError, RuntimeError) as error:
        raise LaunchError(mpiexec.no_library(error)) from None
    finally:
        if limit is not None:
            limit.cancel()
    promised, variable = environment.promised_ranks()
    if comm is None and world.size == 1 < promised:
        raise LaunchError(mpiexec.separate_worlds(promised, variable))
    return world


def warn_if_not_obeyed(workers: int | None, hosts: Hosts | None, launched: int) -> None:
    """Warn if the user asked for other workers than the ``launched`` ones, which exist already."""
    if workers == 0 or (hosts is None and workers in (None, launched)):
        return
    wanted = workers if hosts is None else f"those on {', '.join(name for name, _ in hosts)}"
    if launched:
        _log.warn(f"using the {launched} workers that were launched, not {wanted}")
    else:
        _log.warn(
            f"only one rank was launched, so the run uses no workers, not {wanted}; "
            "give the launcher more ranks, or start without it"
        )


def can_recover_in_place(settings: Settings) -> bool:
    return settings.recovers_in_place and can_survive()


def pools_for(world: World, settings: Settings) -> AbstractContextManager["Pools | None"]:
    if settings.share is None:
        return nullcontext()
    return world.pools(settings.share, settings.pool_size, usable_memory())


@contextmanager
def entering_run(world: World, own: Settings | None) -> Iterator[tuple[Settings, ExitCleanup, int]]:
    """Meet the other ranks. Gives the driver's settings, and last the number of ranks on this host."""
    if not world.open():
        if world.rank == 0:
            raise RankLostError(
                "a worker's script ended, or it died, before this call of mpimr.run: every rank must make it"
            )
        raise SystemExit(0)  # the rank that left has said why, and its status will be the job's
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # an abort would drop what is buffered
    cores = world.on_this_host(allowed_cores())
    settings: Settings = world.from_driver(own)
    if world.rank == 1 and len(cores[1]) < settings.threads and not settings.quiet:
        advice = "give each rank more, as by srun --cpus-per-task or mpiexec --bind-to none"
        counts = f"{settings.threads} threads, but may use only {len(cores[1])} of the cores"
        print(f"mpimr: warning: a worker has {counts}; {advice}", file=sys.stderr, flush=True)
    watch_for_stops(world, settings.round_timeout)
    with (
        closing(world),
        ExitCleanup(world) as leftovers,
        one_thread(),
        own_core(world.rank, cores, settings.threads),
    ):
        yield settings, leftovers, len(cores)


def shuffle_memory(ranks_here: int) -> int:
    """A quarter of a rank's share: the rest is for partitions, results and the user's own work."""
    return usable_memory() // (4 * ranks_here)
