"""``mpimr.io.text``: files cut into blocks of whole lines.

A piece is a range of bytes. It starts after the first line break in its range, and runs on through
the first at or after its end, so neighbours agree on the cut without asking each other.
"""

import codecs
import dataclasses
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import AnyStr, Literal

import numpy as np

from mpimr._errors import InputError
from mpimr.io.compression import DamageError
from mpimr.io.encoding import OR_WINDOWS, codec_name, guess_encoding, refuse_binary, self_evident
from mpimr.io.paths import Paths, as_list, expand
from mpimr.io.reader import (
    LIGHT_WORK_DIVISOR,
    Block,
    Plan,
    Reader,
    Scan,
    default_partitions,
    even_cuts,
    partitions_per_file,
)
from mpimr.io.streams import SALVAGE, Stream

_SAMPLE_BYTES = 64 << 10
_CHECK_BYTES = 4 << 20
_LONGEST_LINE = 1 << 30
_GUESS = "guess"
# In these, what a byte means depends on earlier lines, so a file cannot be cut.
_STATEFUL = re.compile("iso2022|utf-7|hz|idna|punycode|.*escape")


def text(
    paths: Paths,
    *,
    encoding: str | Sequence[str] | None = None,
    errors: Literal["strict", "replace"] = "strict",
    as_bytes: bool = False,
) -> "Text":
    r"""Text files, plain or compressed, for ``Driver.cache``. Each partition is a ``str`` of whole lines.

    ``paths`` is a file, a glob, a folder, a partition file, or a list of them. LF, CRLF and CR all
    become ``\n``. A byte order mark decides a file's encoding; without one it is ``encoding``, or
    else UTF-8 or UTF-16. Given several encodings, each file gets the first that decodes all of it.

    Bytes that do not decode, or a file that is cut off, raise ``InputError``. With
    ``errors="replace"``, they become U+FFFD, and the file is read as far as it goes. With
    ``as_bytes``, a partition is the same text as UTF-8 ``bytes``, which is quicker for compiled code.
    """
    if errors not in ("strict", "replace"):
        raise InputError(f"errors must be 'strict' or 'replace', not {errors!r}")
    return Text(as_list(paths), _encodings(encoding), errors, as_bytes)


