"""The two forms of a reducer's result, a dict or two arrays, and joining those of all reducers."""

from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mpimr.ops.shuffle import arrays
from mpimr.ops.shuffle.arrays import Batch, Signature
from mpimr.ops.shuffle.keys import ordered

Reduced = dict[Any, Any] | Batch


def as_dict(result: Reduced) -> dict[Any, Any]:
    return result if isinstance(result, dict) else dict(zip(*map(arrays.as_list, result), strict=True))


def as_batch(result: Reduced, grouped: bool, if_empty: Signature | None) -> Batch:
    """With ``grouped``, each value of a dict is a list, and its key is repeated."""
    if not isinstance(result, dict):
        return result
    if not result:
        keys, values, shape = if_empty or (np.dtype(np.int64), np.dtype(np.int64), ())
        return np.empty(0, keys), np.empty((0, *shape), values)
    column = arrays.as_column(list(result), "the keys")
    if column.ndim != 1:
        raise TypeError("the keys must be numbers or text to form an array, not tuples")
    if not grouped:
        return column, arrays.as_column(list(result.values()), "the values")
    lengths = list(map(len, result.values()))
    return column.repeat(lengths), arrays.as_column(list(chain(*result.values())), "the values")


def joined(results: Sequence[Batch]) -> Batch:
    """One batch, sorted by key."""
    results = [batch for batch in results if len(batch[0])] or results[:1]
    if not arrays.joinable(arrays.signature(*batch) for batch in results):
        keys, values = (
            [item for batch in results for item in arrays.as_list(batch[side])] for side in (0, 1)
        )
        results = [(arrays.as_column(keys, "the keys"), arrays.as_column(values, "the values"))]
    return arrays.sort(*arrays.join(results))


def merged(results: Sequence[Reduced], to_all: Collection[Any]) -> dict[Any, Any]:
    """One dict. Each key of ``to_all`` gets a list of every reducer's value."""
    whole: dict[Any, Any] = {key: [] for key in ordered(to_all)}
    for result in map(as_dict, results):
        for key in to_all:
            whole[key].append(result.pop(key))
        if not whole.keys().isdisjoint(result):
            raise unsteady(next(key for key in result if key in whole))
        whole.update(result)
    return whole


def unsteady(key: Any) -> ValueError:
    return ValueError(
        f"the partitioner sends the key {key!r:.200} to more than one reducer; it must depend on the key's "
        "value alone, and Python's hash() of text differs from rank to rank"
    )
