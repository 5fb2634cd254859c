"""Text files, cut into pieces of whole lines.

A piece is a range of bytes. Its text starts after the first line break in that range, and runs through
the first line break at or after its end, so neighbours agree on the cut without asking each other.
"""

import codecs
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import AnyStr

import numpy as np

from mpimr._errors import InputError, argument
from mpimr.io.reader import Block, even_cuts
from mpimr.io.streams.compression import CompressionError
from mpimr.io.streams.encoding import (
    CP1252_FALLBACK,
    SAMPLE_BYTES,
    codec_name,
    evident_encoding,
    guess_encoding,
    refuse_binary,
)
from mpimr.io.streams.stream import Stream

# In place of a list of encodings: guess one, as for a table. It is the default where text is only the
# names in a file of data.
GUESS = ("guess",)

_BLOCK_BYTES = 4 << 20
_MAX_LINE_BYTES = 1 << 30
# In these encodings, what a byte means depends on earlier lines, so a file cannot be cut.
_STATEFUL = re.compile("iso2022|utf-7|hz|idna|punycode|.*escape")
_SALVAGE_HINT = f"{argument('errors', 'replace')} reads what is there"


@dataclass(frozen=True)
class TextFile:
    """A text file whose encoding is known. Offsets are those of its stream."""

    stream: Stream
    encoding: str  # with its byte order, if it has one
    errors: str  # as for bytes.decode
    as_bytes: bool  # whether text is returned as UTF-8, not as str
    start: int  # after the byte order mark
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def cut(self, count: int) -> list["TextPiece"]:
        """Return ``count`` pieces of about equal size, or fewer if the file cannot be cut so often."""
        unit_bytes = len("\n".encode(self.encoding))
        units = (self.size + unit_bytes - 1) // unit_bytes
        count = 1 if _STATEFUL.match(self.encoding) else max(min(count, units), 1)
        return [
            TextPiece(self, self.start + first * unit_bytes, min(self.start + last * unit_bytes, self.stop))
            for first, last in even_cuts(units, count)
        ]

    def pieces_from(self, start: int) -> Iterator["TextPiece"]:
        """Yield pieces for the rest of the file. The first are small, for a caller that stops early."""
        step = self.stop if _STATEFUL.match(self.encoding) else 16 << 10
        while start < self.stop:
            yield TextPiece(self, start, min(start + step, self.stop))
            start, step = start + step, min(2 * step, _BLOCK_BYTES)

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Yield each line with its number, from 1, reading a little at a time."""
        blocks = (piece.read() for piece in self.pieces_from(self.start))
        texts = (block.value.decode() if self.as_bytes else block.value for block in blocks)
        return enumerate((line for text in texts if text for line in text.removesuffix("\n").split("\n")), 1)

    def next_line(self, start: int, stop: int) -> int | None:
        """Return where the first line break that begins in ``start:stop`` ends, if there is one."""
        lf, cr = "\n".encode(self.encoding), "\r".encode(self.encoding)
        unit_bytes, step = len(lf), 1 << 10
        while start < stop:
            window = self.stream.read(start, min(start + step, stop) + unit_bytes)  # to see a CRLF whole
            units = np.frombuffer(
                window, f"S{unit_bytes}", min(step, stop - start, len(window)) // unit_bytes
            )
            breaks = np.flatnonzero((units == lf) | (units == cr))
            if len(breaks):
                offset = int(breaks[0]) * unit_bytes
                return start + offset + unit_bytes * (2 if window.startswith(cr + lf, offset) else 1)
            start, step = start + step, min(step * 4, 1 << 19)
        return None

    def line_end(self, start: int) -> int:
        """Return where the line that has the byte ``start`` ends."""
        stop = min(start + _MAX_LINE_BYTES, self.stop)
        if (end := self.next_line(start, stop)) is None and stop < self.stop:
            raise InputError(
                f"{self.stream.path}, offset {start}: a line is longer than the limit of "
                f"{_MAX_LINE_BYTES >> 20:,} MiB; break it up, as with `fold -s`"
            )
        return end or self.stop

    def read(self, start: int, stop: int) -> str | bytes:
        """Return the text between the starts of two lines, with LF for every line break."""
        raw = self.stream.read(start, stop)
        if not self.as_bytes:
            return _with_line_feeds(self._decode(raw, start), "\r", "\n")
        if self.encoding != "utf-8" or not _is_utf8(raw):
            raw = self._decode(raw, start).encode(errors="replace")
        return _with_line_feeds(raw, b"\r", b"\n")

    def _decode(self, raw: bytes, start: int) -> str:
        try:
            return raw.decode(self.encoding, self.errors)
        except UnicodeDecodeError as error:
            where = f"{self.stream.path}, offset {start + error.start}"
            if not self.stream.seekable:
                where += " after decompression"
            if start + error.end == self.stop and re.search("end of data|truncated|incomplete", error.reason):
                raise InputError(
                    f"{where}: the file is cut off inside a {self.encoding} character, or needs another "
                    f"{argument('encoding')}; {_SALVAGE_HINT}"
                ) from None
            raise InputError(
                f"{where}: byte 0x{error.object[error.start]:02x} is not valid {self.encoding}; name the "
                f"encodings to try, as in {argument('encoding', 'utf-8,latin-1')}, "
                f"or give {argument('errors', 'replace')}"
            ) from None

    def is_decodable(self) -> bool:
        """Tell whether all of the file is valid in its encoding, which takes a pass over it."""
        starts = range(self.start, self.stop, _BLOCK_BYTES)
        blocks = (self.stream.read(start, start + _BLOCK_BYTES) for start in starts)
        try:
            for _ in codecs.iterdecode(blocks, self.encoding):
                pass
        except UnicodeError:
            return False
        return True


@dataclass(frozen=True)
class TextPiece:
    """A range of a file's bytes, which is read as the whole lines that belong to it."""

    file: TextFile
    start: int
    stop: int

    @property
    def source(self) -> str:
        return self.file.stream.path

    @property
    def size(self) -> int:
        return self.stop - self.start

    def first_line(self) -> int:
        """Return the number of the piece's first line, from 1. This reads all before it, so it is slow."""
        cuts = pairwise([*range(self.file.start, self.start, _BLOCK_BYTES), self.start])
        texts = (TextPiece(self.file, *cut).read().value for cut in cuts)
        return 1 + sum(text.count(b"\n" if self.file.as_bytes else "\n") for text in texts)

    def read(self) -> Block:
        file = self.file
        first = self.start if self.start == file.start else file.next_line(self.start, self.stop)
        if first is None:  # all of the range lies within one line of an earlier piece
            return Block(b"" if file.as_bytes else "")
        with file.stream.keeping(first):
            return Block(file.read(first, file.line_end(self.stop)))


