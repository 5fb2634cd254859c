"""``mpimr.io.sequences``: FASTA and FASTQ."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from mpimr._errors import InputError
from mpimr.io.paths import Paths, as_list, expand
from mpimr.io.reader import Block, Plan, Reader, Scan, partitions_per_file
from mpimr.io.tables.selection import listing
from mpimr.io.text_files import TextFile, TextPiece, describe_text, encodings_for_data

_ENDINGS = {".fa", ".fasta", ".fas", ".fna", ".faa", ".ffn", ".fsa", ".afa", ".fq", ".fastq"}
_NOT_RESIDUES = str.maketrans("", "", " \t\n\v\f\N{NO-BREAK SPACE}-.~0123456789")
_HEADER = re.compile("\n[ \t\N{BYTE ORDER MARK}]*>")  # files that were joined keep their marks
_FOREIGN = re.compile(r"[^A-Za-z*]")


class Record(NamedTuple):
    name: str
    """The header's first word."""
    sequence: str
    """In upper case, without blanks, digits, gap marks or a last ``*``."""
    description: str
    """The rest of the header."""


def sequences(paths: Paths, *, encoding: str | Sequence[str] | None = None) -> "Sequences":
    """FASTA or FASTQ files, plain or compressed, for ``Driver.cache``.

    Each partition is a list of records with ``name``, ``sequence`` and ``description``. ``paths`` is a
    file, a glob, a folder, a partition file, or a list of them. Bad input raises ``InputError``.
    """
    return Sequences(as_list(paths), encodings_for_data(encoding))


@dataclass(frozen=True)
class Sequences(Reader):
    """What ``sequences`` returns."""

    paths: list[str]
    encodings: tuple[str, ...]

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths, passed_over = expand(self.paths, _ENDINGS)
        files: list[tuple[TextFile, bool]] = scan(partial(_describe, self.encodings), paths)
        counts = partitions_per_file(partitions, [file.stop - file.start for file, _ in files])
        pieces = [
            # In FASTQ, a line of qualities can look like a header, so such a file is read from its start.
            _Piece(text, fastq)
            for (file, fastq), count in zip(files, counts, strict=True)
            for text in file.cut(1 if fastq else count)
        ]
        notes = [f"passed over files not named like sequences: {listing(passed_over)}"] * bool(passed_over)
        return Plan(pieces, notes=notes, sequential=any(not file.stream.seekable for file, _ in files))


@dataclass(frozen=True)
class _Piece:
    """The records whose headers are among the lines of ``text``."""

    text: TextPiece
    fastq: bool

    @property
    def source(self) -> str:
        return self.text.source

    @property
    def size(self) -> int:
        return self.text.size

    def read(self) -> Block:
        lines = self.text.read().value
        if self.fastq:
            return Block(list(self._fastq(iter(lines.split("\n")))))
        entries = _HEADER.split(f"\n{lines}")[1:]
        for later in self.text.following() if entries else ():
            rest, *more = _HEADER.split(f"\n{later.read().value}", maxsplit=1)
            entries[-1] += rest
            if more:
                break
        parts = (entry.partition("\n") for entry in entries)
        return Block([self._record(header, re.sub(r"(?m)^[;#].*", "", body)) for header, _, body in parts])

    def _fastq(self, lines: Iterator[str]) -> Iterator[Record]:
        for header in filter(None, map(str.strip, lines)):
            if not header.startswith("@"):
                raise InputError(f"{self.source}: expected a FASTQ header, with @, but found {header!r:.60}")
            letters, qualities, line = "", 0, None
            while (line := next(lines, None)) is not None and not line.startswith("+"):
                letters += line.strip()
            while line is not None and qualities < len(letters) and (line := next(lines, None)) is not None:
                qualities += len(line.strip())
            if line is None or qualities != len(letters):
                raise InputError(
                    f"{self.source}, record {header[1:]!r:.60}: has {len(letters)} letters and {qualities} "
                    "qualities; the file is damaged or cut off"
                )
            yield self._record(header[1:], letters)

    def _record(self, header: str, body: str) -> Record:
        name, description = [*header.split(None, 1), "", ""][:2]
        letters = body.translate(_NOT_RESIDUES).rstrip("*")
        if foreign := _FOREIGN.search(letters):
            raise InputError(
                f"{self.source}, record {name!r:.60}: {foreign[0]!r} is not a letter of a sequence"
            )
        return Record(name, letters.upper(), description.strip())


def _describe(encodings: tuple[str, ...], path: str) -> tuple[TextFile, bool]:
    file = describe_text(encodings, "strict", False, path)
    first = next((line for _, line in file.numbered_lines() if line.strip() and line[0] not in ";#"), "")
    if not first.lstrip().startswith((">", "@")):
        found = f"it starts with {first.strip()!r:.40}, not with > or @" if first else "it has no record"
        raise InputError(f"{path}: is not FASTA or FASTQ: {found}")
    if re.match(r">(?:P1|F1|DL|DC|RL|RC|N1|N3|XX);", first):
        raise InputError(
            f"{path}: is in PIR format, whose titles would be taken for letters; convert it to FASTA"
        )
    return file, first.lstrip().startswith("@")
