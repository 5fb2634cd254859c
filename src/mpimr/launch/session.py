"""One run on ranks that exist: rank 0 calls ``main``, and the others serve until it returns."""

import io
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from mpimr._errors import InputError, LaunchError, TaskError
from mpimr.launch import environment, mpiexec
from mpimr.launch.cores import one_thread, own_core
from mpimr.launch.job import Job
from mpimr.launch.leftovers import Leftovers, flush_output, handling
from mpimr.launch.processes import kill_descendants
from mpimr.runtime import commands
from mpimr.runtime.driver import Driver
from mpimr.runtime.failure import without_plumbing
from mpimr.runtime.rounds import Rounds
from mpimr.runtime.worker import Worker
from mpimr.transport.local import LocalLink
from mpimr.transport.world import World

# Ends every rank at once, given the reason. Only for a run that cannot be wound up.
Abort = Callable[[BaseException], NoReturn]


class Terminated(SystemExit):
    """Raised by SIGTERM, so that ``main`` unwinds and its unfinished files are removed."""


def terminate(*_: object) -> NoReturn:
    raise Terminated(128 + signal.SIGTERM)


def join_world(comm: Any = None) -> World:
    """Initialise MPI, and check that this process is among the ranks that its launcher started."""
    try:
        world = World(comm)
    except (ImportError, RuntimeError) as error:
        raise LaunchError(mpiexec.no_library(error)) from None
    promised, variable = environment.promised_ranks()
    if comm is None and world.size == 1 < promised:
        raise LaunchError(mpiexec.separate_worlds(promised, variable))
    return world


def run_in_process(job: Job) -> Any:
    link = LocalLink()
    link.handler = Worker(link).handle
    rounds = Rounds(link, in_process=True)
    try:
        return _call_main(job, Driver(rounds, 0, job.quiet, job.terminal_columns))
    finally:
        rounds.close()


def run_on_ranks(job: Job, world: World, workers: int | None, abort: Abort | None = None) -> Any:
    """Play this rank's part. ``workers`` is the number that the user asked for, if any."""
    if world.size == 1 or workers == 0:
        return run_in_process(job) if world.rank == 0 else None
    if world.rank != 0:
        return serve_as_worker(world)
    with _seated(world) as (leftovers, neighbours):
        return _drive(job, world, workers, leftovers, abort or _abort_by_mpi(world, neighbours))


def serve_as_worker(world: World) -> None:
    with _seated(world) as (leftovers, _):
        _serve(world, leftovers)


@contextmanager
def _seated(world: World) -> Iterator[tuple[Leftovers, list[int]]]:
    """Meet the other ranks and prepare this process. Gives the ids of the others on this host."""
    if not world.open():
        if world.rank == 0:
            raise LaunchError(
                "a worker's script ended before this call of mpimr.run: every rank must make it"
            )
        raise SystemExit(0)  # the rank that left has said why, and its status will be the job's
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)  # an abort would drop what is buffered
    host = world.on_this_host((os.getpid(), environment.allowed_cores()))
    leftovers = Leftovers()
    try:
        with one_thread(), own_core(world.rank, {rank: cores for rank, (_, cores) in host.items()}):
            yield leftovers, [pid for rank, (pid, _) in host.items() if rank != world.rank]
    finally:
        leftovers.release()
        world.close()


def _call_main(job: Job, driver: Driver) -> Any:
    try:
        result = job.main(driver)
    except (TaskError, InputError) as error:
        error.__traceback__ = without_plumbing(error.__traceback__)
        raise
    except SystemExit as error:
        if error.code in (None, 0):
            raise RuntimeError(
                "main called sys.exit before the run was done; return from it instead"
            ).with_traceback(error.__traceback__) from None
        if not isinstance(error, Terminated):
            traceback.print_exception(error)  # Python would not say where it came from
        raise
    driver._conclude()
    return result


def _drive(job: Job, world: World, workers: int | None, leftovers: Leftovers, abort: Abort) -> Any:
    rounds = Rounds(world.driver_end(), in_process=False)
    driver = Driver(rounds, rounds.workers, job.quiet, job.terminal_columns)
    if workers not in (None, rounds.workers):
        driver.note(f"warning: using the {rounds.workers} workers that were launched, not {workers}")
    try:
        with handling(signal.SIGINT, rounds.interrupt), handling(signal.SIGTERM, terminate):
            result = _call_main(job, driver)
            while not rounds.stop():  # main caught a failure, and another task of that round goes on
                if rounds.torn:
                    raise LaunchError("main returned, but an exception had cut off one of its rounds")
                driver.note("waiting for a task of a failed round to end")
    except BaseException as error:
        leftovers.kill_processes()
        leftovers.abandon_threads(_status(error))
        if isinstance(error, Terminated) or not rounds.stop():
            abort(error)
        raise
    return result


def _serve(world: World, leftovers: Leftovers) -> None:
    def die(*_: object) -> None:
        leftovers.kill_processes()
        flush_output()
        os._exit(128 + signal.SIGTERM)

    link = world.worker_end()
    worker = Worker(link)
    try:
        # Ctrl-C is the driver's to act on. A handler, unlike SIG_IGN, is not passed on to children.
        with handling(signal.SIGINT, lambda *_: None), handling(signal.SIGTERM, die):
            while (command := link.receive())[0][0] != commands.STOP:
                worker.handle(*command)
    except BaseException:  # not the user's error, which handle reports: the link can no longer be trusted
        traceback.print_exc()
        flush_output()
        leftovers.kill_processes()
        world.abort(1)
    flush_output()
    leftovers.kill_processes()
    leftovers.abandon_threads(0)


def _abort_by_mpi(world: World, neighbours: list[int]) -> Abort:
    def abort(error: BaseException) -> NoReturn:
        if isinstance(error, InputError):
            print(f"mpimr: {error}", file=sys.stderr)
        elif not isinstance(error, SystemExit):
            traceback.print_exception(error)
        flush_output()
        if isinstance(error, Terminated):  # the launcher is ending the others already
            os._exit(_status(error))
        for pid in neighbours:  # a launcher kills its ranks, but not children that left their group
            kill_descendants(pid)
        time.sleep(0.2)  # for the launcher to forward the output
        world.abort(_status(error))

    return abort


def _status(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, InputError) else 1
