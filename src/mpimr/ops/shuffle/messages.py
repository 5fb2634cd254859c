"""The commands of ``map_reduce``. The driver sees sizes and results, but never a pair.

In ``EmitPairs``, every worker maps its partitions, and holds the pairs by reducer. Only if all have succeeded
does the driver send ``ReducePairs``, in which they exchange the pairs and reduce them. So a failed map can
never leave another rank waiting in the exchange.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.reductions import Op
from mpimr.ops.shuffle.arrays import PairTypes
from mpimr.protocol import Command, PartitionValues, Reply, TaskCommand
from mpimr.serialize.payload import deserialize_writable
from mpimr.worker.partition import PartitionSummary


class EmittedKeys(NamedTuple):
    """What the reducers must know about all workers' pairs. It holds the user's keys, so it is a payload."""

    to_all: set[Any]  # the keys that go to every reducer
    types: PairTypes | None  # of the first pairs that came as arrays, for the arrays of an empty result


@dataclass
class PairsEmitted(Reply):
    """The size in memory of each reducer's input. The one payload is ``EmittedKeys``."""

    weights: NDArray[np.int64]


@dataclass
class EmitPairs(TaskCommand[PairsEmitted]):
    """Apply the map function to each partition, and hold the pairs by reducer."""

    combiner: int | Op | None
    partitioner: int | None
    reducers: int
    memory: int | None
    fixed_order: bool  # whether to keep each partition's totals apart, so that reducers add them in order


@dataclass
class PairsReduced(PartitionValues):
    """The results of a worker's reducers; or, if they are kept, a summary of each."""

    summaries: dict[int, PartitionSummary]


@dataclass
class ReducePairs(Command[PairsReduced]):
    """Exchange the pairs, and reduce them. The payloads are each reducer's worker, and ``EmittedKeys``."""

    runs_reducers = True

    reduce: int | Op | None
    partitioner: int | None
    reducer_data: int | None  # a data set with one partition for each reducer
    as_arrays: bool
    target: int | None  # the data set as which the results are kept


def combine_emitted(replies: list[PairsEmitted]) -> tuple[NDArray[np.int64], EmittedKeys]:
    """Return the summed weights, and the keys of all replies."""
    keys: list[EmittedKeys] = [deserialize_writable(*reply.payloads) for reply in replies]
    types = next((found.types for found in keys if found.types is not None), None)
    to_all = set().union(*(found.to_all for found in keys))
    return np.sum([reply.weights for reply in replies], axis=0), EmittedKeys(to_all, types)
