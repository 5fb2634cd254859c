"""The end of a text table, where a spreadsheet may have totals and notes."""

import re
from collections.abc import Sequence

from mpimr._errors import InputError, argument
from mpimr.io.streams import Stream
from mpimr.io.streams.encoding import CP1252_FALLBACK
from mpimr.io.tables.base import Column
from mpimr.io.tables.delimited.dialect import first_records

_TAIL_BYTES, _MAX_SUMMARY_ROWS = 1 << 20, 6
_SUMMARY_LABEL = re.compile(
    r"(?:grand |sub)?(?:totals?|sum|summe|somme|gesamt|mean|average|median|mittelwert|moyenne):?",
    re.IGNORECASE,
)


def end_of_data(
    stream: Stream, encoding: str, start: int, skip: int | None, columns: Sequence[Column], delimiter: str
) -> int:
    """Return where the data that begins at ``start`` ends, without the last ``skip`` lines that have text.

    If ``skip`` is not given, refuse a table whose last rows may be totals, by their first column of labels.
    """
    stop = stream.size()
    label_positions = [position for position, column in enumerate(columns) if column.left_out_as]
    if skip == 0 or (skip is None and not label_positions):
        return stop
    tail_start = max(stop - _TAIL_BYTES, start)
    lines = stream.read(tail_start, stop).splitlines(keepends=True)
    if tail_start > start:
        del lines[:1]  # it is only the end of a line
    filled = [index for index, line in enumerate(lines) if line.strip(b' \t\r\n"' + delimiter.encode())]
    if skip is not None:
        if skip > len(filled):
            raise InputError(
                f"{stream.path}: its data has fewer than {skip} lines within its last MiB, to skip"
            )
        return stop - sum(map(len, lines[filled[-skip] :]))
    for count in range(min(_MAX_SUMMARY_ROWS, len(filled)), 0, -1):
        line = lines[filled[-count]].decode(encoding, CP1252_FALLBACK)
        for _, cells, is_comment in first_records([line], delimiter, 1):
            label = cells[label_positions[0]] if label_positions[0] < len(cells) else ""
            if not is_comment and _SUMMARY_LABEL.fullmatch(label):
                raise InputError(
                    f"{stream.path}: a row at its end is called {label!r}, and may sum up the others; give "
                    f"{argument('skip_footer', count)} to end above it, or {argument('skip_footer', 0)} "
                    "if it is data"
                )
    return stop
