"""A file's bytes by offset, whatever compression or text encoding lies in between."""

import bz2
import codecs
import gzip
import lzma
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from mpimr._errors import InputError
from mpimr.io.nodes import NodePath

SALVAGE = '--errors replace (errors="replace") reads what is there'

_BLOCK_BYTES = 1 << 20
_COMPRESSIONS: dict[bytes, Callable[[str], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
}


class CutOffError(InputError):
    """A compressed file ends too soon."""


@contextmanager
def reading(path: str, *more: type[Exception]) -> Iterator[None]:
    """Turn the errors that an unreadable or damaged file causes into ``InputError``."""
    expected: tuple[type[Exception], ...] = (OSError, zlib.error, lzma.LZMAError, UnicodeError, *more)
    try:
        yield
    except InputError:
        raise
    except EOFError:
        raise InputError(f"{path}: the file is cut off") from None
    except expected as error:
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        raise InputError(f"{path}: cannot be read: {' '.join(reason.split())}") from None


class Cursor:
    """Keeps one iterator open between pieces, for input that can only be read from its start.

    A worker reads its pieces in order, so it then passes over such input once, not once a piece.
    """

    def __init__(self) -> None:
        self._key: Any = None
        self._blocks: Iterator[Any] = iter(())
        self._held: deque[Any] = deque()
        self._start = self._stop = 0  # of the blocks held
        self._floor: int | None = None

    def read(
        self, key: Any, start: int, stop: int, restart: Callable[[], tuple[int, Iterator[Any]]]
    ) -> list[Any]:
        """Return slices that cover ``start:stop``. ``restart`` gives a position, and blocks from there."""
        if key != self._key or start < self._start:
            self._start, self._blocks = restart()
            self._stop = self._start
            self._held.clear()
        self._key = None  # until it is certain that the iterator is still good
        floor = start if self._floor is None else min(start, self._floor)
        while True:
            while self._held and self._start + len(self._held[0]) <= floor:
                self._start += len(self._held.popleft())
            if stop <= self._stop or (block := next(self._blocks, None)) is None:
                break
            self._held.append(block)
            self._stop += len(block)
        self._key = key
        slices, at = [], self._start
        for block in self._held:
            if at < stop and start < at + len(block):
                slices.append(block[max(start - at, 0) : stop - at])
            at += len(block)
        return slices

    @contextmanager
    def keeping(self, start: int) -> Iterator[None]:
        self._floor = start
        try:
            yield
        finally:
            self._floor = None


_cursor = Cursor()


@dataclass(frozen=True)
class Stream:
    """The bytes of a file after decompression and, with ``recode``, conversion from that to UTF-8."""

    path: str
    stamp: tuple[int, int]  # size and time of change, to notice a file that is replaced
    compression: bytes | None
    recode: str | None = None
    salvage: bool = False  # whether compressed data that is cut off simply ends there

    @classmethod
    def of(cls, path: str) -> "Stream":
        with reading(path), open(path, "rb") as file:
            start = file.read(10)
        found = next((magic for magic in _COMPRESSIONS if start.startswith(magic)), None)
        if found == b"BZh" and start[4:] not in (b"1AY&SY", b"\x17rE8P\x90"):  # text can start with BZh
            found = None
        return cls(path, _stamp(path), found)

    @property
    def seekable(self) -> bool:
        return self.compression is None and self.recode is None

    def size(self) -> int:
        with reading(self.path):
            return self.stamp[0] if self.seekable else sum(map(len, self._blocks()))

    def check_unchanged(self) -> None:
        if _stamp(self.path) != self.stamp:
            raise InputError(f"{self.path}: the file changed while the run was reading it")

    def read(self, start: int, stop: int) -> bytes:
        """Return ``start:stop``, or less at the end of the stream."""
        self.check_unchanged()
        with reading(self.path):
            if not self.seekable:
                return b"".join(_cursor.read(self, start, stop, lambda: (0, self._blocks())))
            with open(self.path, "rb") as file:
                file.seek(start)
                return file.read(max(min(stop, self.stamp[0]) - start, 0))

    def keeping(self, start: int) -> AbstractContextManager[None]:
        """Let reads in this block look far ahead, and still come back to ``start`` cheaply."""
        return _cursor.keeping(start)

    def _blocks(self) -> Iterator[bytes]:
        blocks = self._decompressed()
        return blocks if self.recode is None else map(str.encode, codecs.iterdecode(blocks, self.recode))

    def _decompressed(self) -> Iterator[bytes]:
        opened = _COMPRESSIONS[self.compression](self.path) if self.compression else open(self.path, "rb")  # noqa: SIM115
        block, done = bytearray(), 0
        with closing(opened) as file:
            try:
                while part := file.read1(_BLOCK_BYTES):  # read would lose what precedes a cut
                    block += part
                    if len(block) >= _BLOCK_BYTES:
                        yield bytes(block)
                        block, done = bytearray(), done + len(block)
            except EOFError:
                if not self.salvage:
                    where = f"offset {self.stamp[0]} ({done + len(block)} after decompression)"
                    raise CutOffError(f"{self.path}: the file is cut off at {where}") from None
        yield bytes(block)


def _stamp(path: str) -> tuple[int, int]:
    with reading(path):
        status = os.stat(path)
    return status.st_size, 0 if isinstance(path, NodePath) else status.st_mtime_ns  # replicas differ in age
