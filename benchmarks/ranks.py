"""What must not grow with the workers: the driver's messages and bytes, and the memory of a host.

These are counts, so they mean as much with more ranks than cores.
"""

import numpy as np
import psutil
from common import Figure, memory

import mpimr
from mpimr.api.driver import run_state_of
from mpimr.api.tracing import tracing

RANKS = 2, 4, 8, 16, 32
PARTITIONS, ROUNDS = 64, 20
MB = 1e6
OPERATIONS = {
    "fold": lambda data: data.fold(lambda _, x: x, np.ones(128)),
    "fold with its own op": lambda data: data.fold(lambda _, x: x, np.ones(128), op=np.add),
    "map": lambda data: data.map(lambda item: item),
    "map_reduce": lambda data: data.map_reduce(lambda item: [(item % 8, 1)], mpimr.SUM, partitions=8),
    "allgather of 4 MB": lambda data: data.allgather(lambda _: np.ones(2**19 // PARTITIONS)),
    "allreduce of 4 MB": lambda data: data.allreduce(lambda _: np.ones(2**19)),
}


def traffic(mr):
    """Return each operation's messages and bytes a round: of the driver, and of the busiest worker."""
    data, found = mr.cache(range(PARTITIONS)), {}
    for name, operation in OPERATIONS.items():
        for _ in range(ROUNDS):
            operation(data)
        with tracing(run_state_of(mr)) as timeline:
            for _ in range(ROUNDS):
                operation(data)
        counts = [(rank["messages"], rank["sent"] + rank["received"]) for rank in timeline.traffic().values()]
        found[name] = np.array([counts[0], np.max(counts[1:], axis=0)]) / ROUNDS
    return found


def broadcast_memory(mr):
    """Return the bytes that all workers gain from a 200 MB variable. A shared page counts once."""
    data = mr.cache(range(mr.workers))

    def proportional_set_size(_, value):
        value.sum()
        return psutil.Process().memory_full_info().pss

    before, value = data.fold(proportional_set_size, np.ones(1)), mr.variable(np.ones(25_000_000))
    data.fold(proportional_set_size, value)
    return data.fold(proportional_set_size, value) - before


def shuffle_memory(mr):
    """Return a worker's growth in peak bytes, where each sends and receives 100 MB however many there are."""

    def pairs(part):
        rng = np.random.default_rng(part)
        for _ in range(100):
            yield rng.integers(2000 * workers, size=10_000), np.ones((10_000, 12))

    data, workers = mr.cache(range(mr.workers)), mr.workers
    before = data.map(lambda _: memory("VmHWM"))
    counts = data.map_reduce(pairs, lambda _, values: len(values), partitions=64)
    assert sum(counts.values()) == 1_000_000 * mr.workers
    return max(np.subtract(data.map(lambda _: memory("VmHWM")), before))


def joined(values):
    return " ".join(f"{value:,.0f}" for value in values)


def measure():
    found = [mpimr.run(traffic, workers=ranks - 1, quiet=True) for ranks in RANKS]
    for name in OPERATIONS:
        (messages, sizes), (worker_messages, worker_sizes) = np.array(
            [item[name] for item in found]
        ).transpose(1, 2, 0)
        detail = f"on {joined(RANKS)} ranks: {joined(messages)}; a worker {joined(worker_messages)}"
        yield Figure(
            f"{name}: driver's messages, 32 ranks / 4", [messages[-1] / messages[1]], detail, most=1.05
        )
        detail = f"{joined(sizes)}; a worker {joined(worker_sizes)}"
        yield Figure("  its bytes", [sizes[-1] / sizes[1]], detail, most=1.5)
    sizes = [mpimr.run(broadcast_memory, workers=workers) / MB for workers in (2, 8)]
    yield Figure("copies of a 200 MB broadcast value, 8 workers", [sizes[1] / 200], joined(sizes), most=1.1)
    sizes = [mpimr.run(shuffle_memory, workers=n, memory="32MB") / MB for n in (2, 4, 8, 16)]
    detail = f"MB on 2, 4, 8, 16 workers: {joined(sizes)}"
    yield Figure("a worker's memory in a shuffle, 16 workers / 4", [sizes[-1] / sizes[1]], detail, most=1.2)
