"""Predicting a job's efficiency on many cores, from a profile on few.

A round costs its slowest worker's tasks, the driver's own time, and its messages. A message of B bytes takes
latency + B / bandwidth. The manual's page on scaling has the whole model, and what it leaves out.
"""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from mpimr.bench.rounds import RoundGroup


class Interconnect(NamedTuple):
    """A network, or a host's shared memory. Its methods return the seconds that ``size`` bytes take."""

    latency: float  # seconds
    bandwidth: float  # bytes a second, each way

    def tree(self, ranks: int, size: float) -> float:
        """Time a broadcast or a reduction: whole at each level of a tree or, if quicker, in pieces."""
        levels = _tree_depth(ranks)
        return min(levels * self.message(size), 2 * (levels * self.latency + size / self.bandwidth))

    def allgather(self, ranks: int, size: float) -> float:
        return _tree_depth(ranks) * self.latency + size * (ranks - 1) / ranks / self.bandwidth

    def message(self, size: float) -> float:
        return self.latency + size / self.bandwidth


_SHARED_MEMORY = Interconnect(2e-6, 5e9)  # between the ranks of a host


@dataclass(frozen=True)
class Cluster:
    """The machine to predict for. The field names are keys in the report."""

    latency: float  # seconds, between hosts
    bandwidth: float  # bytes a second, of each host's link
    cores_per_host: int


@dataclass(frozen=True)
class Growth:
    """How the job to predict differs from the one that was measured. The fields are keys in the report."""

    work: float = 1.0  # multiplies the time of the tasks
    data: float = 1.0  # multiplies the bytes that move
    partitions: int | None = None  # the tasks of the busiest rounds; those of other rounds grow in proportion


def predict(
    profile: Sequence[RoundGroup], cores: Sequence[int], cluster: Cluster, growth: Growth
) -> dict[str, Any]:
    """Return the prediction's part of the report, with a point for each number of ``cores``."""
    groups = _scale_up(profile, growth)
    looping = [group for group in groups if group.looping]
    points = [
        {"cores": p, "hosts": math.ceil(p / cluster.cores_per_host)}
        | _predict_point(groups, p, cores[0], cluster)
        | {"loop": _predict_point(looping, p, cores[0], cluster) if looping else None}
        for p in cores
    ]
    return {
        "prediction": True,
        "cluster": asdict(cluster),
        "growth": asdict(growth),
        "partitions": _busiest(groups).tasks,
        "points": points,
    }


def _busiest(groups: Sequence[RoundGroup]) -> RoundGroup:
    """Return the group with the most work, preferring one that has tasks, and then one inside a loop."""
    return max(groups, key=lambda group: (group.tasks > 0, group.looping, group.rounds * group.work))


def _scale_up(groups: Sequence[RoundGroup], growth: Growth) -> list[RoundGroup]:
    task_factor = 1 if growth.partitions is None else growth.partitions / _busiest(groups).tasks
    return [
        group._replace(
            tasks=max(round(group.tasks * task_factor), 1) if group.tasks > 1 else group.tasks,
            work=group.work * (growth.work if group.tasks else growth.data),
            serial=group.serial * (1 if group.looping else growth.data),
            broadcast=group.broadcast * growth.data,
            scattered=group.scattered * growth.data,
            returned=group.returned * growth.data,
            exchanged=group.exchanged * growth.data,
        )
        for group in groups
    ]


def _predict_point(groups: Sequence[RoundGroup], p: int, base_cores: int, cluster: Cluster) -> dict[str, Any]:
    split, base_split = _time_split(groups, p, cluster), _time_split(groups, base_cores, cluster)
    seconds, serial_seconds = (
        sum(split.values()),
        sum(group.rounds * (group.work + group.serial) for group in groups),
    )
    return {
        "seconds": seconds,
        "efficiency": serial_seconds / (p * seconds),
        "relative_efficiency": base_cores * sum(base_split.values()) / (p * seconds),
        "split": split,
    }


def _time_split(groups: Sequence[RoundGroup], p: int, cluster: Cluster) -> dict[str, float]:
    """Return the seconds that the mean worker of ``p`` spends on each part of the job."""
    split = dict.fromkeys(("work", "idle", "network", "serial"), 0.0)
    for group in groups:
        # The fraction of a round's work that its slowest worker does: a task cannot be divided.
        slowest = math.ceil(group.tasks / p) / group.tasks if group.tasks else 1 / p
        split["work"] += group.rounds * group.work / p
        split["idle"] += group.rounds * group.work * (slowest - 1 / p)
        split["network"] += group.rounds * _message_seconds(group, p, cluster)
        split["serial"] += group.rounds * group.serial
    return split


def _message_seconds(group: RoundGroup, p: int, cluster: Cluster) -> float:
    """Return the seconds that one round spends on messages. The driver is taken to have its own host."""
    network, hosts = Interconnect(cluster.latency, cluster.bandwidth), math.ceil(p / cluster.cores_per_host)
    ranks_per_host, size = min(p, cluster.cores_per_host), group.exchanged

    def tree(size: float) -> float:
        return network.tree(hosts + 1, size) + _SHARED_MEMORY.tree(ranks_per_host, size)

    seconds = tree(group.broadcast) + group.scattered / network.bandwidth
    seconds += (
        tree(group.returned) if group.pattern == "reduce" else tree(0) + group.returned / network.bandwidth
    )
    if group.pattern == "allgather":
        seconds += 2 * tree(0) + network.allgather(hosts, size)
    elif group.pattern == "allreduce":
        seconds += (
            2 * tree(0) + _SHARED_MEMORY.tree(ranks_per_host, size) + 2 * network.allgather(hosts, size)
        )
    elif group.pattern == "shuffle":  # each pair of workers exchanges data, and then a message to end
        seconds += (
            4 * (p - ranks_per_host) * network.latency
            + size / hosts * (hosts - 1) / hosts / network.bandwidth
        )
    return seconds


def _tree_depth(ranks: int) -> int:
    return (ranks - 1).bit_length()
