"""Printing a command's summary, as JSON or as text for a person to read."""

import json
import sys
from collections.abc import Callable, Iterable
from typing import Any

from mpimr._text import printable

Summary = dict[str, Any]  # what --json prints
Formatter = Callable[[Summary], Iterable[str]]  # gives the lines that are printed otherwise


def print_summary(summary: Summary, formatter: Formatter, as_json: bool) -> None:
    """Print a summary. Control characters are escaped, as are those that the terminal's encoding lacks."""
    text = json.dumps(summary) if as_json else "\n".join(map(printable, formatter(summary)))
    encoding = sys.stdout.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)


def heading(summary: Summary, **fields: str) -> Iterable[str]:
    """Yield the first lines of an application's summary: ``fields``, the iterations and the files written."""
    if "iterations" in summary:
        outcome = "converged" if summary["converged"] else "not converged"
        fields["iterations"] = f"{summary['iterations']} ({outcome})"
    for label, text in fields.items():
        yield f"{label:12}{text}"
    for path in summary["written"]:
        yield f"wrote       {path}"


def table(rows: list[list[str]], text_columns: int = 1) -> Iterable[str]:
    """Yield the lines of a table. The first ``text_columns`` are aligned left, and the others right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = [
            cell.ljust(width) if position < text_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ]
        yield "  ".join(cells).rstrip()
