"""Finding out from its first lines how a text file holds a graph."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, dropwhile, filterfalse, islice, takewhile
from typing import NamedTuple

from mpimr._errors import InputError, argument
from mpimr._resources import require_here
from mpimr._text import plural
from mpimr.io.graphs.base import ADJACENCY, EDGES, VERTICES, GraphOptions
from mpimr.io.graphs.columns import choose_columns, is_header
from mpimr.io.graphs.lines import (
    PUNCTUATION,
    is_comment,
    may_be_edge,
    parse_id,
    split_attributes,
    split_cells,
)
from mpimr.io.graphs.quotes import whole_records
from mpimr.io.paths import ending
from mpimr.io.streams.text import TextFile
from mpimr.io.tables.delimited.dialect import DELIMITERS
from mpimr.io.tables.delimited.records import BLANKS, UNCLOSED, UnclosedQuoteError, looks_numeric
from mpimr.io.tables.market import BANNER

_SAMPLE_ROWS = 200
_MAX_LINE_LENGTH = 100_000  # among the first lines of an edge list
_MAX_UNNAMED_COLUMNS = 4  # as in the KONECT collection; more suggest a matrix
_BYTES_PER_VERTEX = 48  # while they are renumbered
_MISSING = frozenset({"NA", "NaN", "?", "N/A", "#N/A", "<NA>"})
_QUOTED = re.compile(r'(?<![^\s,;|])"(?:[^"]++|"")*+"(?![^\s,;|])')
_WITH_DECIMAL_COMMA = re.compile(r"[^\s,]++\s++[^\s,]++\s++\d++,\d++")  # two ids, and a weight such as 0,5
_AS_ADJACENCY = f"give {argument('format', ADJACENCY)}"

NumberedLine = tuple[int, str]


@dataclass(frozen=True)
class GraphLayout:
    """How the lines of one text file are to be parsed."""

    format: str
    delimiter: str
    columns: Sequence[int]  # of the ids and then any weight, in an edge list or a list of vertices
    fields: int  # in a usual row
    lines_above_data: int
    ids_are_names: bool = False
    ids_are_floats: bool = False  # whether all are written with a point
    missing_names: frozenset[str] = frozenset()  # names that are refused, as they may be missing values
    header: Sequence[str] = ()  # the names of the source's and the target's columns
    notes: Sequence[str] = ()
    # Of Matrix Market: its ids are 1 to ``vertices``; if symmetric, an entry stands for both directions.
    vertices: int | None = None
    entries: int | None = None
    symmetric: bool = False

    @property
    def may_have_quotes(self) -> bool:
        """Whether to look for quotes before the file is cut: two columns of numbers have no use for any."""
        return self.vertices is None and (self.ids_are_names or self.fields > 2)


class _SampleRow(NamedTuple):
    """One of the first records, with the numbers of its first and last lines, from 1."""

    line: int
    last_line: int
    cells: list[str]


def find_layout(file: TextFile, options: GraphOptions) -> GraphLayout:
    """Guess from a file's first lines whatever ``options`` leave open."""
    path = file.stream.path
    first = next((line for _, line in file.numbered_lines() if line.strip()), "")
    if banner := BANNER.match(first):
        return _market_layout(file, first[banner.end() :].lower().split(), options)
    if ending(path) == ".mtx" and options.header is None:
        raise InputError(
            f"{path}: does not start with %%MatrixMarket; give {argument('header', True)} if it starts with "
            f"a line of sizes, or else {argument('header', False)}"
        )
    sample, delimiter = _sample(path, file.numbered_lines(), options)
    maybe_edges = _comments_like_edges(file) if options.format == EDGES and is_comment(first) else []
    if maybe_edges and not sample and options.header is False:
        # Every line starts with #, and the user says that they are edges. A letter hides the # for now.
        sample, delimiter = _sample(path, ((number, f"x{line}") for number, line in maybe_edges), options)
    if rows := list(_split(path, sample, delimiter)):
        return _layout_of_rows(path, rows, maybe_edges, delimiter, options)
    columns, lines = [0, 1, 2] if options.weighted else [0, 1], max(dict(sample), default=0)
    notes = [_comment_note(path, number) for number, _ in maybe_edges[:1]]
    return GraphLayout(options.format, delimiter, columns, 2, lines, notes=notes)


