"""What jobs have in common: their options, and how they are run."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Exit, Option

import mpimr
from mpimr._errors import current_spelling, using_spelling
from mpimr._text import printable
from mpimr.cli.groups import option_group

Partitions = Annotated[
    int | None, Option(metavar="N", help="Pieces to cut the input into.  [default: by its size]")
]
Output = Annotated[
    str | None, Option("--output", "-o", metavar="FILE", help="Write the result: .h5, .csv or .npy.")
]
Json = Annotated[bool, Option("--json", help="Print the summary as JSON.")]
Plot = Annotated[str | None, Option(metavar="FILE", help="Draw a picture: .png, .pdf, .svg or .jpg.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress, notes or warnings.")]
Top = Annotated[int, Option(metavar="N", min=0, help="Show this many; 0 shows all. A result file has all.")]
MaxIter = Annotated[int, Option(metavar="N", help="The most iterations.")]


class Schedules(StrEnum):
    STATIC = "static"
    RANDOM = "random"
    DYNAMIC = "dynamic"


Schedule = Annotated[Schedules, Option(help="Deal tasks by size, at random, or as workers fall idle.")]


Tables = Annotated[
    list[str],
    Argument(
        metavar="TABLE...",
        help="Delimited text, .npy, HDF5, Parquet or Matrix Market: files, globs, folders or .pf files.",
    ),
]
Columns = Annotated[
    str | None,
    Option(
        metavar="LIST", help="Names, or positions from 0, such as x,y or 1-9.  [default: all with numbers]"
    ),
]
SkipRows = Annotated[int, Option(metavar="N", help="Lines or rows to pass over at the top of each file.")]
DatasetName = Annotated[
    str | None, Option("--dataset", metavar="NAME", help="The array to read in an HDF5 file.")
]
DropMissing = Annotated[bool, Option("--drop-missing", help="Leave out rows that have a missing value.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row names the columns.")
]
Delimiter = Annotated[
    str | None, Option(metavar="CHAR", help="What separates fields: a character, tab or space.")
]
Decimal = Annotated[str | None, Option(metavar="CHAR", help="The decimal mark: a point or a comma.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The encoding of text files.")]


def _layout(
    skip_rows: SkipRows = 0,
    skip_footer: Annotated[
        int | None, Option(metavar="N", help="Lines to pass over at the end of a text file.")
    ] = None,
    header: Header = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Only the signature is used."""


def _selection(
    columns: Columns = None, dataset: DatasetName = None, drop_missing: DropMissing = False
) -> None:
    """Likewise."""


Group = dict[str, Any]  # arguments of mpimr.io.table
with_layout, with_selection = option_group("layout", _layout), option_group("selection", _selection)


def table(paths: list[str], selection: Group, layout: Group) -> Group:
    return {"paths": paths, **selection, "columns": column_list(selection["columns"]), **layout}


def run_job(job: Callable[[Any], Any], running: dict[str, Any], show: Callable[[Any], str]) -> None:
    """Run ``job`` with these arguments of ``mpimr.run``, and print the summary that it returns."""
    spelling = current_spelling()

    def main(mr: Any) -> Any:
        with using_spelling(spelling):  # rank 0 may be another process
            return job(mr)

    with reporting_disk_errors():
        summary = mpimr.run(main, **running)
        if summary is not None:
            text, encoding = (
                "\n".join(map(printable, show(summary).split("\n"))),
                sys.stdout.encoding or "utf-8",
            )
            print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


@contextmanager
def reporting_disk_errors() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # typer ends quietly
    except OSError as error:  # such as a full disk, which is no fault in the code
        print(printable(f"mpimr: cannot write: {' '.join(str(error).split())}"), file=sys.stderr)
        raise Exit(1) from None


def figures(own: dict[str, str], summary: dict[str, Any]) -> list[str]:
    """The lines at the top of a summary."""
    lines = list(own.items())
    if "iterations" in summary:
        lines.append(
            ("iterations", f"{summary['iterations']} ({'' if summary['converged'] else 'not '}converged)")
        )
    return [
        f"{label:12}{text}" for label, text in [*lines, *(("wrote", path) for path in summary["written"])]
    ]


def aligned(rows: list[list[str]], text_columns: int = 1) -> list[str]:
    """The lines of a table. The first columns are set to the left, and the others to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if at < text_columns else cell.rjust(width)
            for at, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def column_list(text: str | None) -> list[str | int] | None:
    """Split ``--columns``. A range is always of positions; anything else may be a name."""
    if text is None:
        return None
    columns: list[str | int] = []
    for item in map(str.strip, text.split(",")):
        ends = re.fullmatch(r"(\d{1,6})-(\d{1,6})", item)
        columns += range(int(ends[1]), int(ends[2]) + 1) if ends and int(ends[1]) <= int(ends[2]) else [item]
    return columns
