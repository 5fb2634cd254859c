"""Waiting without burning a core. A rank blocked inside MPI spins, so ranks poll instead."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter, sleep

# Yield for this long first: a sleep costs about 0.1 ms, which short rounds would feel.
_YIELD_SECONDS = 0.01
# Then sleep for this share of the wait so far, which bounds the time lost by waking late.
_SLEEP_SHARE = 0.01
_longest_sleeps = [0.005]  # the last is in force


def wait(done: Callable[[], object], meanwhile: Callable[[], None] | None = None, eager: bool = True) -> None:
    """Poll ``done`` until it is true. ``meanwhile`` is called before each sleep, and may raise.

    Unless ``eager``, sleep from the start: beside a busy rank, one that wakes gets the core sooner
    than one that has yielded it.
    """
    if done():
        return
    start = perf_counter()
    # MPI may need several calls to finish what has arrived, and a yield in between costs far more.
    while not (done() or done()):
        waited = perf_counter() - start
        if eager and waited < _YIELD_SECONDS:
            os.sched_yield()
        else:
            if meanwhile is not None:
                meanwhile()
            sleep(min(waited * _SLEEP_SHARE, _longest_sleeps[-1]))


@contextmanager
def sleeping_lightly() -> Iterator[None]:
    """For a rank whose windows other hosts use: without hardware for it, they are served only as it polls."""
    _longest_sleeps.append(0.00005)
    try:
        yield
    finally:
        _longest_sleeps.pop()


def push(done: Callable[[], object]) -> None:
    """Poll without sleeping, for a transfer under way: MPI moves its bytes only while polled."""
    while not done():
        os.sched_yield()
