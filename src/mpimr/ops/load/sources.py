"""Lists and arrays in the driver's memory, as plans like those of a reader."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpimr._errors import InputError
from mpimr.io.nodes import NodePath
from mpimr.io.reader import Block, Piece, Plan, Reader, Scan, default_partitions, even_cuts, tall_partitions
from mpimr.io.tables.plan import Table
from mpimr.serialize.functions import serialize_for_workers
from mpimr.serialize.payload import copy_payload, deserialize


@dataclass(frozen=True)
class _Given:
    """A piece that carries its value with it."""

    value: Any
    size: int
    rows: int | None = None

    @property
    def source(self) -> str | None:
        if isinstance(source := getattr(self.value, "source", None), NodePath):
            return source
        if isinstance(self.value, NodePath):
            return self.value
        if isinstance(self.value, os.PathLike) or (
            isinstance(self.value, str) and os.path.isfile(self.value)
        ):
            return os.fsdecode(self.value)
        return None

    def read(self) -> Block:
        return Block(self.value, self.rows)


def snapshot(piece: Piece) -> Piece:
    """A piece that will read the same later, even if it holds one of ``main``'s own values."""
    return (
        deserialize(copy_payload(serialize_for_workers(piece, "the source")))
        if isinstance(piece, _Given)
        else piece
    )


def plan_source(source: Any, partitions: int | None, scan: Scan, tall: bool = False) -> Plan:
    if tall and isinstance(source, Table):
        source = replace(source, tall=True)
    if isinstance(source, Reader):
        return source.plan(partitions, scan)
    if isinstance(source, np.ndarray):
        if source.ndim == 0:
            raise InputError("an array is cached by rows, so it needs at least one dimension")
        if tall and partitions is None:
            partitions = tall_partitions(8 * source.size, source[:1].size)
        cuts = even_cuts(len(source), partitions or default_partitions(source.nbytes))
        return Plan(
            [_Given(source[a:b], b - a, b - a) for a, b in cuts], source.shape[1:], dtype=source.dtype
        )
    if isinstance(source, list | tuple | range):
        if not source:
            raise InputError("the list to cache is empty: a data set needs at least one partition")
        if partitions not in (None, len(source)):
            raise InputError(
                f"a list gives one partition a value: {len(source)}, not partitions={partitions}"
            )
        return Plan([_Given(value, value.nbytes if isinstance(value, np.ndarray) else 1) for value in source])
    hint = (
        f"; for a file, use mpimr.io.table({str(source)!r}), text or files"
        if isinstance(source, str | os.PathLike)
        else ""
    )
    raise TypeError(
        f"cache takes a list, an array or a reader from mpimr.io, not a {type(source).__name__}{hint}"
    )
