"""Keeping ranks out of each other's way: one thread each, and a core each where cores are short."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def thread_settings() -> dict[str, str]:
    """The variables that hold BLAS and OpenMP to one thread; none if the user has set any."""
    if any(os.environ.get(name) for name in _THREAD_VARIABLES):
        return {}
    return dict.fromkeys(_THREAD_VARIABLES, "1")


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit the libraries that are loaded already, and those that tasks will load."""
    settings = thread_settings()
    with ExitStack() as stack:
        if settings:
            from threadpoolctl import threadpool_limits

            stack.enter_context(threadpool_limits(1))
        for name, value in settings.items():
            os.environ[name] = value
            stack.callback(os.environ.pop, name, None)
        yield


@contextmanager
def own_core(rank: int, allowed: dict[int, frozenset[int]], threads: int) -> Iterator[None]:
    """Pin a worker if this host has as many workers as cores, and the driver too.

    Left alone, the kernel sees a waiting driver as busy, and is content to give it a core of its own
    while two workers share one. ``allowed`` has the cores of each rank on the host. A rank that the
    launcher has bound, or that was given threads, is not touched.
    """
    cores = allowed[rank]
    workers = sorted(other for other in allowed if other != 0)
    crowded = (
        0 in allowed and len(workers) == len(cores) and all(other == cores for other in allowed.values())
    )
    threaded = threads > 1 or any(os.environ.get(name, "1") != "1" for name in _THREAD_VARIABLES)
    if rank == 0 or not crowded or threaded or not hasattr(os, "sched_setaffinity"):
        yield
        return
    os.sched_setaffinity(0, {sorted(cores)[workers.index(rank)]})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)
