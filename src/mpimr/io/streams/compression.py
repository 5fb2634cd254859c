"""Decompressing gzip, bzip2 and xz files, which may hold several compressed streams one after another.

Python's own ``bz2.open`` and ``lzma.open`` take a damaged later stream for the end of the file, and so
would lose data silently.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from mpimr._errors import InputError

_INPUT_BYTES, _OUTPUT_BYTES = 64 << 10, 1 << 20
_BZIP2_STARTS = b"1AY&SY", b"\x17rE8P\x90"  # after its header: a block, or the end of an empty stream


class CompressionError(InputError):
    """Compressed data is cut off or damaged. What came before that was good."""


class _GzipDecompressor:
    """zlib's decompressor, with the interface of ``bz2.BZ2Decompressor``."""

    def __init__(self) -> None:
        self._zlib = zlib.decompressobj(16 + zlib.MAX_WBITS)  # 16 asks for gzip's header and checksum
        self.needs_input = True

    eof = property(lambda self: self._zlib.eof)
    unused_data = property(lambda self: self._zlib.unused_data)

    def decompress(self, data: bytes, max_length: int) -> bytes:
        part = self._zlib.decompress(data or self._zlib.unconsumed_tail, max_length)
        self.needs_input = len(part) < max_length and not self._zlib.unconsumed_tail
        return part


_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": _GzipDecompressor,
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}


def compression_of(start: bytes) -> bytes | None:
    """Return the magic number of the compression that a file's first ten bytes show, if any."""
    if start.startswith(b"BZh") and start[4:] not in _BZIP2_STARTS:
        return None  # plain text can start with those letters too
    return next((magic for magic in _DECOMPRESSORS if start.startswith(magic)), None)


def decompress(file: IO[bytes], compression: bytes) -> Iterator[bytes]:
    """Yield the content in parts. Zeros may pad a stream. Raises ``CompressionError``."""
    data, done = b"", 0
    while data or (data := file.read(_INPUT_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        decompressor = _DECOMPRESSORS[compression]()
        while not decompressor.eof:
            if decompressor.needs_input and not (data := data or file.read(_INPUT_BYTES)):
                raise CompressionError(
                    f"{file.name}: the file is cut off at offset {file.tell()} ({done} after decompression)"
                )
            try:
                part, data = decompressor.decompress(data, _OUTPUT_BYTES), b""
            except (OSError, zlib.error, lzma.LZMAError):
                where = f"offset {file.tell()} (past {done} after decompression)"
                raise CompressionError(
                    f"{file.name}: cannot be read: the compressed data is damaged before {where}"
                ) from None
            done += len(part)
            yield part
        data = decompressor.unused_data
