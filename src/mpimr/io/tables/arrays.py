"""Tables stored as arrays: ``.npy`` and HDF5, plain or with named fields."""

import io
import math
import tokenize
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from mpimr._errors import InputError, argument
from mpimr.io.hdf5 import open_hdf5
from mpimr.io.paths import listing
from mpimr.io.streams import Stream, reading
from mpimr.io.tables.base import TEXT, Cells, Column, Span, TableFile, TableOptions, as_labels, check_width


@dataclass(frozen=True)
class _NumberedColumns(Sequence[Column]):
    """The columns of a plain array. Unlike a list of thousands, this is quick to send with each piece."""

    positions: range
    float32: bool
    integer: bool

    def __len__(self) -> int:
        return len(self.positions)

    def __iter__(self) -> Iterator[Column]:
        return (Column(str(position), None, self.float32, self.integer) for position in self.positions)

    def __getitem__(self, position: Any) -> Any:
        return Column(str(self.positions[position]), None, self.float32, self.integer)


@dataclass(frozen=True)
class _NpyFile(TableFile):
    """An array in a ``.npy`` file."""

    offset: int  # of the first item, in bytes
    dtype: np.dtype[Any]
    width: int  # the items in a row, which is 1 if they are records
    fortran: bool  # whether it is stored by columns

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


def describe_npy(stream: Stream, options: TableOptions) -> TableFile:
    head = io.BytesIO(stream.read(0, 1 << 16))
    with reading(stream.path, ValueError, SyntaxError, TypeError, tokenize.TokenError):
        major, _ = npy.read_magic(head)
        read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
        shape, fortran, dtype = read_header(head)
    if dtype.hasobject:
        raise InputError(f"{stream.path}: holds pickled objects, not numbers")
    columns = array_columns(stream.path, shape, dtype)
    if stream.seekable and stream.size() < head.tell() + math.prod(shape) * dtype.itemsize:
        raise InputError(f"{stream.path}: the file is cut off")
    start = min(options.skip_rows, shape[0])
    return _NpyFile(stream, columns, start, shape[0], head.tell(), dtype, math.prod(shape[1:]), fortran)


@dataclass(frozen=True)
class _Hdf5File(TableFile):
    """One data set of an HDF5 file."""

    dataset: str
    has_fields: bool

    @property
    def is_one_array(self) -> bool:
        return not self.has_fields

    def read(self, span: Span, numbers: Sequence[int], text: int | None) -> Cells:
        with open_hdf5(self.stream) as file:
            rows = file[self.dataset][span.start : span.stop]
        return _cells(self, rows[:, None] if rows.ndim == 1 else rows, numbers, text)


def describe_hdf5(stream: Stream, options: TableOptions) -> TableFile:
    import h5py

    with open_hdf5(stream) as file:
        items: dict[str, Any] = {}
        file.visititems(items.__setitem__)
        datasets = {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}
        name = _only_table(stream.path, datasets) if options.dataset is None else options.dataset
        if not isinstance(stored := file.get(name), h5py.Dataset):
            raise InputError(f"{stream.path}: there is no data set {name!r}, only {listing([*datasets], 30)}")
        columns = array_columns(f"{stream.path}, data set {name!r}", stored.shape or (), stored.dtype)
        is_mpimr_result = "format_version" in file.attrs and stored.ndim == 2
        if is_mpimr_result and np.shape(names := file.attrs.get("columns", ())) == (len(columns),):
            columns = [column._replace(name=str(title)) for column, title in zip(columns, names, strict=True)]
        start = min(options.skip_rows, len(stored))
        return _Hdf5File(stream, columns, start, len(stored), name, bool(stored.dtype.names))


def _only_table(path: str, datasets: dict[str, Any]) -> str:
    """Return the name of the one data set that is a table. A vector counts only if nothing else is one."""
    usable = [name for name, item in datasets.items() if item.ndim in (1, 2) and item.dtype.kind in "biufV"]
    tables = [name for name in usable if datasets[name].ndim == 2 or datasets[name].dtype.names] or usable
    if not tables:
        raise InputError(f"{path}: holds no table")
    if len(tables) > 1:
        raise InputError(
            f"{path}: holds several tables, {listing(tables)}; choose one with {argument('dataset')}"
        )
    return tables[0]


def array_columns(where: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Sequence[Column]:
    """Return the columns of a stored array, or raise ``InputError`` if it is not a table."""
    dimensions = (1,) if dtype.names else (1, 2)
    if len(shape) not in dimensions or min(shape) < 0:
        raise InputError(f"{where}: a table has rows and columns, but this array has the shape {shape}")
    if dtype.names:
        return [
            Column(name, None if dtype[name].kind in "biuf" else TEXT, float32=dtype[name].char == "f")
            for name in dtype.names
        ]
    if dtype.kind not in "biuf":
        raise InputError(f"{where}: holds {dtype} values, not real numbers")
    check_width(where, width := math.prod(shape[1:]))
    return _NumberedColumns(range(width), float32=dtype.char == "f", integer=dtype.kind != "f")


def _cells(file: TableFile, rows: NDArray[Any], numbers: Sequence[int], text: int | None) -> Cells:
    """Pick columns from 2-D ``rows``, which has one column of records if it has named fields."""
    fields = rows.dtype.names
    if fields is None:
        every_column = range(rows.shape[1])
        return Cells(rows if numbers in (every_column, list(every_column)) else rows[:, numbers])
    file.require_numbers(numbers)
    values = np.column_stack([rows[fields[position]][:, 0] for position in numbers])
    return Cells(values, None if text is None else as_labels(rows[fields[text]][:, 0].tolist()))
