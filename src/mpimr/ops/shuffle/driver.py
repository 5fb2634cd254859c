"""The driver's part in a shuffle: two rounds, in which it sees sizes and results, but no pair.

First all workers map, and report. Only if all succeeded do they exchange and reduce.
"""

from typing import Any

import numpy as np

from mpimr import protocol
from mpimr._errors import InputError, whole_number
from mpimr.comm.transport import Message
from mpimr.driver.dispatcher import Dispatcher
from mpimr.driver.partition_map import NOWHERE, PartitionMap, in_order
from mpimr.driver.placement import balance, in_runs
from mpimr.ops.fold.schema import Op
from mpimr.ops.shuffle import results
from mpimr.ops.shuffle.spec import Spec
from mpimr.ops.shuffle.worker import summed
from mpimr.serialize.payload import serialize
from mpimr.worker.partition import Outline


def count_reducers(asked: int | None, maps: int, configured: int | None) -> int:
    """By default one for each map, up to 64; past 512 maps, one for every eight.

    A shuffle handles a segment for each map and reducer, so more would cost more than they balance.
    """
    if asked is None:
        return configured or min(maps, max(64, maps // 8))
    asked = whole_number("partitions", asked, 1)
    if configured not in (None, asked):
        raise InputError(f"reducers has {configured} partitions, not partitions={asked}")
    return asked


def gather(spec: Spec, parent: PartitionMap, reducers: PartitionMap | None, memory: int | None) -> Any:
    """Return the result of all reducers."""
    held = PartitionMap(parent.rounds, -1)
    replies, to_all = _shuffle(spec, parent, reducers, memory, held, keep_as=None)
    reduced = held.results(replies)
    return results.joined(reduced) if spec.as_arrays else results.merged(reduced, to_all)


def keep(
    spec: Spec,
    parent: PartitionMap,
    reducers: PartitionMap | None,
    memory: int | None,
    held: PartitionMap,
    only: set[int] | None = None,
) -> list[Outline]:
    """Leave the results with the reducers, or with ``only`` some, as the partitions of ``held``."""
    replies, _ = _shuffle(spec, parent, reducers, memory, held, held.number, only)
    return in_order(head for head, _ in replies)


def _place(weights: list[int], only: set[int] | None, rounds: Dispatcher) -> list[int]:
    wanted = range(len(weights)) if only is None else sorted(only)
    owners = (in_runs if rounds.reproducible else balance)([weights[at] for at in wanted], rounds.workers)
    by_index = dict(zip(wanted, owners, strict=True))
    return [by_index.get(at, NOWHERE) for at in range(len(weights))]


def _shuffle(
    spec: Spec,
    parent: PartitionMap,
    reducers: PartitionMap | None,
    memory: int | None,
    held: PartitionMap,
    keep_as: int | None,
    only: set[int] | None = None,
) -> tuple[list[Message], set[Any]]:
    rounds = parent.rounds
    map, reduce, combiner, partitioner = (
        fn if fn is None or isinstance(fn, Op) else rounds.functions.number(fn)
        for fn in (spec.map, spec.reduce, spec.combiner, spec.partitioner)
    )
    with rounds.or_reset():
        arguments = map, combiner, partitioner, spec.count, memory, rounds.reproducible
        weights, to_all, signature = summed(
            parent.ask(protocol.EMIT, arguments, spec.broadcast, spec.scatter)
        )
        held.owners = list(reducers.owners) if reducers else _place(weights.tolist(), only, rounds)
        payloads = [serialize(np.array(held.owners)), serialize((to_all, signature))]
        settings = reduce, partitioner, reducers and reducers.number, spec.as_arrays, keep_as
        return rounds.ask(protocol.REDUCE, settings, payloads), to_all