def _encodings(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return tuple(
        codec_name(name.strip()) for name in (given.split(",") if isinstance(given, str) else given or ())
    )


def encodings_for_data(given: str | Sequence[str] | None) -> tuple[str, ...]:
    """Where text is only the names in a file of data, the default is that of tables: a guess."""
    return _encodings(given) or (_GUESS,)


@dataclass(frozen=True)
class Text(Reader):
    """What ``text`` returns."""

    paths: list[str]
    encodings: tuple[str, ...]
    errors: str
    as_bytes: bool

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, _ = expand(self.paths, ())
        files: list[TextFile] = scan(
            partial(describe_text, self.encodings, self.errors, self.as_bytes), paths
        )
        sizes = [file.stop - file.start for file in files]
        # A quarter as many as a table gets: the longer a block, the fewer pairs its words combine to.
        counts = partitions_per_file(
            partitions or default_partitions(sum(sizes) // LIGHT_WORK_DIVISOR), sizes
        )
        pieces = [piece for file, count in zip(files, counts, strict=True) for piece in file.cut(count)]
        return Plan(pieces, sequential=any(not file.stream.seekable for file in files))


@dataclass(frozen=True)
class TextFile:
    stream: Stream
    encoding: str  # with its byte order, if it has one
    errors: str
    as_bytes: bool
    start: int  # after the byte order mark
    stop: int

    def cut(self, count: int) -> list["TextPiece"]:
        unit = len("\n".encode(self.encoding))
        units = -((self.start - self.stop) // unit)
        count = 1 if _STATEFUL.match(self.encoding) else max(min(count, units), 1)
        return [
            TextPiece(self, self.start + a * unit, min(self.start + b * unit, self.stop))
            for a, b in even_cuts(units, count)
        ]

    def numbered_lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, from 1, read a little at a time."""
        blocks = (piece.read() for piece in TextPiece(self, self.start, self.start).following())
        texts = (block.value.decode() if self.as_bytes else block.value for block in blocks)
        return enumerate((line for text in texts if text for line in text.removesuffix("\n").split("\n")), 1)

    def next_line(self, start: int, stop: int) -> int | None:
        """Where the first line break that begins in ``start:stop`` ends."""
        feed, carriage = "\n".encode(self.encoding), "\r".encode(self.encoding)
        unit, step = len(feed), 1 << 10
        while start < stop:
            window = self.stream.read(start, min(start + step, stop) + unit)  # one more, to see a CRLF whole
            codes = np.frombuffer(window, f"S{unit}", min(step, stop - start, len(window)) // unit)
            breaks = np.flatnonzero((codes == feed) | (codes == carriage))
            if len(breaks):
                at = int(breaks[0]) * unit
                return start + at + unit * (2 if window.startswith(carriage + feed, at) else 1)
            start, step = start + step, min(step * 4, 1 << 19)
        return None

    def line_end(self, start: int) -> int:
        """Where the line that has the byte ``start`` ends."""
        stop = min(start + _LONGEST_LINE, self.stop)
        if (end := self.next_line(start, stop)) is None and stop < self.stop:
            raise InputError(
                f"{self.stream.path}, offset {start}: a line is longer than the limit of "
                f"{_LONGEST_LINE >> 20:,} MiB; break it up, as with `fold -s`"
            )
        return end or self.stop

    def lines(self, start: int, stop: int) -> str | bytes:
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
            where += " after decompression" * (not self.stream.seekable)
            if start + error.end == self.stop and re.search("end of data|truncated|incomplete", error.reason):
                problem = f"the file is cut off inside a {self.encoding} character, or has another --encoding"
                raise InputError(f"{where}: {problem}; {SALVAGE}") from None
            raise InputError(
                f"{where}: byte 0x{error.object[error.start]:02x} is not valid {self.encoding}; name the "
                "encodings to try, as in --encoding utf-8,latin-1 (encoding=...), or give --errors replace"
            ) from None

    def decodes(self) -> bool:
        blocks = (
            self.stream.read(at, at + _CHECK_BYTES) for at in range(self.start, self.stop, _CHECK_BYTES)
        )
        try:
            for _ in codecs.iterdecode(blocks, self.encoding):
                pass
        except UnicodeError:
            return False
        return True


@dataclass(frozen=True)
class TextPiece:
    file: TextFile
    start: int
    stop: int

    @property
    def source(self) -> str:
        return self.file.stream.path

    @property
    def size(self) -> int:
        return self.stop - self.start

    def following(self) -> Iterator["TextPiece"]:
        """Pieces for the rest of the file, small at first."""
        start, step = self.stop, self.file.stop if _STATEFUL.match(self.file.encoding) else 16 << 10
        while start < self.file.stop:
            yield TextPiece(self.file, start, min(start + step, self.file.stop))
            start, step = start + step, min(2 * step, _CHECK_BYTES)

    def first_line(self) -> int:
        """The number of the piece's first line, from 1. Reads all that is before it, so it is for errors."""
        cuts = pairwise([*range(self.file.start, self.start, _CHECK_BYTES), self.start])
        texts = (TextPiece(self.file, *cut).read().value for cut in cuts)
        return 1 + sum(text.count(b"\n" if self.file.as_bytes else "\n") for text in texts)

    def read(self) -> Block:
        file = self.file
        first = self.start if self.start == file.start else file.next_line(self.start, self.stop)
        if first is None:  # all of the range lies within one line of an earlier piece
            return Block(b"" if file.as_bytes else "")
        with file.stream.keeping(first):
            return Block(file.lines(first, file.line_end(self.stop)))


def _with_line_feeds(lines: AnyStr, carriage: AnyStr, feed: AnyStr) -> AnyStr:
    return lines.replace(carriage + feed, feed).replace(carriage, feed) if carriage in lines else lines


def _is_utf8(raw: bytes) -> bool:
    """Several times quicker than decoding."""
    if raw.isascii():
        return True
    import pyarrow

    buffers = [None, pyarrow.py_buffer(np.array([0, len(raw)], np.int64)), pyarrow.py_buffer(raw)]
    try:
        pyarrow.Array.from_buffers(pyarrow.large_string(), 1, buffers).validate(full=True)
    except pyarrow.ArrowInvalid:
        return False
    return True


def describe_text(encodings: tuple[str, ...], errors: str, as_bytes: bool, path: str) -> TextFile:
    stream = dataclasses.replace(Stream.of(path), salvage=errors == "replace")
    try:
        sample, size = stream.read(0, _SAMPLE_BYTES), stream.size()
    except DamageError as error:
        raise InputError(f"{error}; {SALVAGE}") from None
    found, start = self_evident(sample)
    if encodings == (_GUESS,):
        encodings = (guess_encoding(sample),)
        errors = OR_WINDOWS if encodings == ("utf-8",) and not start else errors
    if start or not encodings:
        encodings = (found or "utf-8",)
    files = [TextFile(stream, _ordered(name, found), errors, as_bytes, start, size) for name in encodings]
    file = next((file for file in files[:-1] if file.decodes()), files[-1])
    if errors != "replace" and len("\n".encode(file.encoding)) == 1:
        refuse_binary(path, sample)
    for at in range(start, size - _LONGEST_LINE, _LONGEST_LINE) if stream.seekable else ():
        file.line_end(at)
    return file


def _ordered(name: str, found: str | None) -> str:
    """The codec that decodes a block from the middle of a file, where there is no byte order mark."""
    if name in ("utf-16", "utf-32"):
        return found if found and found.startswith(name) else f"{name}-le"
    return name.removesuffix("-sig")
