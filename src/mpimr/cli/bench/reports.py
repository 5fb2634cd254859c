"""What the commands of ``mpimr bench`` share: some options, and printing and saving a report."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Annotated

from typer import Option

import mpimr
from mpimr.cli.job import reporting_disk_errors
from mpimr.cli.printing import Formatter, Summary, print_summary
from mpimr.launch.environment import is_first_rank
from mpimr.launch.subsets import launched_workers

FORMAT_VERSION = 1
_DEFAULT_MAX_WORKERS = 4

WorkerCounts = Annotated[
    str | None,
    Option(
        "--workers", "-w", metavar="LIST", help="Numbers of workers.  [default: 1,2,4, or up to all launched]"
    ),
]
Warmup = Annotated[int, Option(metavar="N", min=0, help="Runs that come first, and are not counted.")]
Repeats = Annotated[int, Option(metavar="N", min=1, help="Report the median of this many runs.")]
ReportFile = Annotated[str | None, Option("--output", "-o", metavar="FILE", help="Write the report: .json.")]


def run_study(
    study: Callable[[], Summary | None],
    formatter: Formatter,
    draw: Callable[[str, Summary], None],
    *,
    output: str | None,
    as_json: bool,
    plot: str | None,
    job: Sequence[str] = (),
) -> Summary | None:
    """Call ``study``, then print, save and draw its report. Returns it; ``None`` on all ranks but the first.

    ``output`` and ``plot`` are checked first. Neither may be a file that the words of ``job`` name.
    """
    from mpimr.apps import _plots

    with reporting_disk_errors():
        if is_first_rank():
            inputs = list(filter(os.path.isfile, job))
            _plots.check(plot, inputs)
            if output is not None:
                mpimr.io.check_output(output, inputs, [".json"])
        if (report := study()) is None:
            return None
        report = {"format_version": FORMAT_VERSION, **report}
        print_summary(report, formatter, as_json)
        if output is not None:
            with mpimr.io.replacing(output) as temporary:
                temporary.write_text(json.dumps(report, indent=1) + "\n")
        if plot is not None:
            draw(plot, report)
    return report


def parse_counts(option: str, text: str) -> list[int]:
    """Return the distinct numbers of a list such as ``1,2,4``, sorted."""
    items = [item.strip() for item in text.split(",")]
    if not all(item.isdecimal() and int(item) > 0 for item in items):
        raise mpimr.InputError(f"{option} must be numbers from 1 up, such as 1,2,4, not {text!r}")
    return sorted(set(map(int, items)))


def worker_counts(text: str | None) -> list[int]:
    """Parse ``--workers``. The default is the powers of two below the number launched, and that number."""
    counts = [] if text is None else parse_counts("--workers", text)
    largest = launched_workers(counts) or _DEFAULT_MAX_WORKERS
    return counts or sorted({largest, *(2**power for power in range(largest.bit_length()))})


def format_seconds(seconds: float) -> str:
    return f"{seconds:,.1f}" if seconds >= 100 else f"{seconds:.3f}"
