"""Runs on several numbers of workers, one after the other, also within one launch."""

from collections.abc import Callable
from typing import Any

from mpimr._errors import InputError
from mpimr.launch import environment
from mpimr.launch.job import Result
from mpimr.launch.run import run


def run_on_first(main: Callable[[Any], Result], workers: int, **options: Any) -> Result | None:
    """Like ``run``, but under a launcher only ``workers`` of the workers take part. All must call this."""
    if not environment.is_rank():
        return run(main, workers=workers, **options)
    from mpimr.launch.ranks.bootstrap import join_world

    with join_world().first_ranks(workers + 1) as comm:
        return None if comm is None else run(main, comm=comm, **options)


def launched_workers(wanted: list[int]) -> int | None:
    """The workers that a launcher has started, if any has. Raises ``InputError`` if they are too few."""
    if not environment.is_rank():
        return None
    from mpimr.launch.ranks.bootstrap import join_world

    workers, most = join_world().size - 1, max(wanted, default=1)
    if workers < most:
        raise InputError(f"{most} workers need {most + 1} ranks, but {workers + 1} were launched")
    return workers