def _layout_of_rows(
    path: str, rows: list[_SampleRow], maybe_edges: list[NumberedLine], delimiter: str, options: GraphOptions
) -> GraphLayout:
    ((fields, _),) = Counter(len(row.cells) for row in rows[len(rows) // 2 :]).most_common(1)
    head_rows = _count_head_rows([row.cells for row in rows], fields, options)
    head, data = rows[:head_rows], rows[head_rows:]
    header = _header(head[-1].cells, rows, fields, options) if head else []
    fields, notes = max(fields, len(header)), []
    if titles := head[:-1] if header else head:
        notes.append(f"{path}: passed over {plural(len(titles), 'title row')}, up to line {titles[-1].line}")

    guess_columns = options.format == EDGES and options.columns is None
    if guess_columns and not header:
        _refuse_ragged(path, data)
    if options.format == ADJACENCY:
        columns, ids = [], [cell.removesuffix(":") for row in data for cell in row.cells if cell]
    else:
        columns = choose_columns(path, header or list(map(str, range(fields))), options)
        id_columns = columns[:1] if options.format == VERTICES else columns[:2]
        ids = [cell for row in data for column, cell in enumerate(row.cells) if cell and column in id_columns]
    if guess_columns and not is_header(header, options):
        notes += _unnamed_columns_note(path, columns, fields)
    # A stray word among numbers is an error, not a name.
    ids_are_names = options.names or sum(parse_id(cell) is None for cell in ids) > 0.2 * len(ids)

    first = rows[0]
    lines_above_data = head[-1].last_line if head else first.line - 1
    if not head and options.format == EDGES and options.header is None:
        is_pandas_header = (
            first.cells[:2] == ["0", "1"] and delimiter == "," and {"0", "1"}.isdisjoint(ids[2:])
        )
        if ids_are_names or is_pandas_header:
            remedy = f"if it is a header, give {argument('header', True)}"
            notes.append(f"{path}, line {first.line}: taken as a link; {remedy}")
    if not head and ids_are_names:
        if options.format == VERTICES:
            notes.append(f"{path}, line {first.line}: taken as a page; a header must be called id or name")
        fitting = [number for number, line in maybe_edges if len(split_cells(line, delimiter)) == fields]
        if fitting and options.header is False:
            lines_above_data = fitting[0] - 1
        elif fitting:
            notes.append(_comment_note(path, fitting[0]))
    return GraphLayout(
        options.format,
        delimiter,
        columns,
        fields,
        lines_above_data,
        ids_are_names=ids_are_names,
        ids_are_floats=all("." in cell for cell in ids),
        missing_names=_MISSING if ids_are_names and not options.names else frozenset(),
        header=[header[column] for column in columns[:2]] if header and options.format == EDGES else [],
        notes=notes,
    )


def _header(
    last_above_data: list[str], rows: list[_SampleRow], fields: int, options: GraphOptions
) -> list[str]:
    """Return the names of the columns, or nothing if that row is too short, and so a title."""
    names, id_columns = last_above_data, 1 if options.format == VERTICES else 2
    has_row_labels = len({row.cells[0] for row in rows}) == len(rows)
    if len(names) == fields - 1 >= id_columns and has_row_labels:
        return ["", *names]  # R writes row labels in a first column that the header does not mention
    return names if len(names) >= fields else []


def _unnamed_columns_note(path: str, columns: list[int], fields: int) -> list[str]:
    """Where only their places chose the columns, refuse many others, and return a note on a few."""
    if fields > _MAX_UNNAMED_COLUMNS:
        raise InputError(
            f"{path}: has {fields} columns, which is not like a list of links; give {argument('columns')} or "
            f"{argument('format', ADJACENCY)}. A dense matrix is not read"
        )
    see = f"see {argument('columns')}, {argument('weighted')} and {argument('format')}"
    return [f"{path}: read the columns {columns} of {fields}; {see}"] if fields > max(columns) + 1 else []


def _comments_like_edges(file: TextFile) -> list[NumberedLine]:
    """Return the first of the comments at the top that may be edges, from names such as #ai."""
    comments = takewhile(_is_numbered_comment, file.numbered_lines())
    return list(islice(((number, line) for number, line in comments if may_be_edge(line)), _SAMPLE_ROWS))


def _is_numbered_comment(numbered: NumberedLine) -> bool:
    return is_comment(numbered[1])


def _comment_note(path: str, line: int) -> str:
    return f"{path}, line {line}: taken as a comment; if it is a link, give {argument('header', False)}"


def _sample(
    path: str, lines: Iterator[NumberedLine], options: GraphOptions
) -> tuple[list[NumberedLine], str]:
    """Return the first records that are not comments, and their delimiter."""
    top = list(islice(dropwhile(_is_numbered_comment, lines), 5 * _SAMPLE_ROWS))
    for number, line in top:
        if len(line) > _MAX_LINE_LENGTH and options.format != ADJACENCY:
            raise InputError(
                f"{path}, line {number}: is longer than the limit of {_MAX_LINE_LENGTH:,} characters; "
                f"if these are lists of neighbours, {_AS_ADJACENCY}"
            )
    text = "\n".join(line for _, line in top if not is_comment(line))
    unbroken = _QUOTED.sub(lambda field: field[0].replace("\n", " "), text).split("\n") if text else []
    delimiter = options.delimiter or _find_delimiter(unbroken[:_SAMPLE_ROWS], options)
    records = whole_records(chain(top, islice(lines, _MAX_LINE_LENGTH)), delimiter)
    return list(islice(filterfalse(_is_numbered_comment, records), _SAMPLE_ROWS)), delimiter


def _split(path: str, sample: list[NumberedLine], delimiter: str) -> Iterator[_SampleRow]:
    for number, text in sample:
        try:
            if cells := split_cells(text, delimiter):
                yield _SampleRow(number, number + text.count("\n"), cells)
        except UnclosedQuoteError:
            raise InputError(f"{path}, line {number}: {UNCLOSED}") from None


def _find_delimiter(lines: list[str], options: GraphOptions) -> str:
    # What is in quotes or among networkx's attributes says nothing of the delimiter.
    lines = [re.sub(r'"[^"]*"', "x", edge).strip() for edge, _ in map(split_attributes, lines)]
    data = lines[1:] if options.header else lines
    if options.format == ADJACENCY and not re.search(r"[^\d\s:,;]", "".join(data)):
        return PUNCTUATION
    is_vertices = options.format == VERTICES
    if is_vertices and options.weighted and all(re.fullmatch(r"\S+ +[\d.]+", line) for line in lines):
        return BLANKS
    min_fraction = 0.2 if options.format == ADJACENCY else 0.6  # there, many lines have just one cell
    for delimiter in DELIMITERS:
        having = [line for line in lines if delimiter in line]
        is_decimal_mark = delimiter == "," and all(map(_WITH_DECIMAL_COMMA.fullmatch, having))
        if len(having) > min_fraction * len(lines) and not is_decimal_mark:
            return delimiter
    if is_vertices and any(parse_id(line.partition(" ")[0]) is None for line in lines[1:] or lines):
        return "\t"  # one column of names, which may have blanks in them
    return BLANKS


def _count_head_rows(rows: list[list[str]], fields: int, options: GraphOptions) -> int:
    """Return the number of rows that are titles or the header."""
    if options.header is False or options.format == ADJACENCY:
        return 1 if options.header else 0
    for count, cells in enumerate(rows[:10], 1):
        words = set(cells[:2]) - {""}  # such as node1, which may be ids, and then recur
        if is_header(cells, options) and all(words.isdisjoint(row[:2]) for row in rows if row != cells):
            return count

    # Otherwise the data starts at the first row that has a number where the usual rows have one.
    usual = rows[len(rows) // 2 :]
    numeric = [
        column
        for column in range(fields)
        if all(column < len(cells) and looks_numeric(cells[column]) for cells in usual)
    ]
    if len(usual) <= 3 and not all(map(looks_numeric, usual[0][:2])):
        numeric = [column for column in numeric if column > 1]  # a few names may all be numbers by chance

    def is_data(cells: list[str]) -> bool:
        if not numeric:
            return len(cells) >= min(fields, 2)
        return any(looks_numeric(cells[column]) for column in numeric if column < len(cells))

    count = next((index for index, cells in enumerate(rows) if is_data(cells)), len(rows) - 1)
    if count == 0 and len(rows[0]) > 2 and rows[0][0] == "":  # pandas, with an index and no names
        return 1
    has_header = count > 0 and len(rows[count - 1]) >= fields
    return count + 1 if options.header and not has_header else count


def _refuse_ragged(path: str, rows: list[_SampleRow]) -> None:
    """An adjacency list would otherwise be read as an edge list, without most of its edges."""
    plain = [row for row in rows if len(row.cells) > 1 or parse_id(row.cells[0]) is not None]
    for row in plain:
        if len(row.cells) != len(plain[0].cells):
            raise InputError(
                f"{path}, line {row.line}: has {len(row.cells)} fields, but line {plain[0].line} has "
                f"{len(plain[0].cells)}; if these are lists of neighbours, {_AS_ADJACENCY}, "
                f"or else {argument('columns')}"
            )


def _market_layout(file: TextFile, keywords: list[str], options: GraphOptions) -> GraphLayout:
    """``keywords`` follow %%MatrixMarket, as in "matrix coordinate real general"."""
    path = file.stream.path
    _, form, field, symmetry = [*keywords, "", "", "", ""][:4]
    size_line, text = next(dropwhile(_is_numbered_comment, file.numbered_lines()), (1, ""))
    sizes = [parse_id(cell) for cell in text.split()]
    if form != "coordinate" or len(sizes) != 3 or None in sizes:
        raise InputError(
            f"{path}: a graph in Matrix Market is in coordinate form, with a line of three sizes"
        )
    rows, columns, entries = (size or 0 for size in sizes)
    if rows != columns or rows >= 2**31:
        raise InputError(
            f"{path}: the matrix of a graph is square, with under 2^31 rows, not {rows} by {columns}"
        )
    advice = "check its line of sizes, or give an edge list, which has only the pages that are linked"
    require_here(_BYTES_PER_VERTEX * rows, f"{path}: its {rows:,} pages", advice)
    if options.weighted and (field == "complex" or symmetry == "skew-symmetric"):
        raise InputError(f"{path}: a {field} {symmetry} matrix has no weights that are real and not negative")
    fields = {"pattern": 2, "complex": 4}.get(field, 3)
    wanted = [0, 1, 2] if options.weighted and fields > 2 else [0, 1]
    return GraphLayout(
        EDGES,
        BLANKS,
        wanted,
        fields,
        size_line,
        vertices=rows,
        entries=entries,
        symmetric=symmetry != "general",
    )
