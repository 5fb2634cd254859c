"""A worker's part in a run: it obeys until the driver stops."""

import signal
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING

from mpimr import protocol
from mpimr._errors import LaunchError, RankLostError
from mpimr.comm.world import World
from mpimr.launch.ranks.abort import abort_by_mpi
from mpimr.launch.ranks.bootstrap import can_recover_in_place, entering_run, pools_for, shuffle_memory
from mpimr.launch.ranks.task_interrupt import interrupting_tasks
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.processes import flush_output, handling
from mpimr.serialize.pickling import accepting_classes
from mpimr.worker.event_loop import Worker

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools


def serve(world: World) -> None:
    """Be a worker until the driver stops."""
    with (
        entering_run(world, None) as (settings, leftovers, neighbours),
        suppress(LaunchError),  # if there is no room for the pools, the driver says so
        pools_for(world, settings) as pools,
    ):
        try:
            _obey(world, shuffle_memory(neighbours), pools, settings)
        except BaseException as error:  # not a task's, which is reported: the link cannot be trusted
            abort_by_mpi(world, RankLostError("a rank has died") if world.is_loss(error) else error)
        flush_output()
        leftovers.clear()


def _obey(world: World, memory: int, pools: "Pools | None", settings: Settings) -> None:
    transport, surviving = world.worker_transport(pools), can_recover_in_place(settings)
    if pools is None:
        worker = Worker(transport, memory, settings.threads)
    else:
        from mpimr.rma.worker import PooledWorker

        worker = PooledWorker(transport, memory, pools)
    # Signals are the driver's to act on. A handler, unlike SIG_IGN, is not passed on to children.
    with (
        interrupting_tasks(worker.break_off) if settings.interactive else nullcontext(),
        handling(signal.SIGINT, _ignore),
        handling(signal.SIGUSR1, _ignore),
        accepting_classes(),
    ):
        while True:
            loss = None
            try:
                while (command := transport.receive())[0][0] != protocol.STOP:
                    worker.handle(*command)
                    del command  # so that its memory can serve the next
            except Exception as error:
                if not (surviving and world.is_loss(error)):
                    raise
                loss = error
            if not surviving:
                return
            ranks, go_on = world.shrink(loss, resume=True)
            if ranks[0] != 0:
                raise RankLostError("the driver has died") if ranks[0] == world.rank else SystemExit(1)
            if not go_on:
                return
            worker.relink(transport := world.worker_transport())


def _ignore(*_: object) -> None:
    pass
