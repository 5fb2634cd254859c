"""Keeping ranks from competing for CPUs: one BLAS thread each, and CPUs of their own where that helps."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from mpimr.launch.environment import cpus_per_rank

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)


def user_chose_threads() -> bool:
    """Whether the user has given BLAS or OpenMP more than one thread."""
    return any(os.environ.get(name, "") not in ("", "1") for name in _THREAD_VARIABLES)


def thread_settings() -> dict[str, str]:
    """Return the variables that limit BLAS and OpenMP to one thread; none if the user has set any."""
    if any(os.environ.get(name) for name in _THREAD_VARIABLES):
        return {}
    return dict.fromkeys(_THREAD_VARIABLES, "1")


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit to one thread the libraries that are loaded already, and those that tasks will load."""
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
def pinned(rank: int, allowed: dict[int, frozenset[int]], threads: int) -> Iterator[None]:
    """Bind this rank to the CPUs that ``cpus_to_pin`` chooses, if it chooses any."""
    cpus = cpus_to_pin(rank, allowed, threads)
    if cpus is None or not hasattr(os, "sched_setaffinity"):
        yield
        return
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed[rank])


def cpus_to_pin(rank: int, allowed: dict[int, frozenset[int]], threads: int) -> list[int] | None:
    """Choose CPUs for a worker, given the CPUs that each rank on its host is ``allowed``.

    The driver is never bound, nor are ranks that their launcher has bound. A worker is bound in two cases:

    - The CPUs are exactly those of SLURM's tasks on this host. It gets one task's CPUs, as under ``srun``.
    - There is a single-threaded worker for each CPU, and the driver too. The kernel takes a waiting driver
      for busy, and might give it a CPU of its own while two workers share one.
    """
    cpus, ranks = allowed[rank], sorted(allowed)
    if rank == 0 or any(others != cpus for others in allowed.values()):
        return None
    if (count := cpus_per_rank()) and len(cpus) == count * len(ranks):
        first = ranks.index(rank) * count
        return sorted(cpus, key=_core_and_cpu)[first : first + count]
    if 0 in ranks and len(ranks) == len(cpus) + 1 and threads == 1 and not user_chose_threads():
        return [sorted(cpus)[ranks.index(rank) - 1]]
    return None


def _core_and_cpu(cpu: int) -> tuple[int, int]:
    """A sort key that puts the hyperthreads of a core side by side."""
    with suppress(OSError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        return int(siblings.replace("-", ",").split(",")[0]), cpu
    return cpu, cpu
