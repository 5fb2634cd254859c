"""Which worker holds which partition."""

import heapq
import random
from collections.abc import Callable, Sequence
from typing import Literal

from mpimr._errors import InputError
from mpimr.io.nodes import holders, same_host
from mpimr.io.reader import Plan

Schedule = Literal["static", "random", "dynamic"]

# For each partition, the groups of workers that can read it: one group for each host that has a copy.
Choices = Sequence[tuple[tuple[int, ...], ...]]


def choices_for(plan: Plan, workers: int, hosts: Callable[[], list[str]]) -> Choices:
    """``hosts`` gives each worker's host, and is called only if some file is node-local."""
    held = [holders(piece.source) for piece in plan.pieces]
    names = hosts() if any(held) else []
    groups = {
        host: tuple(worker for worker, name in enumerate(names) if same_host(host, name))
        for host in {host for own in held for host in own or ()}
    }
    everyone = (tuple(range(workers)),)
    choices = [everyone if own is None else tuple(filter(None, map(groups.get, own))) for own in held]
    if lost := [index for index, choice in enumerate(choices) if not choice]:
        first, *others = dict.fromkeys(str(plan.pieces[index].source) for index in lost)
        raise InputError(
            f"{first}: is only on {_few(held[lost[0]] or ())}, but the workers run on {_few(names)}; start a "
            "worker on a host that holds it" + f". Also out of reach: {_few(others, 20)}" * bool(others)
        )
    return choices


def place(plan: Plan, schedule: Schedule, choices: Choices, workers: int, runs: bool = False) -> list[int]:
    """With ``runs``, neighbouring partitions stay together wherever they can."""
    sizes = [piece.size for piece in plan.pieces]
    if schedule == "random":
        order = random.Random(0).sample(range(len(sizes)), len(sizes))
        return balance(sizes, workers, choices, order)
    if (runs or plan.sequential) and all(sum(map(len, choice)) == workers for choice in choices):
        return in_runs(sizes, workers)
    return balance(sizes, workers, choices)


def balance(
    sizes: Sequence[int], workers: int, choices: Choices | None = None, order: Sequence[int] | None = None
) -> list[int]:
    """Return a worker for each partition: each in turn goes to the one that has least, of its choices.

    The default order is the fewest choices first, then the largest. Equal partitions are thus dealt
    in turn, which also spreads the cost of sorted input.
    """
    choices = choices or [(tuple(range(workers)),)] * len(sizes)
    loads = [(0, 0, worker) for worker in range(workers)]
    heaps: dict[int, list[tuple[int, int, int]]] = {}

    def lightest(group: tuple[int, ...]) -> tuple[int, int, int]:
        heap = heaps.get(id(group)) or heaps.setdefault(id(group), [(0, 0, worker) for worker in group])
        while heap[0] != (load := loads[heap[0][2]]):  # an entry is brought up to date when it surfaces
            heapq.heapreplace(heap, load)
        return load

    owners = [0] * len(sizes)
    for index in order or sorted(range(len(sizes)), key=lambda i: (sum(map(len, choices[i])), -sizes[i])):
        load, count, worker = min(map(lightest, choices[index]))
        owners[index] = worker
        loads[worker] = load + sizes[index], count + 1, worker
    return owners


def in_runs(sizes: Sequence[int], workers: int) -> list[int]:
    """Give each worker one run of neighbouring partitions, with about the same total size."""
    total, before, owners = sum(sizes) + len(sizes), 0, []
    for size in sizes:
        owners.append((2 * before + size + 1) * workers // (2 * total))  # where its middle falls
        before += size + 1
    return owners


def _few(given: Sequence[str], most: int = 4) -> str:
    names = list(dict.fromkeys(given))
    return ", ".join(names[:most]) + f" and {len(names) - most} more" * (len(names) > most)