def parse_encodings(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Return Python's names for the encodings in a list, or in a string with commas."""
    names = given.split(",") if isinstance(given, str) else given or ()
    return tuple(codec_name(name.strip()) for name in names)


def describe_text(
    path: str, encodings: tuple[str, ...], errors: str = "strict", as_bytes: bool = False
) -> TextFile:
    """Choose a file's encoding: that of its byte order mark, or else the first of ``encodings`` that fits."""
    stream = dataclasses.replace(Stream.of(path), salvage=errors == "replace")
    try:
        sample, size = stream.read(0, SAMPLE_BYTES), stream.size()
    except CompressionError as error:
        raise InputError(f"{error}; {_SALVAGE_HINT}") from None
    evident, mark_bytes = evident_encoding(sample)
    if mark_bytes or not encodings:
        encodings = (evident or "utf-8",)
    elif encodings == GUESS:
        encodings = (guess_encoding(sample),)
        errors = CP1252_FALLBACK if encodings == ("utf-8",) else errors
    *candidates, last = (
        TextFile(stream, _with_byte_order(name, evident), errors, as_bytes, mark_bytes, size)
        for name in encodings
    )
    file = next(filter(TextFile.is_decodable, candidates), last)
    if errors != "replace" and len("\n".encode(file.encoding)) == 1:
        refuse_binary(path, sample)
    if stream.seekable:  # refuse an endless line now, before any worker fills its memory with it
        for start in range(mark_bytes, size - _MAX_LINE_BYTES, _MAX_LINE_BYTES):
            file.line_end(start)
    return file


def _with_byte_order(name: str, evident: str | None) -> str:
    """Return the codec that decodes a block from the middle of a file, where there is no byte order mark."""
    if name in ("utf-16", "utf-32"):
        return evident if evident and evident.startswith(name) else f"{name}-le"
    return name.removesuffix("-sig")


def _with_line_feeds(lines: AnyStr, cr: AnyStr, lf: AnyStr) -> AnyStr:
    return lines.replace(cr + lf, lf).replace(cr, lf) if cr in lines else lines


def _is_utf8(raw: bytes) -> bool:
    """Validate with Arrow, which is several times quicker than decoding."""
    if raw.isascii():
        return True
    import pyarrow

    buffers = [None, pyarrow.py_buffer(np.array([0, len(raw)], np.int64)), pyarrow.py_buffer(raw)]
    try:
        pyarrow.Array.from_buffers(pyarrow.large_string(), 1, buffers).validate(full=True)
    except pyarrow.ArrowInvalid:
        return False
    return True
