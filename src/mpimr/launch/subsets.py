"""Running on some of the launched workers, so that a benchmark can try several numbers in one launch."""

from collections.abc import Callable
from typing import Any

from mpimr._errors import InputError
from mpimr.launch import environment
from mpimr.launch.job import Result
from mpimr.launch.run import run


def run_on_first(main: Callable[[Any], Result], workers: int, **options: Any) -> Result | None:
    """Like ``run``, but under a launcher only the first ``workers`` take part. Every rank must call this."""
    if not environment.is_rank():
        return run(main, workers=workers, **options)
    from mpimr.launch.ranks.bootstrap import join_world

    with join_world().first_ranks(workers + 1) as comm:
        return None if comm is None else run(main, comm=comm, **options)


def launched_workers(wanted: list[int]) -> int | None:
    """Return the number of workers that a launcher started, or ``None`` without a launcher.

    Raises ``InputError`` if one of the ``wanted`` numbers is larger.
    """
    if not environment.is_rank():
        return None
    from mpimr.launch.ranks.bootstrap import join_world

    workers, needed = join_world().size - 1, max(wanted, default=1)
    if workers < needed:
        raise InputError(f"{needed} workers need {needed + 1} ranks, but {workers + 1} were launched")
    return workers
