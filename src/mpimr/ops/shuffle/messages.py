"""The commands of ``map_reduce``. Pairs go from worker to worker; only results reach the driver.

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


class ReducerContext(NamedTuple):
    """What the reducers must know beyond their own pairs. It holds the user's keys, so it is a payload."""

    to_all: set[Any]  # the keys that go to every reducer
    types: PairTypes | None  # of the first pairs that came as arrays, for the arrays of an empty result


@dataclass
class PairsEmitted(Reply):
    """The estimated size in memory of each reducer's input. The one payload is ``ReducerContext``."""

    input_bytes: NDArray[np.int64]


@dataclass
class EmitPairs(TaskCommand[PairsEmitted]):
    """Apply the map function to each partition, and hold the pairs by reducer."""

    combiner: int | Op | None
    partitioner: int | None
    reducer_count: int
    memory: int | None
    fixed_order: bool  # whether to keep each partition's totals apart, so that reducers add them in order


@dataclass
class PairsReduced(PartitionValues):
    """The results of a worker's reducers; or, if they are kept, a summary of each."""

    summaries: dict[int, PartitionSummary]


@dataclass
class ReducePairs(Command[PairsReduced]):
    """Exchange the pairs, and reduce them. The payloads are each reducer's worker, and ``ReducerContext``."""

    runs_reducers = True

    reduce: int | Op | None
    partitioner: int | None
    reducer_data: int | None  # a data set with one partition for each reducer
    as_arrays: bool
    target: int | None  # the data set as which the results are kept


def combine_emitted(replies: list[PairsEmitted]) -> tuple[NDArray[np.int64], ReducerContext]:
    """Merge replies: sum their sizes, and join their contexts."""
    contexts: list[ReducerContext] = [deserialize_writable(*reply.payloads) for reply in replies]
    types = next((found.types for found in contexts if found.types is not None), None)
    to_all = set().union(*(found.to_all for found in contexts))
    return np.sum([reply.input_bytes for reply in replies], axis=0), ReducerContext(to_all, types)
