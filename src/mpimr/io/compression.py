"""Decompressing files of one or more streams.

Python's own readers of bzip2 and xz take a damaged later stream for the end of the file.
"""

import bz2
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from mpimr._errors import InputError

_INPUT_BYTES, _OUTPUT_BYTES = 64 << 10, 1 << 20


class DamageError(InputError):
    """Compressed data is cut off or damaged. What came before that was good."""


class _Gzip:
    """zlib's decompressor, with the manners of the other two."""

    def __init__(self) -> None:
        self._inner = zlib.decompressobj(31)
        self.needs_input = True

    eof = property(lambda self: self._inner.eof)
    unused_data = property(lambda self: self._inner.unused_data)

    def decompress(self, data: bytes, most: int) -> bytes:
        part = self._inner.decompress(data or self._inner.unconsumed_tail, most)
        self.needs_input = len(part) < most and not self._inner.unconsumed_tail
        return part


_DECOMPRESSORS: dict[bytes, Callable[[], Any]] = {
    b"\x1f\x8b": _Gzip,
    b"BZh": bz2.BZ2Decompressor,
    b"\xfd7zXZ\0": lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ),
}


def compression_of(start: bytes) -> bytes | None:
    """The magic number of the compression that a file's first ten bytes show."""
    found = next((magic for magic in _DECOMPRESSORS if start.startswith(magic)), None)
    text = found == b"BZh" and start[4:] not in (b"1AY&SY", b"\x17rE8P\x90")  # which can start with BZh
    return None if text else found


def decompress(file: IO[bytes], compression: bytes) -> Iterator[bytes]:
    """Yield the content in parts. Zeros may pad a stream. Raises ``DamageError``."""
    data, done = b"", 0
    while data or (data := file.read(_INPUT_BYTES)):
        if not (data := data.lstrip(b"\0")):
            continue
        stream = _DECOMPRESSORS[compression]()
        while not stream.eof:
            if stream.needs_input and not (data := data or file.read(_INPUT_BYTES)):
                raise DamageError(
                    f"{file.name}: the file is cut off at offset {file.tell()} ({done} after decompression)"
                )
            try:
                part, data = stream.decompress(data, _OUTPUT_BYTES), b""
            except (OSError, zlib.error, lzma.LZMAError):
                where = f"offset {file.tell()} (past {done} after decompression)"
                raise DamageError(
                    f"{file.name}: cannot be read: the compressed data is damaged before {where}"
                ) from None
            done += len(part)
            yield part
        data = stream.unused_data
