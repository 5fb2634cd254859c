"""Keeping together the lines of an edge list that a quoted field runs over."""

from collections.abc import Iterator
from functools import partial

from mpimr.io.reader import Scan
from mpimr.io.streams.text import TextPiece
from mpimr.io.tables.delimited.records import ends_in_quotes


def join_at_quotes(pieces: list[TextPiece], delimiter: str, scan: Scan) -> list[TextPiece]:
    """Return the pieces, with each that starts within quotes made part of the one before."""
    joined: list[TextPiece] = []
    in_quotes = False
    for piece, ends in zip(pieces, scan(partial(_probe_quotes, delimiter), pieces), strict=True):
        joined.append(TextPiece(piece.file, joined.pop().start, piece.stop) if in_quotes else piece)
        in_quotes = ends[in_quotes]
    return joined


def _probe_quotes(delimiter: str, piece: TextPiece) -> dict[bool, bool]:
    """Return whether a piece ends within quotes, by whether it starts within them."""
    block = piece.read().value
    text = block.decode() if b'"' in block else ""
    return {starts: ends_in_quotes(text, delimiter, starts) for starts in (False, True)}


def whole_records(lines: Iterator[tuple[int, str]], delimiter: str) -> Iterator[tuple[int, str]]:
    """Join the lines of each record, under the number of its first. One that never closes takes the rest."""
    for number, line in lines:
        if '"' in line and ends_in_quotes(line, delimiter):
            parts = [line]
            for _, more in lines:
                parts.append(more)
                if not ends_in_quotes(more, delimiter, starts_in_quotes=True):
                    break
            line = "\n".join(parts)
        yield number, line
