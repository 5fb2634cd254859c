"""Choosing the columns to read, and finding them in each file."""

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mpimr._errors import InputError
from mpimr.io.paths import listing
from mpimr.io.tables.base import INDEX, TEXT, TableFile

ColumnName = str | int


class ColumnPositions(NamedTuple):
    """Where the chosen columns are in one file. A target is the last of ``numbers``, or else ``text``."""

    numbers: list[int]
    text: int | None
    has_target: bool


@dataclass(frozen=True)
class ColumnSelection:
    """The columns that are read from all files of a table."""

    names: list[str]  # without the target
    positions: list[ColumnPositions]  # for each file
    left_out: list[str]
    notes: list[str]
    all_float32: bool
    all_integer: bool


def select(
    files: list[TableFile], columns: list[ColumnName] | None, target: ColumnName | None
) -> ColumnSelection:
    """Choose the columns by the first file. The others must have the same columns, in any order."""
    first, available = files[0], list(files[0].columns)
    target_position = None if target is None else _find(first, target)
    if columns is None:
        others = [position for position in range(len(available)) if position != target_position]
        chosen = [position for position in others if not available[position].left_out_as]
        left_out = [available[position] for position in others if available[position].left_out_as]
    else:
        chosen = [position for name in columns if (position := _find(first, name)) != target_position]
        left_out = []
    if not chosen:
        cause = "was asked for" if columns == [] else "was found"
        raise InputError(f"{first.path}: no column of numbers {cause}")
    notes = [
        f"{first.path}: left out the {kind} {'column' if len(names) == 1 else 'columns'} {listing(names)}"
        for kind in (TEXT, INDEX)
        if (names := [column.name for column in left_out if column.left_out_as == kind])
    ]

    numbers, text = chosen, None
    if target_position is not None and available[target_position].left_out_as == TEXT:
        text = target_position
    elif target_position is not None:
        numbers = [*chosen, target_position]
    positions = [ColumnPositions(numbers, text, target is not None)]
    read = [available[position] for position in numbers]
    for file in files[1:]:
        moved = _positions_in(file, first)
        file_numbers = [moved[position] for position in numbers]
        positions.append(
            ColumnPositions(file_numbers, None if text is None else moved[text], target is not None)
        )
        read += (file.columns[position] for position in file_numbers)
    return ColumnSelection(
        names=[available[position].name for position in chosen],
        positions=positions,
        left_out=[column.name for column in left_out],
        notes=notes,
        all_float32=all(column.float32 for column in read),
        all_integer=all(column.integer for column in read),
    )


def _find(file: TableFile, wanted: ColumnName) -> int:
    """Return a column's position. A string is tried as a name first, and then as a position."""
    names = [column.name for column in file.columns]
    if isinstance(wanted, str):
        if names.count(wanted) > 1:
            raise InputError(
                f"{file.path}: several columns are named {wanted!r}; give a position, counted from 0"
            )
        if wanted in names:
            return names.index(wanted)
        if not wanted.removeprefix("-").isdecimal():
            raise InputError(f"{file.path}: there is no column {wanted!r}, only {listing(names, 30)}")
    position = int(wanted) if isinstance(wanted, str) else operator.index(wanted)
    if not -len(names) <= position < len(names):
        raise InputError(
            f"{file.path}: there is no column {position}: the {len(names)} columns are counted from 0"
        )
    return position % len(names)


def _positions_in(file: TableFile, first: TableFile) -> Sequence[int]:
    """Return, for each column of ``first``, its position in ``file``."""
    found, expected = [column.name for column in file.columns], [column.name for column in first.columns]
    nameless = [str(position) for position in range(len(found))]
    if found == expected or (len(found) == len(expected) and nameless in (found, expected)):
        return range(len(found))
    by_name = {name: position for position, name in enumerate(found)}
    if len(by_name) == len(found) and sorted(found) == sorted(expected):
        return [by_name[name] for name in expected]
    raise InputError(
        f"{file.path}: has the columns {listing(found)}, but {first.path} has {listing(expected)}"
    )
