"""Result files: written aside in bounded blocks, then renamed, so that they appear whole or not at all."""

import csv
import io
import math
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError

FORMAT_VERSION = 1

_HDF5_ENDINGS = (".h5", ".hdf5")
_ENDINGS = (*_HDF5_ENDINGS, ".csv", ".npy")
_CSV_CELLS = 1 << 18  # formatted at a time

PathLike = str | os.PathLike[str]


@runtime_checkable
class Blocks(Protocol):
    """An array that need not be in memory, such as an ``ArrayHandle``."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def blocks(self) -> Iterator[NDArray[Any]]: ...


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), endings: Sequence[str] = _ENDINGS) -> None:
    """Raise ``InputError`` now if a result could not be written to ``path``, or would replace an input."""
    target = Path(path)
    folder = target.resolve().parent
    if target.suffix.lower() not in endings:
        raise InputError(f"{path}: the name must end in one of {', '.join(endings)}")
    if not folder.is_dir():
        raise InputError(f"{path}: there is no folder {target.parent}")
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: exists, and is not a regular file")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{path}: no permission to write in {folder}")
    if target.exists() and any(os.path.exists(source) and target.samefile(source) for source in set(inputs)):
        raise InputError(f"{path}: is an input of this run, and will not be overwritten")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a temporary path with the same ending, which becomes ``path`` if the block succeeds."""
    target = Path(path).resolve()
    aside = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}.part{Path(path).suffix}")
    try:
        yield aside
        with open(aside, "rb") as file:
            os.fsync(file.fileno())
        aside.replace(target)
    finally:
        aside.unlink(missing_ok=True)


def write_result(
    path: PathLike,
    arrays: Mapping[str, NDArray[Any] | Blocks],
    attributes: Mapping[str, Any] | None = None,
    columns: Sequence[str] | None = None,
) -> None:
    """Write named arrays or array handles to ``path``, whose ending chooses the format.

    ``.h5`` gets a data set for each array, and ``attributes`` on its root. ``.csv`` and ``.npy`` hold
    one array, or several 1-D ones as named columns. ``columns`` replaces a CSV file's header.
    """
    check_output(path)
    kind = Path(path).suffix.lower()
    sources = {name: array if isinstance(array, Blocks) else _Whole(array) for name, array in arrays.items()}
    if kind not in _HDF5_ENDINGS and len(sources) != 1:
        if len({source.shape for source in sources.values()}) != 1 or any(
            len(s.shape) > 1 for s in sources.values()
        ):
            raise InputError(f"{path}: a {kind} file holds one array, or columns of one length; use .h5")
        sources = {"the table": _Records(sources)}
    for name, source in sources.items():
        fields = [source.dtype[field] for field in source.dtype.names or ()]
        if any(dtype.kind not in ("biuf" if fields else "biufcSU") for dtype in fields or [source.dtype]):
            raise InputError(
                f"{path}: {name} holds {source.dtype} values; only numbers and text can be written"
            )
    with replacing(path) as aside:
        if kind in _HDF5_ENDINGS:
            _write_hdf5(aside, sources, attributes or {})
        else:
            ((name, source),) = sources.items()
            with open(aside, "wb") as file:
                _write_npy(file, source) if kind == ".npy" else _write_csv(
                    file, source, columns or _header(name, source)
                )


class _Whole:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.atleast_1d(array)
        self.shape, self.dtype = self._array.shape, self._array.dtype

    def blocks(self) -> Iterator[NDArray[Any]]:
        yield self._array


class _Records:
    """Columns of one length, as one array with named fields."""

    def __init__(self, columns: Mapping[str, Blocks]) -> None:
        self._columns = columns
        self.shape = next(iter(columns.values())).shape
        self.dtype = np.dtype([(name, column.dtype) for name, column in columns.items()])

    def blocks(self) -> Iterator[NDArray[Any]]:
        streams = {name: column.blocks() for name, column in self._columns.items()}
        ready = {name: np.empty(0) for name in streams}
        left = self.shape[0]
        while left:
            ready = {name: block if len(block) else next(streams[name]) for name, block in ready.items()}
            rows = np.empty(min(map(len, ready.values())), self.dtype)
            for name, block in ready.items():
                rows[name], ready[name] = block[: len(rows)], block[len(rows) :]
            left -= len(rows)
            yield rows


def _write_hdf5(path: Path, sources: Mapping[str, Blocks], attributes: Mapping[str, Any]) -> None:
    import h5py

    # Nobody else knows this file's name yet, and many cluster file systems have no locks.
    # Tracking the order also lifts the limit of 64 KiB on an attribute.
    with h5py.File(path, "w", locking=False, track_order=True) as file:
        file.attrs.update({**attributes, "format_version": FORMAT_VERSION})
        for name, source in sources.items():
            text = source.dtype.kind == "U"
            stored = file.create_dataset(name, source.shape, h5py.string_dtype() if text else source.dtype)
            row = 0
            for block in source.blocks():
                stored[row : row + len(block)] = block.astype(object) if text else block
                row += len(block)


def _write_npy(file: io.BufferedWriter, source: Blocks) -> None:
    header = {
        "descr": np.lib.format.dtype_to_descr(source.dtype),
        "fortran_order": False,
        "shape": source.shape,
    }
    np.lib.format.write_array_header_1_0(file, header)
    for block in source.blocks():
        file.write(np.ascontiguousarray(block).data)


def _header(name: str, source: Blocks) -> Sequence[str]:
    if source.dtype.names:
        return source.dtype.names
    return [name] if len(source.shape) == 1 else [f"{name}_{i}" for i in range(math.prod(source.shape[1:]))]


def _write_csv(file: io.BufferedWriter, source: Blocks, header: Sequence[str]) -> None:
    import pyarrow
    import pyarrow.csv

    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(map(_as_name, header))
    file.write(line.getvalue().encode())
    step = max(_CSV_CELLS // max(len(header), 1), 1)
    for block in source.blocks():
        for start in range(0, len(block), step):
            rows = block[start : start + step]
            columns = [rows[field] for field in rows.dtype.names or ()] or list(rows.reshape(len(rows), -1).T)
            if len(columns) != len(header):
                raise InputError(f"{len(header)} column names were given for {len(columns)} columns")
            table = pyarrow.table([_csv_column(column) for column in columns], names=list(header))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _csv_column(column: NDArray[Any]) -> Any:
    kind = column.dtype.kind
    if kind in "SU":
        return [_inert(cell.decode(errors="replace") if kind == "S" else cell) for cell in column.tolist()]
    if kind == "c":
        return list(map(str, column.tolist()))
    if kind == "f" and column.itemsize not in (4, 8):
        return column.astype(np.float64)
    return column.astype(np.uint8 if kind == "b" else column.dtype.newbyteorder("="))


def _as_name(text: str) -> str:
    """A header of bare numbers would be read back as a row."""
    return f"column_{text}" if text.isdecimal() else _inert(text)


def _inert(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.startswith(("=", "+", "-", "@", "\t", "\r")) else text
