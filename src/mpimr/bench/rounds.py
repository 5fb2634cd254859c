"""A run's profile: its rounds, sorted into kinds by how their data moves."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from mpimr import protocol
from mpimr.trace.timeline import Timeline

_PATTERNS = {
    **dict.fromkeys((protocol.FOLD, protocol.AGREE, protocol.COMBINE, protocol.BRANCH), "reduce"),
    protocol.EMIT: "shuffle",
    protocol.ALLGATHER: "allgather",
    protocol.ALLREDUCE: "allreduce",
}


class Kind(NamedTuple):
    """Rounds that are alike. Times and bytes are those of the mean one."""

    pattern: str  # of _PATTERNS, or gather
    looping: bool
    rounds: int
    tasks: int  # 0 where the work is an exchange, which any number of workers can share
    work: float  # seconds on all workers together
    serial: float  # seconds of the driver, and of the round itself
    broadcast: float
    scattered: float
    returned: float  # to the driver
    exchanged: float  # among the workers


def kinds_of(timeline: Timeline) -> list[Kind]:
    rounds, names = timeline.rounds, np.array(timeline.commands, str)
    if not len(rounds):
        return []
    exchange = np.isin(names, [protocol.ALLGATHER, protocol.ALLREDUCE, protocol.REDUCE])
    busy = np.where(
        exchange, timeline.column("done") - timeline.column("arrived"), timeline.column("task_seconds")
    )
    elapsed = np.diff([timeline.start, *rounds["end"][:-1], timeline.end])
    volume, tasks = timeline.column("volume"), timeline.column("tasks").sum(axis=0).astype(int)
    figures = np.column_stack(
        [
            busy.sum(axis=0),
            (elapsed - busy.max(axis=0)).clip(0),
            rounds["broadcast"],
            (rounds["sent"] - rounds["broadcast"]).clip(0),
            rounds["received"],
            np.where(names == protocol.EMIT, volume.sum(axis=0), volume.max(axis=0)),
        ]
    )
    looping = np.zeros(len(rounds), bool)
    for _, start, end, _ in timeline.loops:
        inside = np.flatnonzero((start <= rounds["start"]) & (rounds["end"] <= end))
        looping[inside[1:]] = True  # the first also bears the time of what came before the loop
    alike = defaultdict(list)
    for at, name in enumerate(timeline.commands):
        sizes = int(figures[at, 2]).bit_length(), int(figures[at, 4]).bit_length()
        alike[_PATTERNS.get(name, "gather"), bool(looping[at]), int(tasks[at]), sizes].append(at)
    return [
        Kind(pattern, inner, len(own), count, *figures[own].mean(axis=0).tolist())
        for (pattern, inner, count, _), own in alike.items()
    ]
