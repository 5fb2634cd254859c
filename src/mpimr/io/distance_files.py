"""``mpimr.io.distances``: a square matrix with a name for each row, in which cells may be missing."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr._resources import require_here
from mpimr.io.hdf5 import open_hdf5
from mpimr.io.lines import Span
from mpimr.io.paths import Paths, expand
from mpimr.io.reader import Block, Plan, Reader, Scan, default_partitions
from mpimr.io.streams import Stream
from mpimr.io.tables import dialect
from mpimr.io.tables.base import TableFile
from mpimr.io.tables.market import is_market
from mpimr.io.tables.piece import TablePiece
from mpimr.io.tables.plan import ENDINGS, Table, table
from mpimr.io.tables.records import is_word, looks_numeric, number
from mpimr.io.text_files import TextFile, describe_text, encodings_for_data

_PHYLIP_START = re.compile(r"\s*[0-9]{1,18}\s*")
_NAME_WIDTH = 10  # in strict PHYLIP


def distances(paths: Paths, **options: Any) -> "Distances":
    """A matrix of distances, for ``Driver.cache``. Partitions are blocks of its rows, with NaN for no value.

    It is PHYLIP, square or lower triangle; a result of ``swg``; or any table, with or without labels, for
    which ``options`` are those of ``table``. The data set's ``columns`` are the names of the items.
    """
    if refused := {"target", "drop_missing"} & set(options):
        raise TypeError(f"distances takes no argument {refused.pop()!r}")
    return Distances(table(paths, **options))


@dataclass(frozen=True)
class Distances(Reader):
    """What ``distances`` returns."""

    repeatable = False

    table: Table

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, _ = expand(self.table.paths, ENDINGS)
        options, rows = self.table.options, self.table
        ((found, names),) = scan(partial(_identify, options.encoding, options.dataset), paths[:1])
        if isinstance(found, _Phylip):
            if len(paths) > 1:
                raise InputError(f"{paths[0]}: a PHYLIP matrix is one file, but {len(paths)} were given")
            return Plan([found], (len(names),), names)
        if isinstance(found, int) and options.header is None and rows.columns is None:
            labelled = dataclasses.replace(options, header=True)
            rows = dataclasses.replace(rows, options=labelled, columns=list(range(1, found + 1)))
        if isinstance(found, str):
            rows = dataclasses.replace(rows, options=dataclasses.replace(options, dataset=found))
        # Fewer than a table gets: whoever folds a matrix handles a tile for each pair of partitions.
        size = sum(scan(_size, paths))
        plan = rows.plan(partitions or default_partitions(size // 64 if size > 1 << 26 else size), scan)
        pieces = [_Rows.of(piece) for piece in plan.pieces if isinstance(piece, TablePiece)]
        if not names and plan.left_out:
            names = [name for part in scan(_Rows.labels, pieces) for name in part]
            if names != list(plan.columns) and sorted(names) == sorted(plan.columns):
                pieces = _in_order_of(names, plan.columns, pieces)
            if all(map(str.isdecimal, names)) and not all(map(str.isdecimal, plan.columns)):
                names = []
        if len(names) != len(plan.columns):
            names = plan.columns
        notes = [note for note in plan.notes if "left out the" not in note or len(plan.left_out) > 1]
        return dataclasses.replace(plan, pieces=pieces, columns=names, notes=notes)


@dataclass(frozen=True)
class _Rows:
    file: TableFile
    span: Span
    numbers: Sequence[int]
    dtype: np.dtype[Any]
    size: int

    @classmethod
    def of(cls, piece: TablePiece) -> "_Rows":
        """A matrix can have tens of thousands of columns, which must not be listed in every piece."""
        file, numbers = piece.file, piece.picks.numbers
        whole = file.is_one_array and len(numbers) == len(file.columns) and numbers == sorted(numbers)
        if whole:
            return cls(
                dataclasses.replace(file, columns=()),
                piece.span,
                range(len(numbers)),
                piece.dtype,
                piece.size,
            )
        return cls(file, piece.span, numbers, piece.dtype, piece.size)

    @property
    def source(self) -> str:
        return self.file.path

    def read(self) -> Block:
        values = self.file.read(self.span, self.numbers, None).values
        return Block(np.require(values, self.dtype, ("C", "A", "W")), len(values))

    def labels(self) -> list[str]:
        first = next(at for at, column in enumerate(self.file.columns) if column.unwanted)
        labels = self.file.read(self.span, self.numbers[:1], first).labels
        return [] if labels is None else labels.tolist()


@dataclass(frozen=True)
class _Phylip:
    """Rows run over several lines, and only counting tells where one ends, so one worker reads them all."""

    file: TextFile

    @property
    def source(self) -> str:
        return self.file.stream.path

    @property
    def size(self) -> int:
        return self.file.stop

    def read(self) -> Block:
        matrix = self.parse()[1]
        return Block(matrix, len(matrix))

    def parse(self) -> tuple[list[str], NDArray[np.float64]]:
        """Names end at a blank, or failing that, after ten characters."""
        readings, errors = [], []
        for strict in False, True:
            try:
                readings.append(self._parse(strict))
            except InputError as error:
                errors.append(error)
            if (
                readings and not np.nan_to_num(readings[-1][1].diagonal()).any()
            ):  # else "Strain 1" was two cells
                return readings[-1]
        if not readings:
            raise errors[0]
        return readings[0]

    def _parse(self, strict: bool) -> tuple[list[str], NDArray[np.float64]]:
        lines = _content(self.file)
        count = int(next(lines)[1])
        if count * (count - 1) <= self.file.stop:  # else it cannot have so many, which is found below
            what = f"{self.source}: a PHYLIP matrix of {count:,} items"
            require_here(16 * count**2, what, "save it as .npy or HDF5, which are read in parallel")
        names: list[str] = []
        rows, diagonal = [], None  # for a lower triangle, 1 if it has the diagonal and else 0
        for at, line in lines:
            if len(names) == count:
                raise InputError(
                    f"{self.source}, line {at}: is past the {count} rows that the file announces"
                )
            name, rest = (
                (line[:_NAME_WIDTH], line[_NAME_WIDTH:]) if strict else [*line.split(None, 1), ""][:2]
            )
            values = self._numbers(at, rest)
            if not names and len(values) < min(2, count):
                diagonal = len(values)
            wanted = count if diagonal is None else len(names) + diagonal
            while len(values) < wanted and (more := next(lines, None)):
                values += self._numbers(*more)
            if len(values) != wanted:
                raise InputError(
                    f"{self.source}, line {at}: {name.strip()!r} has {len(values)} values, not {wanted}"
                )
            names.append(name.strip())
            rows.append(np.array(values))
        if len(names) != count or not count:
            raise InputError(f"{self.source}: has {len(names)} rows, but announces {count}")
        matrix = np.full((count, count), np.nan)
        for target, row in zip(matrix, rows, strict=True):
            target[: len(row)] = row
        return names, matrix

    def _numbers(self, at: int, text: str) -> list[float]:
        cells = text.split()
        try:
            return list(map(float, cells))
        except ValueError:
            values = [number(cell, "," if "," in cell else ".") for cell in cells]
        if None in values:
            raise InputError(f"{self.source}, line {at}: {cells[values.index(None)]!r:.60} is not a number")
        return [value for value in values if value is not None]


def _in_order_of(names: Sequence[str], columns: Sequence[str], pieces: list[_Rows]) -> list[_Rows]:
    """Read the columns in the order of the rows."""
    places = {name: at for at, name in enumerate(columns)}
    if len(places) < len(columns):
        raise InputError(
            f"{pieces[0].source}: its rows and columns are in different orders, and names repeat"
        )
    return [dataclasses.replace(own, numbers=[own.numbers[places[name]] for name in names]) for own in pieces]


def _size(path: str) -> int:
    return Stream.of(path).stamp[0]


def _content(file: TextFile) -> Iterator[tuple[int, str]]:
    return ((at, line) for at, line in file.numbered_lines() if line.strip() and not line.startswith("#"))


def _identify(
    encoding: str | None, dataset: str | None, path: str
) -> tuple[_Phylip | str | int | None, Sequence[str]]:
    """A PHYLIP file, an HDF5 data set's name, or a table's number of labels; and the items' names."""
    stream = Stream.of(path)
    start = stream.read(0, 8)
    if start.startswith(b"\x89HDF"):
        with open_hdf5(stream) as file:
            names = file.get("names")
            texts = getattr(names, "ndim", 0) == 1 and names.dtype.kind in "OS"
            chosen = dataset or ("distances" if "distances" in file else None)
            return chosen, names.asstr(errors="replace")[:].tolist() if texts else ()
    if start.startswith((b"\x93NUMPY", b"PAR1", b"PK\3\4", b"\xd0\xcf\x11\xe0")) or is_market(stream):
        return None, ()
    text = describe_text(encodings_for_data(encoding), "strict", False, path)
    lines = _content(text)
    if _PHYLIP_START.fullmatch(next(lines, (0, ""))[1]) and next(lines, None):
        return _Phylip(text), _Phylip(text).parse()[0]
    return _count_labels([f"{line}\n" for _, line in islice(_content(text), 12)]), ()


def _count_labels(lines: list[str]) -> int | None:
    """Labels such as 7 or NA look like data, but they run along the top as they do down the side."""
    top, *rows = [row.cells for row in dialect.sample(lines, dialect.find_delimiter(lines, None), 12)] or [[]]
    if not rows or len(rows[0]) < 2 or looks_numeric(top[0]):
        return None
    if all(map(is_word, top[1:])) and not is_word(rows[0][1]):  # any table's reader can tell those
        return None
    unlabelled = not looks_numeric(rows[0][1]) and rows[0][1] == top[0]  # with nothing on its diagonal
    return len(top) - 1 if top[1 : len(rows) + 1] == [row[0] for row in rows] and not unlabelled else None
