"""``mpimr.start``: a driver in this process, whose workers live until it is closed."""

import gc
import sys
import weakref
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from os import PathLike
from typing import Self

from mpimr._errors import InputError, LaunchError
from mpimr.api.driver import Driver
from mpimr.api.progress import CellBar, Progress
from mpimr.comm.socket_proxy import SocketProxy
from mpimr.driver.dispatcher import Dispatcher
from mpimr.launch import environment
from mpimr.launch.notebook.background_ranks import BackgroundRanks
from mpimr.launch.notebook.dispatchers import InProcessDispatcher, ProxyDispatcher
from mpimr.launch.ranks.driver_main import local_rounds, traced
from mpimr.launch.run import refuse_nesting, terminal_columns
from mpimr.launch.settings import Settings, resolve_settings
from mpimr.launch.supervision.fork_guard import guard_forks


def start(
    workers: int | None = None,
    *,
    hosts: Sequence[str] | str | None = None,
    threads: int | None = None,
    memory: int | str | None = None,
    reproducible: bool = False,
    quiet: bool = False,
    trace: str | PathLike[str] | None = None,
) -> "Session":
    """Start workers that keep their data until the ``Session`` is closed, or this process ends.

    This is for notebooks and prompts. The arguments are those of ``run``. Raises ``LaunchError``.
    """
    given = locals()
    settings = resolve_settings(given, only=given)
    refuse_nesting("mpimr.start")
    if environment.is_rank():
        raise InputError("mpimr.start starts ranks of its own; under mpiexec or srun, use mpimr.run")
    gc.collect()  # ends the sessions that nothing refers to any more
    guard_forks()
    return Session(settings)


class Session(Driver):
    """A ``Driver`` that lasts until ``close``, or the end of a ``with`` block. Made by ``mpimr.start``."""

    def __init__(self, settings: Settings) -> None:
        with ExitStack() as stack:
            if settings.workers == 0 and settings.hosts is None:
                rounds, workers = local_rounds(settings, InProcessDispatcher), 0
                stack.callback(rounds.close)
            else:
                rounds = self._launch(settings, stack)
                workers = rounds.workers
            super().__init__(rounds, workers, settings.quiet, terminal_columns(), settings.memory)
            stack.enter_context(traced(settings.trace, self))
            self._closing = stack.pop_all()

    def close(self) -> None:
        """End the workers, once each ``ArrayHandle`` that is still in use has been fetched."""
        with self._closing:
            if self._rounds.at_rest:
                self._conclude()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.close() if failure is None else self._closing.close()

    def __repr__(self) -> str:
        return f"<mpimr.Session workers={self.workers}{', closed' * self._rounds.closed}>"

    def _launch(self, settings: Settings, stack: ExitStack) -> Dispatcher:
        ranks = BackgroundRanks(settings)
        stack.callback(ranks.end)
        weakref.finalize(self, ranks.abandon)
        known: list[Dispatcher] = []

        def lost() -> LaunchError:
            error = LaunchError(f"{ranks.why_ended()}; the data is lost, so call mpimr.start again")
            for rounds in known:
                rounds.condemn(error)
            return error

        transport = SocketProxy(ranks.connect(), lost)
        known.append(
            rounds := ProxyDispatcher(transport, in_process=False, reproducible=settings.reproducible)
        )

        @stack.callback
        def stop() -> None:
            with suppress(LaunchError):  # they have ended already
                if not rounds.closed and rounds.stop():
                    ranks.await_end()

        return rounds

    def _display(self, total: int, name: str) -> Progress:
        in_cell = type(sys.stderr).__module__.startswith("ipykernel")
        return CellBar(total, name) if in_cell else super()._display(total, name)
