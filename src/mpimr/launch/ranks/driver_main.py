"""One run on ranks that exist: rank 0 calls ``main``, and the others serve until it returns."""

import os
import signal
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

from mpimr._errors import InputError, LaunchError, RankLostError, Suspended, TaskError
from mpimr._tracebacks import tidy
from mpimr.api.driver import Driver
from mpimr.comm.local import LocalTransport
from mpimr.comm.world import World
from mpimr.driver.dispatcher import Dispatcher
from mpimr.launch.job import Job, Result
from mpimr.launch.ranks.abort import Abort, Terminated, abort_by_mpi, terminate
from mpimr.launch.ranks.affinity import one_thread
from mpimr.launch.ranks.bootstrap import (
    can_recover_in_place,
    entering_run,
    pools_for,
    shuffle_memory,
    warn_if_not_obeyed,
)
from mpimr.launch.ranks.watchdog import Watchdog
from mpimr.launch.ranks.worker_main import serve
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.exit_cleanup import ExitCleanup
from mpimr.launch.supervision.processes import handling
from mpimr.worker.event_loop import Worker

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools


def local_rounds(settings: Settings, kind: type[Dispatcher] = Dispatcher) -> Dispatcher:
    """With the only worker in this process."""
    transport = LocalTransport()
    transport.handler = Worker(transport, shuffle_memory(1), settings.threads).handle
    rounds = kind(transport, in_process=True, reproducible=settings.reproducible)
    transport.listener = rounds.collect
    return rounds


def run_in_process(job: Job[Result]) -> Result:
    rounds = local_rounds(job.settings)
    with ExitCleanup() as leftovers, one_thread() if rounds.reproducible else nullcontext():
        try:
            return _call_main(job, Driver(rounds, 0, job.quiet, job.terminal_columns, job.settings.memory))
        except BaseException as error:
            leftovers.clear_if_fatal(error)
            raise
        finally:
            rounds.close()


def run_on_ranks(
    job: Job[Result], world: World, workers: int | None, abort: Abort | None = None
) -> Result | None:
    """Play this rank's part. ``workers`` is the number that the user asked for, if any."""
    if world.rank == 0 and not job.quiet:
        warn_if_not_obeyed(workers, job.settings.hosts if abort is None else None, world.size - 1)
    if world.size == 1 or workers == 0:
        return run_in_process(job) if world.rank == 0 else None
    if world.rank != 0:
        serve(world)
        return None
    try:
        with (
            entering_run(world, job.settings) as (settings, leftovers, _),
            pools_for(world, settings) as pools,
        ):
            return _lead(job, world, pools, leftovers, abort)
    except Exception as error:
        if world.is_loss(error):
            raise RankLostError("a rank has died") from None
        raise


def _lead(
    job: Job[Result],
    world: World,
    pools: "Pools | None",
    leftovers: ExitCleanup,
    abort: Abort | None,
) -> Result:
    settings, end_all = job.settings, abort or partial(abort_by_mpi, world)
    rounds = Dispatcher(
        transport := world.driver_transport(pools), in_process=False, reproducible=settings.reproducible
    )
    if pools is not None:
        from mpimr.rma.input_server import WindowInputServer

        rounds.supply = WindowInputServer(rounds, transport, pools)
    driver = Driver(rounds, rounds.workers, job.quiet, job.terminal_columns, settings.memory)
    if (
        settings.fault_tolerant
        and abort is None
        and not can_recover_in_place(settings)
        and "SLURM_JOB_ID" not in os.environ
    ):
        driver.note("warning: these ranks cannot outlive each other; after a loss, run the command again")
    with Watchdog(world, rounds, settings.round_timeout, can_recover_in_place(settings), end_all) as watchdog:
        driver._survival.crew = watchdog if watchdog.surviving else None
        try:
            with handling(signal.SIGINT, rounds.interrupt), handling(signal.SIGTERM, terminate):
                result = _call_main(job, driver)
                while not watchdog.stop():  # main caught a failure, and another task of that round goes on
                    if rounds.torn:
                        raise LaunchError("main returned, but an exception had cut off one of its rounds")
                    driver.note("waiting for a task of a failed round to end")
        except BaseException as error:
            if isinstance(error, Terminated) or not watchdog.stop():
                end_all(world.as_rank_loss(error))
            if abort is None:
                leftovers.clear_if_fatal(error)
            else:  # this rank is mpimr's own, and about to end
                leftovers.clear()
            raise
    return result


def _call_main(job: Job[Result], driver: Driver) -> Result:
    try:
        with traced(job.settings.trace, driver), _journaling(job, driver):
            result = job.main(driver)
    except (TaskError, InputError) as error:
        error.__traceback__ = tidy(error.__traceback__)
        raise
    except SystemExit as error:
        if error.code in (None, 0):  # a run that did not finish must not look as if it had
            early = RuntimeError("main called sys.exit before the run was done; return from it instead")
            raise early.with_traceback(error.__traceback__) from None
        if isinstance(error.code, int) and not isinstance(error, Terminated | Suspended):
            traceback.print_exception(error)  # Python would exit without a word
        raise
    driver._conclude()
    return result


def traced(path: str | None, driver: Driver) -> AbstractContextManager[None]:
    if path is None:
        return nullcontext()
    from mpimr.trace.report import tracing_to

    return tracing_to(path, driver)


@contextmanager
def _journaling(job: Job[Any], driver: Driver) -> Iterator[None]:
    """Keep checkpoints, if they are wanted. The signal USR1 then saves one, and ends the run."""
    settings = job.settings
    if (folder := settings.checkpoint or job.private_checkpoint) is None:
        yield
        return
    from mpimr.api.saved_data import DriverAccess
    from mpimr.checkpoint.manager import CheckpointManager, CheckpointSettings

    driver._journal = journal = CheckpointManager(
        DriverAccess(driver), CheckpointSettings(folder, settings.checkpoint_every, not settings.checkpoint)
    )

    def warn(*_: object) -> None:
        if not journal.request_stop():
            driver._rounds.interrupt()

    try:
        with (
            closing(journal),
            handling(signal.SIGUSR1, warn),
        ):
            yield
    except (KeyboardInterrupt, Suspended):
        if not journal.stop_requested:
            raise
        driver.note(f"stopping on a warning signal; the same command will go on from {folder}")
        raise Suspended from None
