"""``mpimr.io.binary``: rows of numbers with no header, as C programs write them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from mpimr._errors import InputError, whole_number
from mpimr.io.paths import COMPRESSED_ENDINGS, Paths, as_list, expand
from mpimr.io.reader import LIGHT_WORK_DIVISOR, Block, Plan, Reader, Scan, even_cuts, partitions_per_file
from mpimr.io.streams import Stream


def binary(paths: Paths, dtype: DTypeLike, width: int = 1) -> "Binary":
    """Files that are nothing but rows of ``width`` numbers of ``dtype``, for ``Driver.cache``.

    Partitions are 2-D arrays. ``paths`` is a file, a glob, a folder, a partition file, or a list of them.
    """
    if np.dtype(dtype).kind not in "biufc":
        raise InputError(f"dtype must be a type of numbers, not {np.dtype(dtype)}")
    return Binary(as_list(paths), np.dtype(dtype), whole_number("width", width, 1))


@dataclass(frozen=True)
class Binary(Reader):
    """What ``binary`` returns."""

    paths: list[str]
    dtype: np.dtype[Any]
    width: int

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, _ = expand(self.paths, ())
        files, row = scan(_measure, paths), self.width * self.dtype.itemsize
        for stream, size in files:
            if size % row:
                raise InputError(f"{stream.path}: its {size:,} bytes are no whole number of rows of {row}")
        if not (files := [file for file in files if file[1]]):
            raise InputError(f"{paths[0]}: the file is empty")
        counts = partitions_per_file(partitions, [size // LIGHT_WORK_DIVISOR for _, size in files])
        pieces = [
            _Piece(stream, first * row, (last - first) * row, self.dtype, self.width)
            for (stream, size), count in zip(files, counts, strict=True)
            for first, last in even_cuts(size // row, count)
        ]
        return Plan(pieces, sequential=not all(stream.seekable for stream, _ in files))


@dataclass(frozen=True)
class _Piece:
    stream: Stream
    start: int
    size: int
    dtype: np.dtype[Any]
    width: int

    @property
    def source(self) -> str:
        return self.stream.path

    def read(self) -> Block:
        stored = self.stream.read_array(self.start, self.start + self.size)
        return Block(stored.view(self.dtype).reshape(-1, self.width))


def _measure(path: str) -> tuple[Stream, int]:
    """Any bytes may come first, so only its name shows that a file is compressed."""
    stream = Stream.of(path)
    if not path.lower().endswith(COMPRESSED_ENDINGS):
        stream = replace(stream, compression=None)
    return stream, stream.size()
