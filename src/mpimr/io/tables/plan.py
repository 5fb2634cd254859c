"""``mpimr.io.table``: from files in any of the formats to one list of pieces."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpimr._errors import InputError, whole_number
from mpimr._resources import require_here
from mpimr.io.lines import Probe
from mpimr.io.nodes import holders
from mpimr.io.paths import Paths, as_list, ending, expand
from mpimr.io.reader import Plan, Reader, Scan, partitions_per_file, scan_here, tall_partitions
from mpimr.io.streams import Stream
from mpimr.io.tables import arrays, delimited, market, parquet
from mpimr.io.tables.base import Options, TableFile
from mpimr.io.tables.piece import TablePiece
from mpimr.io.tables.selection import ColumnName, listing, select

# How a file starts, the endings that promise it, and its reader. All else is delimited text.
_FORMATS: list[tuple[bytes, tuple[str, ...], Callable[[Stream, Options], TableFile]]] = [
    (b"\x93NUMPY", (".npy",), arrays.describe_npy),
    (b"\x89HDF", (".h5", ".hdf5", ".hdf"), arrays.describe_hdf5),
    (b"PAR1", (".parquet", ".pq"), parquet.describe),
]
ENDINGS = {
    ".csv",
    ".tsv",
    ".txt",
    ".dat",
    ".data",
    ".mtx",
    *(name for _, endings, _ in _FORMATS for name in endings),
}


def table(
    paths: Paths,
    *,
    columns: Sequence[ColumnName] | ColumnName | None = None,
    target: ColumnName | None = None,
    dtype: DTypeLike | None = None,
    keep_integers: bool = False,
    dataset: str | None = None,
    skip_rows: int = 0,
    skip_footer: int | None = None,
    drop_missing: bool = False,
    header: bool | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> "Table":
    """A table of numbers in delimited text, ``.npy``, HDF5, Parquet or Matrix Market, for ``Driver.cache``.

    Partitions are 2-D arrays, or ``(X, y)`` with ``target``. ``paths`` is a file, a glob, a folder,
    a partition file, or a list of them. ``columns`` and ``target`` are names, or positions from 0;
    by default all columns of numbers are read. ``dtype`` is float64 by default, or float32 if that is
    what is stored; with ``keep_integers``, an array of integers in ``.npy`` or HDF5 gives int64.
    ``dataset`` names the array in an HDF5 file. ``skip_rows`` lines or rows are passed over at the top
    of each file. A missing value is an error, unless ``drop_missing`` drops its row.

    ``header``, ``delimiter`` (``" "`` for runs of blanks), ``decimal`` and ``encoding`` describe text,
    and are found from the file unless given. ``skip_footer`` lines of text are passed over at its end.
    Bad input raises ``InputError`` when it is cached.
    """
    if isinstance(columns, str | int):
        columns = [columns]
    if dtype is not None and np.dtype(dtype).kind not in "iuf":
        raise InputError(f"dtype must be a type of floats or integers, not {np.dtype(dtype)}")
    delimiter = checked_delimiter(delimiter)
    if decimal not in (None, ".", ","):
        raise InputError(f"the decimal mark must be '.' or ',', not {decimal!r}")
    footer = None if skip_footer is None else whole_number("skip_footer", skip_footer, 0)
    return Table(
        as_list(paths),
        None if columns is None else list(columns),
        target,
        None if dtype is None else np.dtype(dtype),
        drop_missing,
        Options(
            dataset, whole_number("skip_rows", skip_rows, 0), header, delimiter, decimal, encoding, footer
        ),
        keep_integers,
    )


@dataclass(frozen=True)
class Table(Reader):
    """What ``table`` returns."""

    paths: Paths
    columns: list[ColumnName] | None
    target: ColumnName | None
    dtype: np.dtype[Any] | None
    drop_missing: bool
    options: Options
    keep_integers: bool = False
    tall: bool = False  # see Driver.cache

    def read(self) -> Any:
        """Read a small table here and now, without workers: one array, or ``(X, y)`` with a target."""
        return self._read(self.plan(1, scan_here))

    def read_if_simple(self, most_bytes: int) -> Any:
        """``read``; but ``None`` if the table is larger, on other hosts, or has something to warn of."""
        paths, _ = expand(self.paths, ENDINGS)
        if any(map(holders, paths)) or sum(map(os.path.getsize, paths)) > most_bytes:
            return None
        plan = self.plan(1, scan_here)
        simple = not (plan.notes or plan.sequential) and sum(p.size for p in plan.pieces) <= most_bytes
        return self._read(plan) if simple else None

    def _read(self, plan: Plan) -> Any:
        require_here(plan.nbytes, f"{plan.pieces[0].source}: the table", "cache it on the workers instead")
        blocks = [piece.read() for piece in plan.pieces]
        assert plan.check is not None
        plan.check(sum(block.rows or 0 for block in blocks), sum(block.dropped_rows for block in blocks))
        parts = [block.value for block in blocks]
        if len(parts) == 1:
            return parts[0]
        return (
            np.concatenate(parts)
            if self.target is None
            else tuple(map(np.concatenate, zip(*parts, strict=True)))
        )

    def with_tall_partitions(self) -> "Table":
        return replace(self, tall=True)

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, passed_over = expand(self.paths, ENDINGS)
        described: list[TableFile] = scan(partial(_describe, self.options), paths)
        files = [file for file in described if file.stop > file.start]
        name = paths[0] if len(paths) == 1 else f"{paths[0]} and {len(paths) - 1} more"
        if not files:
            raise InputError(f"{name}: the table has no rows")
        selection = select(files, self.columns, self.target)
        whole = self.keep_integers and selection.integer
        dtype = self.dtype or np.dtype(np.int64 if whole else np.float32 if selection.float32 else np.float64)

        if self.tall and partitions is None:
            partitions = tall_partitions(sum(file.nbytes for file in files), len(selection.names))
        counts = partitions_per_file(partitions, [file.nbytes for file in files])
        probes = [file.probes(count) for file, count in zip(files, counts, strict=True)]
        surveys = iter(scan(Probe.survey, [probe for own in probes for probe in own]))
        pieces = [
            TablePiece(file, span, picks, dtype, self.drop_missing)
            for file, count, own, picks in zip(files, counts, probes, selection.picks, strict=True)
            for span in file.spans(count, list(islice(surveys, len(own))))
        ]
        notes = [*(note for file in files[:3] for note in file.notes), *selection.notes]
        if passed_over:
            notes.append(f"passed over files that are not named like tables: {listing(passed_over)}")
        sequential = any(file.sequential for file in files)
        width, check = len(selection.names), partial(_check_rows, name)
        nbytes = sum(file.rows or 0 for file in files) * width * dtype.itemsize
        return Plan(
            pieces, (width,), selection.names, selection.left_out, notes, sequential, check, dtype, nbytes
        )


def checked_delimiter(delimiter: str | None) -> str | None:
    delimiter = {"\\t": "\t", "tab": "\t", "space": " "}.get(delimiter or "", delimiter)
    if delimiter is not None and (len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0'):
        raise InputError(f"the delimiter must be one ASCII character, 'tab' or 'space', not {delimiter!r}")
    return delimiter


def _describe(options: Options, path: str) -> TableFile:
    if not (stream := Stream.of(path)).read(0, 1):
        raise InputError(f"{path}: the file is empty")
    return describe_binary(stream, options) or (market if market.is_market(stream) else delimited).describe(
        stream, options
    )


def describe_binary(stream: Stream, options: Options) -> TableFile | None:
    """``None`` if the file is text."""
    path, start = stream.path, stream.read(0, 8)
    if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise InputError(
            f"{path}: is a workbook or an archive (.xlsx, .npz, .zip); save the table as CSV or .npy"
        )
    by_content = [describe for magic, _, describe in _FORMATS if start.startswith(magic)]
    by_name = [describe for _, endings, describe in _FORMATS if ending(path) in endings]
    describe = next(iter(by_content + by_name), None)
    if options.dataset is not None and describe is not arrays.describe_hdf5:
        raise InputError(f"{path}: is not an HDF5 file, so it has no data set {options.dataset!r}")
    if options.skip_footer and describe is not None:
        raise InputError(f"{path}: is not text, so it has no footer to skip")
    return None if describe is None else describe(stream, options)


def _check_rows(name: str, kept: int, dropped: int) -> None:
    if not kept:
        cause = f"each of the {dropped} rows has a missing value" if dropped else "the table has no rows"
        raise InputError(f"{name}: {cause}")
