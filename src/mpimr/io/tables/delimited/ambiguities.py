"""Readings of a text table's first rows that are valid, but may not be what its author meant."""

import re
from collections.abc import Iterator, Sequence

from mpimr._errors import InputError, argument
from mpimr.io.tables.base import TEXT
from mpimr.io.tables.delimited.header import TableHead, ascending_integers, is_consecutive
from mpimr.io.tables.delimited.records import TextRecord, is_word, looks_numeric

_WITH_DECIMAL_COMMA = re.compile(r"[-+]?\d+(,\d+)?")


def refuse_ambiguous_commas(path: str, records: Sequence[TextRecord]) -> None:
    """Under a header of one name, ``4,94`` may be one number or two."""
    names, *data = (record.cells for record in records)
    if (
        len(names) == 1
        and is_word(names[0])
        and " " not in names[0]
        and any(len(cells) == 2 for cells in data)
        and all(_WITH_DECIMAL_COMMA.fullmatch(",".join(cells)) for cells in data)
    ):
        raise InputError(
            f"{path}: may be one column with decimal commas, or two under one name; "
            f"give {argument('decimal', ',')} for one column, or {argument('skip_rows', 1)} for two"
        )


def ambiguity_notes(
    sample: Sequence[TextRecord], head: TableHead, delimiter: str, header: bool | None, first_line: int
) -> Iterator[str]:
    """Yield a note for the first place where each kind of ambiguity occurs."""
    data = [record for record in sample if not record.is_comment][head.rows_above_data :]
    if not data:
        return
    if head.fields > 1 and head.columns and head.columns[0].left_out_as != TEXT:
        for line, (first, *rest), is_comment in sample:
            if is_comment and len(rest) == head.fields - 1 and all(map(looks_numeric, [first[1:], *rest])):
                yield f"line {first_line + line}: passed over as a comment, as is any row that starts with #"
                break
    for line, cells, _ in data:
        inner = [part for cell in cells if "\n" in cell for part in cell.split("\n")]
        if len(inner) > 1 and all(part.count(delimiter) == head.fields - 1 for part in inner):
            yield f"line {first_line + line}: a quoted field takes in {len(inner)} lines that look like rows"
            break
    line, cells, _ = data[0]  # it may be a header such as gene,2019,2020
    numbers = ascending_integers(list(filter(looks_numeric, cells)))
    is_guess = header is None and not head.rows_above_data
    if is_guess and is_word(cells[0]) and len(numbers) > 1 and is_consecutive(numbers):
        yield f"line {first_line + line}: taken as data; if it is the header, give {argument('header', True)}"
