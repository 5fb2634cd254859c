"""Which worker holds which partition."""

import heapq
from collections.abc import Sequence


def balance(sizes: Sequence[int], workers: int) -> list[int]:
    """Return a worker for each partition: the largest first, each to the worker that has least.

    Equal partitions are thus dealt in turn, which also spreads the cost of sorted input.
    """
    loads = [(0, 0, worker) for worker in range(workers)]
    owners = [0] * len(sizes)
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        load, count, worker = loads[0]
        owners[index] = worker
        heapq.heapreplace(loads, (load + sizes[index], count + 1, worker))
    return owners


def in_runs(sizes: Sequence[int], workers: int) -> list[int]:
    """Give each worker one run of neighbouring partitions, with about the same total size."""
    total, before, owners = sum(sizes) + len(sizes), 0, []
    for size in sizes:
        owners.append((2 * before + size + 1) * workers // (2 * total))  # where its middle falls
        before += size + 1
    return owners
