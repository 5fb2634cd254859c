"""``SUM``, ``MIN`` and ``MAX`` over the values of one key."""

import copy
from functools import reduce
from typing import Any

import numpy as np

from mpimr._runs import run_starts
from mpimr.ops.reductions import MIN, SUM, UFUNCS, Op
from mpimr.ops.shuffle import arrays
from mpimr.ops.shuffle.arrays import ArrayPairs

_ADVICE = "give reduce a function of your own, or None to collect the values"


def result_type(op: Op, dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type of the totals. Sums are taken in 64 bits."""
    if dtype.kind not in ("biufcm" if op is SUM else "biufmM"):
        raise TypeError(f"{op.name} cannot combine {dtype} values; {_ADVICE}")
    if op is not SUM or dtype.kind == "m":
        return dtype.newbyteorder("=")
    if dtype.kind in "biu":
        return np.dtype(np.uint64 if dtype.kind == "u" and dtype.itemsize == 8 else np.int64)
    return np.promote_types(dtype, np.float64)


def first_total(op: Op, value: Any) -> Any:
    """Turn a value into a total. It is a copy, because a task may fill its array again."""
    if type(value) is int or type(value) is float:
        return value
    if isinstance(value, np.ndarray):
        return value.astype(result_type(op, value.dtype))
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, tuple):
        return _same_kind_of_tuple(value, [first_total(op, item) for item in value])
    if value is None or isinstance(value, list | set | frozenset) or type(value) is dict:
        raise TypeError(f"{op.name} cannot combine {type(value).__name__} values; {_ADVICE}")
    if op is SUM and isinstance(value, str | bytes):
        raise TypeError(f"SUM cannot add text, such as {value!r:.50}; {_ADVICE}")
    return int(value) if op is SUM and type(value) is bool else copy.copy(value)


def merge(op: Op, total: Any, value: Any) -> Any:
    """Combine two results of ``first_total``. Tuples and arrays are combined item by item."""
    if isinstance(total, tuple | np.ndarray) or isinstance(value, tuple | np.ndarray):
        if _describe(total) != _describe(value):
            raise ValueError(f"{op.name} cannot combine {_describe(total)} with {_describe(value)}")
        if isinstance(total, tuple):
            return _same_kind_of_tuple(total, [merge(op, a, b) for a, b in zip(total, value, strict=True)])
        return UFUNCS[op](total, value)
    if op is SUM:
        return total + value
    return value if value != value or (value < total if op is MIN else value > total) else total


def total_of(op: Op, values: list[Any]) -> Any:
    if op is SUM and {int, float}.issuperset(map(type, values)):
        return sum(values)
    return reduce(lambda total, value: merge(op, total, value), (first_total(op, value) for value in values))


def totals_by_key(op: Op, pairs: ArrayPairs) -> ArrayPairs:
    """Return the distinct keys in order, and the total of each."""
    keys, values = arrays.sort(*pairs, stable=False)
    values = values.astype(result_type(op, values.dtype), copy=False)
    firsts = run_starts(keys)
    if len(firsts) == len(keys):
        return keys, values
    return keys[firsts], UFUNCS[op].reduceat(values, firsts, axis=0)


def _same_kind_of_tuple(model: tuple[Any, ...], items: list[Any]) -> Any:
    return model._make(items) if hasattr(model, "_make") else tuple(items)


def _describe(value: Any) -> str:
    if isinstance(value, tuple):
        return f"a tuple of {len(value)}"
    return f"an array of shape {value.shape}" if np.ndim(value) else "a number"
