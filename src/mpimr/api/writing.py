"""``Dataset.write``: from partitions of rows, or of pairs, to the arrays of a result file."""

import datetime
import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.api.handle import ArrayHandle
from mpimr.io.results import check_output, write_result
from mpimr.ops.load.driver import Sourced
from mpimr.ops.shuffle.arrays import as_column
from mpimr.worker.task import task

if TYPE_CHECKING:
    from mpimr.api.dataset import Dataset

Columns = dict[str, NDArray[Any]]


def write(
    data: "Dataset",
    path: str | os.PathLike[str],
    fn: Callable[..., Any] | None,
    broadcast: Any,
    name: str | None,
) -> None:
    check_output(path, data.sources)
    if not isinstance(name, str | None):
        raise TypeError(f"name must be one string, not {name!r}; mpimr.io.write_result names each column")
    rows = data if fn is None else data.map(partial(_as_rows, fn), broadcast, keep=True)
    try:
        if rows._is_keyed or all(outline.is_dict for outline in rows._outlines):
            write_result(path, _pair_columns(rows, name or "values"))
        else:
            plain = name is None and isinstance(rows._recipe, Sourced) and rows._recipe.load is None
            arrays, columns = {name or "values": ArrayHandle(rows)}, rows.columns if plain else None
            if [own.shape and own.shape[0] for own in rows._outlines] == rows._rows_left:
                key = "input_rows" if name == "rows" else "rows"
                arrays, columns = {key: rows.input_rows(), **arrays}, columns and [key, *columns]
            write_result(path, arrays, columns=columns)
    finally:
        if rows is not data:
            rows._free()


def input_rows(_: Any) -> NDArray[np.int64]:
    return task().input_rows


def _as_rows(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Let ``fn`` return a list or a data frame too. A tuple is left to be refused: it may be of columns."""
    result = fn(*arguments)
    rows = result if isinstance(result, tuple | dict) else np.asarray(result)
    text = (
        isinstance(rows, np.ndarray) and rows.dtype == object and all(type(cell) is str for cell in rows.flat)
    )
    return np.asarray(rows, str) if text else rows


def _pair_columns(pairs: "Dataset", name: str) -> dict[str, ArrayHandle]:
    table = pairs.map(_as_columns, name, keep=True)
    parts = [extremes for extremes in table.map(_extremes) if extremes] or [{"keys": [0], name: [0]}]
    if len({tuple(part) for part in parts}) > 1:
        raise InputError("the pairs cannot be written: their tuples differ in length")
    # The extremes of all partitions together show which type holds every item exactly.
    types = {
        column: _checked([item for part in parts for item in part[column]], column).dtype
        for column in parts[0]
    }
    return {column: table.map(_column, (column, types[column]), keep=True).as_array() for column in types}


def _as_columns(pairs: Any, name: str) -> Columns:
    if not isinstance(pairs, dict):
        return dict(zip(("keys", name), pairs, strict=True))
    return _split("keys", list(pairs)) | _split(name, list(pairs.values())) if pairs else {}


def _split(name: str, items: list[Any]) -> Columns:
    """Tuples become a column for each of their items."""
    if all(isinstance(item, tuple) and len(item) == len(items[0]) for item in items):
        parts = (_split(f"{name}_{at}", list(part)) for at, part in enumerate(zip(*items, strict=True)))
        return {label: column for part in parts for label, column in part.items()}
    if all(isinstance(item, str | datetime.date) for item in items):
        return {
            name: np.array(list(map(str, items)), np.dtypes.StringDType())
        }  # so one long text widens no other
    return {name: _checked(items, name)}


def _checked(items: list[Any], name: str) -> NDArray[Any]:
    try:
        return as_column(items, f"the {name}")
    except TypeError as error:
        raise InputError(f"the pairs cannot be written: {error}") from None


def _extremes(columns: Columns) -> dict[str, list[Any]]:
    """Items that stand for each column: the ends of its range if it is of integers, and else any one."""
    return {
        name: [int(column.min()), int(column.max())]
        if column.dtype.kind in "iu"
        else column.ravel()[:1].tolist()
        for name, column in columns.items()
        if len(column)
    }


def _column(columns: Columns, wanted: tuple[str, np.dtype[Any]]) -> NDArray[Any]:
    name, dtype = wanted
    column = columns.get(name, np.empty(0))
    return column.astype(dtype, copy=False) if dtype.kind in "iu" else column
