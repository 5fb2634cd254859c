"""Cutting text into byte ranges that start at the start of a record, in parallel.

A line break inside quotes does not end a record, and only the quotes before it can tell. So each
range is surveyed for both cases, and a sum over the surveys then picks the right one.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from mpimr.io.streams import Stream

_BLOCK_BYTES = 4 << 20


class Span(NamedTuple):
    """Bytes of a text file, or rows of any other."""

    start: int
    stop: int
    first_line: int = 0


class Survey(NamedTuple):
    quotes: int
    lines: int
    # Keyed by the parity of the quotes before it in this range: where the first line break of that
    # kind ends, and how many there are up to there.
    breaks: dict[int, tuple[int, int]]


@dataclass(frozen=True)
class Probe:
    stream: Stream
    newline: bytes
    start: int
    stop: int

    @property
    def source(self) -> str:
        return self.stream.path

    def survey(self) -> Survey:
        quotes = lines = 0
        breaks: dict[int, tuple[int, int]] = {}
        for offset in range(self.start, self.stop, _BLOCK_BYTES):
            block = np.frombuffer(self.stream.read(offset, min(offset + _BLOCK_BYTES, self.stop)), np.uint8)
            ends = np.flatnonzero(block == ord(self.newline))
            marks = np.flatnonzero(block == ord('"'))
            parities, firsts = np.unique((quotes + marks.searchsorted(ends)) & 1, return_index=True)
            for parity, first in zip(parities.tolist(), firsts.tolist(), strict=True):
                breaks.setdefault(parity, (offset + int(ends[first]) + 1, lines + first + 1))
            quotes, lines = quotes + len(marks), lines + len(ends)
        return Survey(quotes, lines, breaks)


def spans(probes: list[Probe], surveys: list[Survey], first_line: int) -> list[Span]:
    """Return one span for each probe. A range in which no record starts gets an empty one."""
    balanced = sum(survey.quotes for survey in surveys) % 2 == 0  # else a stray quote spoils the count
    starts: list[tuple[int, int] | None] = [(probes[0].start, first_line)]
    quotes, line = surveys[0].quotes, first_line + surveys[0].lines
    for survey in surveys[1:]:
        found = survey.breaks.get(quotes % 2) if balanced else min(survey.breaks.values(), default=None)
        starts.append(found and (found[0], line + found[1]))
        quotes, line = quotes + survey.quotes, line + survey.lines
    result = []
    stop = probes[-1].stop
    for start in reversed(starts):
        offset, line = start or (stop, line)
        result.append(Span(offset, stop, line))
        stop = offset
    return result[::-1]
