"""A worker's part in a run: it runs its event loop until the driver stops it."""

import signal
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from mpimr._errors import LaunchError, RankLostError
from mpimr.comm.world import World
from mpimr.launch.ranks.abort import abort_by_mpi
from mpimr.launch.ranks.bootstrap import can_recover_in_place, entering_run, pools_for, shuffle_memory
from mpimr.launch.ranks.task_interrupt import interrupting_tasks
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.processes import flush_output, handling
from mpimr.ops.base import operation_workers
from mpimr.serialize.pickling import accepting_classes
from mpimr.worker.event_loop import EventLoop
from mpimr.worker.state import WorkerState

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools


def serve(world: World) -> None:
    """Be a worker until the driver stops."""
    with (
        entering_run(world, None) as (settings, cleanup, ranks_on_host),
        suppress(LaunchError),  # if there is no room for the pools, the driver says so
        pools_for(world, settings) as pools,
    ):
        try:
            _run_until_stopped(world, shuffle_memory(ranks_on_host), pools, settings)
        except BaseException as error:  # a task's error is caught earlier, so the transport is at fault
            abort_by_mpi(world, RankLostError("a rank has died") if world.is_loss(error) else error)
        flush_output()
        cleanup.clear()


def _new_event_loop(world: World, memory: int, pools: "Pools | None", threads: int) -> EventLoop:
    if pools is None:
        return EventLoop(WorkerState(world.worker_transport(), memory, threads), operation_workers())
    from mpimr.rma.transport import RmaWorker
    from mpimr.rma.worker import PooledEventLoop, PooledWorkerState

    transport = RmaWorker(world.comm, world.new_communicators(), pools)
    return PooledEventLoop(PooledWorkerState(transport, memory, pools), operation_workers())


def _run_until_stopped(world: World, memory: int, pools: "Pools | None", settings: Settings) -> None:
    """Run an event loop; and where the run recovers in place, again after each loss.

    Its partitions must be gone when this returns, since a window that one of them lies in cannot be freed.
    """
    loop, surviving = _new_event_loop(world, memory, pools, settings.threads), can_recover_in_place(settings)
    # Signals are the driver's to act on. A handler, unlike SIG_IGN, is not passed on to children.
    with (
        interrupting_tasks(loop.interrupt_if_cancelled) if settings.interactive else nullcontext(),
        handling(signal.SIGINT, _ignore),
        handling(signal.SIGUSR1, _ignore),
        accepting_classes(),
    ):
        while True:
            loss = None
            try:
                loop.run()
            except Exception as error:
                if not (surviving and world.is_loss(error)):
                    raise
                loss = error
            if not surviving:
                return
            ranks, resume = world.shrink(loss, resume=True)
            if ranks[0] != 0:
                raise RankLostError("the driver has died") if ranks[0] == world.rank else SystemExit(1)
            if not resume:
                return
            loop.reconnect(world.worker_transport())


def _ignore(*_: object) -> None:
    pass
