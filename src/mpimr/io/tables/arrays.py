"""Tables stored as arrays: ``.npy`` and HDF5, plain or with named fields."""

import io
import math
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.io.hdf5 import open_hdf5
from mpimr.io.lines import Span
from mpimr.io.streams import Stream, reading
from mpimr.io.tables.base import TEXT, Cells, Column, Options, TableFile, as_labels, check_width
from mpimr.io.tables.selection import listing


@dataclass(frozen=True)
class _Numbered(Sequence[Column]):
    """The columns of a plain array. Unlike a list of thousands, this is quick to send with each piece."""

    positions: range
    float32: bool
    integer: bool

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Column]:
        return map(
            Column._make,
            zip(map(str, self.positions), *map(repeat, (None, self.float32, self.integer)), strict=False),
        )

    def __getitem__(self, position: Any) -> Any:
        return Column(str(self.positions[position]), None, self.float32, self.integer)


@dataclass(frozen=True)
class _Npy(TableFile):
    offset: int
    dtype: np.dtype[Any]
    width: int
    fortran: bool

    @property
    def is_one_array(self) -> bool:
        return self.dtype.names is None

    def read(self, span: Span, numbers: Sequence[int], text: int | None) -> Cells:
        if self.fortran:
            starts = range(0, self.width * self.stop, self.stop)
            rows = np.column_stack([self._items(start + span.start, start + span.stop) for start in starts])
        else:
            rows = self._items(span.start * self.width, span.stop * self.width).reshape(-1, self.width)
        return _cells(self, rows, numbers, text)

    def _items(self, start: int, stop: int) -> NDArray[Any]:
        size = self.dtype.itemsize
        data = self.stream.read_array(self.offset + start * size, self.offset + stop * size)
        if len(data) != (stop - start) * size:
            raise InputError(f"{self.path}: the file is cut off")
        return data.view(self.dtype)


def describe_npy(stream: Stream, options: Options) -> TableFile:
    head = io.BytesIO(stream.read(0, 1 << 16))
    with reading(stream.path, ValueError, SyntaxError, TypeError, tokenize.TokenError):
        major, _ = np.lib.format.read_magic(head)
        read_header = (
            np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
        )
        shape, fortran, dtype = read_header(head)
    if dtype.hasobject:
        raise InputError(f"{stream.path}: holds pickled objects, not numbers")
    columns = array_columns(stream.path, shape, dtype)
    if stream.seekable and stream.size() < head.tell() + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{stream.path}: the file is cut off")
    start = min(options.skip_rows, shape[0])
    return _Npy(stream, columns, start, shape[0], head.tell(), dtype, math.prod(shape[1:]), fortran)


@dataclass(frozen=True)
class _Hdf5(TableFile):
    dataset: str
    records: bool

    @property
    def is_one_array(self) -> bool:
        return not self.records

    def read(self, span: Span, numbers: Sequence[int], text: int | None) -> Cells:
        with open_hdf5(self.stream) as file:
            rows = file[self.dataset][span.start : span.stop]
        return _cells(self, rows[:, None] if rows.ndim == 1 else rows, numbers, text)


def describe_hdf5(stream: Stream, options: Options) -> TableFile:
    import h5py

    with open_hdf5(stream) as file:
        found: dict[str, Any] = {}
        file.visititems(
            lambda name, item: found.update({name: item}) if isinstance(item, h5py.Dataset) else None
        )
        name = options.dataset
        if name is None:
            usable = [
                key for key, item in found.items() if item.ndim in (1, 2) and item.dtype.kind in "biufV"
            ]
            usable = [key for key in usable if found[key].ndim == 2 or found[key].dtype.names] or usable
            if len(usable) != 1:
                what = (
                    f"several tables, {listing(usable)}; choose one with --dataset" if usable else "no table"
                )
                raise InputError(f"{stream.path}: holds {what}")
            name = usable[0]
        item = file.get(name)
        if not isinstance(item, h5py.Dataset):
            raise InputError(f"{stream.path}: there is no data set {name!r}, only {listing(list(found), 30)}")
        columns = array_columns(f"{stream.path}, data set {name!r}", item.shape or (), item.dtype)
        names = file.attrs.get("columns", ()) if "format_version" in file.attrs and item.ndim == 2 else ()
        if np.shape(names) == (len(columns),):  # one of mpimr's own results
            columns = [column._replace(name=str(own)) for column, own in zip(columns, names, strict=True)]
        return _Hdf5(
            stream, columns, min(options.skip_rows, len(item)), len(item), name, bool(item.dtype.names)
        )


def array_columns(where: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Sequence[Column]:
    if len(shape) not in ((1,) if dtype.names else (1, 2)) or min(shape) < 0:
        raise InputError(f"{where}: a table has rows and columns, but this array has the shape {shape}")
    if dtype.names:
        return [
            Column(n, None if dtype[n].kind in "biuf" else TEXT, dtype[n].char == "f") for n in dtype.names
        ]
    if dtype.kind not in "biuf":
        raise InputError(f"{where}: holds {dtype} values, not real numbers")
    check_width(where, math.prod(shape[1:]))
    return _Numbered(range(math.prod(shape[1:])), dtype.char == "f", dtype.kind != "f")


def _cells(file: TableFile, rows: NDArray[Any], numbers: Sequence[int], text: int | None) -> Cells:
    """Pick columns from 2-D ``rows``, which has one column of records if it has named fields."""
    fields = rows.dtype.names
    if fields is None:
        everything = range(rows.shape[1])
        return Cells(rows if numbers == everything or numbers == list(everything) else rows[:, numbers])
    file.require_numbers(numbers)
    values = np.column_stack([rows[fields[position]][:, 0] for position in numbers])
    return Cells(values, None if text is None else as_labels(rows[fields[text]][:, 0].tolist()))
