"""HDF5 results whose large arrays the workers write themselves, in parallel.

Each such array is one contiguous range of the file, so writing its rows needs neither HDF5 nor locks.
"""

import errno
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from mpimr._errors import DiskError, InputError
from mpimr.io import hdf5
from mpimr.io.nodes import this_host
from mpimr.io.results import InMemoryArray, PathLike, check_output, hdf5_result, replacing


@dataclass(frozen=True)
class Reserved:
    """The space for one array in a result file. ``reserving`` makes it, and it can be sent to a task.

    Attributes
    ----------
    path : str
        The temporary name that the file has until it is complete.
    offset : int
        Where the array starts in the file, in bytes.
    shape : tuple of int
        The shape of the array.
    dtype : numpy.dtype
        The type of its values.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.io.reserving("out.h5", {"x": ((1, 2), "float32")}) as reserved:
    ...     reserved["x"].write(0, [[1, 2]])
    >>> reserved["x"].shape, reserved["x"].dtype
    ((1, 2), dtype('float32'))
    """

    path: str
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def reachable(self) -> bool:
        """Tell whether this process can write the file, as a worker can only on a shared file system.

        Returns
        -------
        bool
            Whether ``write`` can be called here.

        Examples
        --------
        >>> import mpimr
        >>> with mpimr.start(workers=0, quiet=True) as mr:
        ...     with mpimr.io.reserving("out.h5", {"x": ((1,), int)}) as reserved:
        ...         print(all(mr.on_workers(reserved["x"].reachable)))
        ...         reserved["x"].write(0, [7])
        True
        """
        return os.access(self.path, os.W_OK)

    def write(self, first_row: int, rows: ArrayLike) -> None:
        """Write consecutive rows of the array, and wait until they are on the disk.

        Tasks on any hosts may write different rows at the same time. Each call waits for the disk, so
        write many rows in one call.

        Parameters
        ----------
        first_row : int
            The position of the first of these rows in the array.
        rows : array_like
            Whole rows, which are converted to the array's ``dtype``.

        Raises
        ------
        ValueError
            If the rows do not fit in the array.
        OSError
            If the file cannot be written, as when the disk is full.

        Examples
        --------
        >>> import mpimr
        >>> with mpimr.io.reserving("out.h5", {"x": ((3, 2), float)}) as reserved:
        ...     reserved["x"].write(1, [[3, 4], [5, 6]])
        ...     reserved["x"].write(0, [[1, 2]])
        >>> mpimr.io.table("out.h5").read().tolist()
        [[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]
        """
        block = np.ascontiguousarray(rows, self.dtype)
        if block.shape[1:] != self.shape[1:] or not 0 <= first_row <= self.shape[0] - len(block):
            raise ValueError(f"rows of shape {block.shape} from row {first_row} do not fit in {self.shape}")
        start = self.offset + first_row * block[:1].nbytes
        try:
            # Linux's NFS client widens a buffered write to whole pages, from its own stale copy of them,
            # and so erases what another host wrote next to it. With O_DSYNC it sends these bytes only.
            descriptor = os.open(self.path, os.O_WRONLY | os.O_DSYNC)
            try:
                hdf5.write_at(descriptor, block.ravel().view(np.uint8).data, start)
            finally:
                os.close(descriptor)
        except OSError as error:
            raise DiskError(error.errno, f"on {this_host()}: {self.path}: {error.strerror}") from None


@contextmanager
def reserving(
    path: PathLike,
    shapes: Mapping[str, tuple[tuple[int, ...], DTypeLike]],
    arrays: Mapping[str, NDArray[Any]] | None = None,
    attributes: Mapping[str, Any] | None = None,
) -> Iterator[dict[str, Reserved]]:
    """Begin an HDF5 result with space for arrays that the workers write themselves.

    Use it in a ``with`` statement, whose block must have every row of those arrays written. The file
    appears under its name only if the block succeeds.

    Parameters
    ----------
    path : str or path-like
        The result file, ending in ``.h5`` or ``.hdf5``.
    shapes : mapping of str to (tuple of int, dtype)
        The name, shape and type of each array to reserve. Each holds integers or floats.
    arrays : mapping of str to ndarray, optional
        Further arrays, which are written at once.
    attributes : mapping, optional
        Attributes for the root of the file.

    Yields
    ------
    dict of str to Reserved
        The space for each array in ``shapes``.

    Raises
    ------
    InputError
        If ``path`` cannot be a result, or an array is empty or not of numbers.
    OSError
        At the start, if the disk has too little free space.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     with mpimr.io.reserving("squares.h5", {"squares": ((3, 1), int)}) as reserved:
    ...         space = reserved["squares"]
    ...         _ = mr.cache([0, 1, 2]).map(lambda row: space.write(row, [[row**2]]))
    >>> mpimr.io.table("squares.h5").read().tolist()
    [[0.0], [1.0], [4.0]]
    """
    check_output(path, endings=hdf5.ENDINGS)
    for name, (shape, dtype) in shapes.items():
        if np.dtype(dtype).kind not in "iuf" or not math.prod(shape):
            raise InputError(f"{path}: {name} must be an array of numbers that is not empty")
    needed = sum(math.prod(shape) * np.dtype(dtype).itemsize for shape, dtype in shapes.values())
    sources = {name: InMemoryArray(array) for name, array in (arrays or {}).items()}
    with replacing(path) as temporary:
        with hdf5_result(temporary, sources, attributes or {}) as file:
            disk = os.statvfs(temporary)
            if disk.f_blocks and needed > (free := disk.f_bavail * disk.f_frsize):
                sizes = f"needs {needed / 1e6:,.0f} MB, but the disk has {free / 1e6:,.0f} MB free"
                raise OSError(errno.ENOSPC, f"{path}: {sizes}")
            reserved = {
                name: Reserved(str(temporary), _allocate(file, name, shape, dtype), shape, np.dtype(dtype))
                for name, (shape, dtype) in shapes.items()
            }
        yield reserved


def _allocate(file: Any, name: str, shape: tuple[int, ...], dtype: DTypeLike) -> int:
    """Make a data set whose place in the file is fixed at once, but not filled. Return its offset."""
    from h5py import h5d, h5p, h5s, h5t

    properties = h5p.create(h5p.DATASET_CREATE)
    properties.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    properties.set_fill_time(h5d.FILL_TIME_NEVER)
    stored_type, space = h5t.py_create(np.dtype(dtype)), h5s.create_simple(shape)
    return int(h5d.create(file.id, name.encode(), stored_type, space, properties).get_offset())
