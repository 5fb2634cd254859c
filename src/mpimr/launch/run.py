"""``mpimr.run``: find out where the ranks come from, and run ``main`` on them."""

import itertools
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal

from mpimr.launch import environment, status_file
from mpimr.launch.job import Job, Result
from mpimr.launch.settings import resolve_settings

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

_runs_in_progress: list[None] = []
_stand_ins: list[Callable[..., Any]] = []
_resumable_runs = itertools.count(1)  # of a script that was given one folder for all
_traced_runs = itertools.count(1)


def run(
    main: Callable[["Driver"], Result],
    *,
    workers: int | None = None,
    comm: Any = None,
    share: Literal["master", "worker"] | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    fault_tolerant: bool = False,
    reproducible: bool = False,
    quiet: bool = False,
    hosts: Sequence[str] | str | None = None,
    memory: int | str | None = None,
    pool_size: int | str | None = None,
    checkpoint_every: int | str | None = None,
    relaunches: int | None = None,
    round_timeout: float | str | None = None,
    threads: int | None = None,
    trace: str | os.PathLike[str] | None = None,
) -> Result | None:
    """Call ``main(driver)`` on rank 0, with the other ranks as its workers, and return its result.

    Under ``mpiexec`` or ``srun``, or with an mpi4py ``comm``, every rank must call this; it returns
    ``None`` on the workers. From plain Python it starts ``workers`` + 1 ranks on this machine, by default
    a worker for each usable core; or rank 0 here and workers on ``hosts``, such as ``["a:4", "b:4"]``.
    ``workers=0``, or a world of one rank, runs everything in this process. ``quiet`` silences progress
    and notes. With ``threads``, each worker runs that many tasks at a time. ``trace`` names a ``.json``
    file for a timeline of every rank.

    ``memory``, such as ``"200MB"``, is what a shuffle may hold on each worker before it spills to disk.
    With ``share`` the driver reads the input, and task data moves through one-sided windows that the
    ``"master"`` or each ``"worker"`` owns. ``pool_size`` bounds each of a worker's pools.

    ``checkpoint`` is a folder in which loops save their state, and from which they resume.
    ``checkpoint_every`` is a number of iterations, or a time such as ``"5m"``. A ``fault_tolerant`` run
    goes on without a worker that dies or, where it cannot, is started again, at most ``relaunches`` times.
    A round that lasts more than ``round_timeout`` seconds counts as a lost rank. ``reproducible`` makes
    results the same to the bit on any number of workers.

    All but ``comm`` have a default in the environment, such as ``$MPIMR_WORKERS``. Raises
    what ``main`` raises, and ``LaunchError`` if the ranks cannot start or one of them is lost for good.
    """
    given = locals()
    if not callable(main):
        raise TypeError(f"run takes a function of the driver, not {main!r}")
    if _stand_ins:
        stand_in = _stand_ins.pop()
        try:
            return stand_in(**given)  # type: ignore[no-any-return]
        finally:
            _stand_ins.append(stand_in)
    settings = resolve_settings(given)
    refuse_nesting("mpimr.run")
    if checkpoint is None and settings.checkpoint is not None and (number := next(_resumable_runs)) > 1:
        settings = replace(settings, checkpoint=os.path.join(settings.checkpoint, f"run-{number}"))
    if trace is None and settings.trace is not None and (number := next(_traced_runs)) > 1:
        stem, ending = os.path.splitext(settings.trace)
        settings = replace(settings, trace=f"{stem}-{number}{ending}")
    job = Job(main, settings.quiet, terminal_columns(), settings)
    with status_file.writer().of_a_run(settings):
        if comm is not None or environment.is_rank():
            from mpimr.launch.ranks.bootstrap import join_world
            from mpimr.launch.ranks.driver_main import run_on_ranks

            with inside_run():
                return run_on_ranks(job, join_world(comm), settings.workers)
        if settings.workers == 0 and hosts is None:
            from mpimr.launch.ranks.driver_main import run_in_process

            with inside_run():
                return run_in_process(job)
        from mpimr.launch.supervision.relaunch import supervise

        return supervise(job)


@contextmanager
def intercepting_run(stand_in: Callable[..., Any]) -> Iterator[None]:
    """Have calls of ``run`` go to ``stand_in``, which may itself call it."""
    _stand_ins.append(stand_in)
    try:
        yield
    finally:
        _stand_ins.pop()


def refuse_nesting(call: str) -> None:
    if _runs_in_progress:
        raise RuntimeError(
            f"{call} was called inside another run; in a module that the ranks import, "
            'put the call under `if __name__ == "__main__":`'
        )


@contextmanager
def inside_run() -> Iterator[None]:
    _runs_in_progress.append(None)
    try:
        yield
    finally:
        _runs_in_progress.pop()


def terminal_columns() -> int | None:
    if sys.stderr is None or not sys.stderr.isatty() or os.environ.get("TERM") == "dumb":
        return None
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    except (OSError, ValueError):
        return 80
