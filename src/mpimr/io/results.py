"""Result files in HDF5, CSV and ``.npy``.

Each is written in blocks of bounded size under a temporary name, and then renamed, so it appears whole
or not at all.
"""

import csv
import errno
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
from mpimr.io import hdf5

FORMAT_VERSION = 1

_ENDINGS = (*hdf5.ENDINGS, ".csv", ".npy")
_CSV_BLOCK_CELLS = 1 << 18
_BLOCK_BYTES = 8 << 20
_DISK_FULL = {os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)}

PathLike = str | os.PathLike[str]


@runtime_checkable
class BlockedArray(Protocol):
    """An array that gives its rows a block at a time, and need not be in memory: an ``ArrayHandle``."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def blocks(self) -> Iterator[NDArray[Any]]: ...


class InMemoryArray:
    """A NumPy array as a ``BlockedArray``."""

    def __init__(self, array: NDArray[Any]) -> None:
        self._array = np.atleast_1d(array)
        self.shape, self.dtype = self._array.shape, self._array.dtype

    def blocks(self) -> Iterator[NDArray[Any]]:
        rows = _BLOCK_BYTES // max(self._array[:1].nbytes, 1) + 1
        return (self._array[start : start + rows] for start in range(0, len(self._array), rows))


def check_output(path: PathLike, inputs: Iterable[PathLike] = (), endings: Sequence[str] = _ENDINGS) -> None:
    """Check, before a long run, that its result could be written. Nothing is written.

    Parameters
    ----------
    path : str or path-like
        The result file.
    inputs : iterable of str or path-like, optional
        The run's input files, which the result must not replace.
    endings : sequence of str, optional
        The endings that the name may have, in lower case. By default, those of ``write_result``.

    Raises
    ------
    InputError
        If the ending is wrong, the folder is missing or read-only, or ``path`` is an input or a folder.

    Examples
    --------
    >>> import mpimr
    >>> mpimr.io.check_output("centers.csv", inputs=["data/blobs.csv"])
    >>> mpimr.io.check_output("data/blobs.csv", inputs=["data/blobs.csv"])
    Traceback (most recent call last):
    mpimr.InputError: data/blobs.csv: is an input of this run, and will not be overwritten
    """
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
    """Write any file so that it appears whole or not at all.

    Use it in a ``with`` statement. If the block succeeds, the temporary file is flushed to the disk and
    renamed to ``path``. If it fails, the temporary file is removed, and an older ``path`` is untouched.

    Parameters
    ----------
    path : str or path-like
        The file to make or replace.

    Yields
    ------
    pathlib.Path
        The temporary file to write: a hidden name in the same folder, with the same ending.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.io.replacing("notes.txt") as temporary:
    ...     _ = temporary.write_text("done")
    >>> mpimr.io.read_text("notes.txt")
    'done'
    """
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.stem[:100]}.{secrets.token_hex(4)}.part{Path(path).suffix}")
    try:
        yield temporary
        with open(temporary, "rb") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.strerror in _DISK_FULL and error.filename is None:
            error.filename = os.fspath(path)  # the system's error from a failed write names no file
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_result(
    path: PathLike,
    arrays: Mapping[str, NDArray[Any] | BlockedArray],
    attributes: Mapping[str, Any] | None = None,
    columns: Sequence[str] | None = None,
) -> None:
    """Write named arrays to a file, which appears whole or not at all.

    Parameters
    ----------
    path : str or path-like
        The file, whose ending chooses the format. ``.h5`` or ``.hdf5`` gets a data set for each array.
        ``.csv`` and ``.npy`` hold one array, or several of one length as named columns.
    arrays : mapping of str to ndarray or ArrayHandle
        Arrays of numbers or text. Those on the workers are fetched a block at a time.
    attributes : mapping, optional
        Attributes for the root of an HDF5 file. The other formats have no place for them.
    columns : sequence of str, optional
        The header of a CSV file. By default it is made from the names of the arrays.

    Raises
    ------
    InputError
        If ``path`` cannot be a result (see ``check_output``), or its format cannot hold these arrays.
    OSError
        If the file cannot be written, as when the disk is full.

    Examples
    --------
    >>> import mpimr, numpy as np
    >>> mpimr.io.write_result("sizes.csv", {"cluster": np.arange(2), "size": np.array([40, 2])})
    >>> mpimr.io.read_text("sizes.csv").split()
    ['cluster,size', '0,40', '1,2']
    """
    check_output(path)
    ending = Path(path).suffix.lower()
    sources = {
        name: array if isinstance(array, BlockedArray) else InMemoryArray(array)
        for name, array in arrays.items()
    }
    if ending not in hdf5.ENDINGS and len({source.shape[0] for source in sources.values()}) != 1:
        raise InputError(f"{path}: a {ending} file holds one array, or columns of one length; use .h5")
    for name, source in sources.items():
        if not _is_writable(source.dtype):
            raise InputError(
                f"{path}: {name} holds {source.dtype} values; only numbers and text can be written"
            )
    with replacing(path) as temporary:
        if ending == ".npy":
            _write_npy(temporary, sources)
        elif ending == ".csv":
            _write_csv(temporary, sources, columns or _csv_header(sources))
        else:
            with hdf5_result(temporary, sources, attributes or {}):
                pass


def _is_writable(dtype: np.dtype[Any]) -> bool:
    if dtype.names:
        return all(dtype[field].kind in "biuf" for field in dtype.names)
    return dtype.kind in "biufcSUT"


@contextmanager
def hdf5_result(
    path: Path, sources: Mapping[str, BlockedArray], attributes: Mapping[str, Any]
) -> Iterator[Any]:
    """Write an HDF5 result, and yield the open ``h5py.File``, to which more can be added."""
    import h5py

    # Tracking the order also lifts the limit of 64 KiB on an attribute.
    with hdf5.create_hdf5(path, track_order=True) as (file, check_disk):
        file.attrs.update({**attributes, "format_version": FORMAT_VERSION})
        for name, source in sources.items():
            is_text = source.dtype.kind in "UT"
            stored = file.create_dataset(name, source.shape, h5py.string_dtype() if is_text else source.dtype)
            row = 0
            for block in source.blocks():
                stored[row : row + len(block)] = block.astype(object) if is_text else block
                row += len(block)
                check_disk()
        yield file


def _aligned_blocks(sources: Mapping[str, BlockedArray], max_rows: int) -> Iterator[list[NDArray[Any]]]:
    """Yield the same rows of each array, however differently their own blocks are cut."""
    streams = [source.blocks() for source in sources.values()]
    ready = [np.empty(0)] * len(streams)
    rows_left = next(iter(sources.values())).shape[0]
    while rows_left:
        ready = [block if len(block) else next(stream) for block, stream in zip(ready, streams, strict=True)]
        rows = min(max_rows, *map(len, ready))
        yield [block[:rows] for block in ready]
        ready, rows_left = [block[rows:] for block in ready], rows_left - rows


def _write_npy(path: Path, sources: Mapping[str, BlockedArray]) -> None:
    """Write one array as it is, and several as the fields of one structured array."""
    first, several = next(iter(sources.values())), len(sources) > 1
    if several:
        dtype = np.dtype([(name, _fixed_width(source), source.shape[1:]) for name, source in sources.items()])
        shape = first.shape[:1]
    else:
        dtype, shape = _fixed_width(first), first.shape
    header = {"descr": np.lib.format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    row_bytes = max(dtype.itemsize * math.prod(shape[1:]), 1)
    with open(path, "wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for blocks in _aligned_blocks(sources, _BLOCK_BYTES // row_bytes + 1):
            rows = np.empty((len(blocks[0]), *shape[1:]), dtype)
            for name, block in zip(sources, blocks, strict=True):
                rows[name if several else ...] = block
            file.write(rows.data)


def _fixed_width(source: BlockedArray) -> np.dtype[Any]:
    """Return a dtype that ``.npy`` can store: text of variable width gets that of its longest string."""
    if source.dtype.kind != "T":
        return source.dtype
    longest = max((int(np.strings.str_len(block).max(initial=1)) for block in source.blocks()), default=1)
    return np.dtype(f"U{longest}")


def _csv_header(sources: Mapping[str, BlockedArray]) -> list[str]:
    header: list[str] = []
    for name, source in sources.items():
        if source.dtype.names:
            header += source.dtype.names
        elif len(source.shape) == 1:
            header.append(name)
        else:
            header += (f"{name}_{column}" for column in range(math.prod(source.shape[1:])))
    return header


def _write_csv(path: Path, sources: Mapping[str, BlockedArray], header: Sequence[str]) -> None:
    import pyarrow
    import pyarrow.csv

    # A header of bare numbers would be read back as a row.
    names = [f"column_{name}" if name.isdecimal() else _escape_formula(name) for name in header]
    csv.writer(first_line := io.StringIO(), lineterminator="\n").writerow(names)
    with open(path, "wb") as file:
        file.write(first_line.getvalue().encode())
        for blocks in _aligned_blocks(sources, max(_CSV_BLOCK_CELLS // max(len(header), 1), 1)):
            columns = [_for_arrow(column) for rows in blocks for column in _columns_of(rows)]
            if len(columns) != len(header):
                raise InputError(f"{len(header)} column names were given for {len(columns)} columns")
            table = pyarrow.table(columns, names=list(header))
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=False))


def _columns_of(rows: NDArray[Any]) -> Iterable[NDArray[Any]]:
    return [rows[field] for field in rows.dtype.names] if rows.dtype.names else rows.reshape(len(rows), -1).T


def _for_arrow(column: NDArray[Any]) -> Any:
    """Return a column in a type that Arrow writes to CSV as a spreadsheet should see it."""
    kind = column.dtype.kind
    if kind in "SUT":
        cells = (cell.decode(errors="replace") if kind == "S" else cell for cell in column.tolist())
        return list(map(_escape_formula, cells))
    if kind == "c":
        return list(map(str, column.tolist()))
    if kind == "f" and column.itemsize not in (4, 8):
        return column.astype(np.float64)
    return column.astype(np.uint8 if kind == "b" else column.dtype.newbyteorder("="))


def _escape_formula(text: str) -> str:
    """Keep a spreadsheet from running text as a formula."""
    return f"'{text}" if text.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) else text
