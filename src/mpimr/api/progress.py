"""Showing a loop's progress on standard error: a bar on a terminal or in a notebook, plain lines in a log."""

import numbers
import sys
from typing import TYPE_CHECKING, Self

from mpimr._text import printable

if TYPE_CHECKING:
    from mpimr.driver.loop import Loop

_REDRAW_SECONDS = 0.1
# Log lines start after a second, and thin out to one a minute.
_FIRST_LINE_SECONDS, _LONGEST_GAP_SECONDS = 1.0, 60.0


class Progress:
    """Shows nothing; the base of those that do."""

    unit = "iteration"

    def __init__(self, total: int, metric_name: str) -> None:
        self._total = total
        self._metric_name = metric_name
        self._due = float("inf")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leave the terminal as it was."""

    def update(self, loop: "Loop") -> None:
        if loop.seconds >= self._due:
            self._show(loop)

    def finish(self, loop: "Loop") -> None:
        """Say how the loop ended."""

    def _show(self, loop: "Loop") -> None:
        raise NotImplementedError


class Lines(Progress):
    def __init__(self, total: int, metric_name: str) -> None:
        super().__init__(total, metric_name)
        self._due = _FIRST_LINE_SECONDS

    def finish(self, loop: "Loop") -> None:
        # A short loop without a name is likely one of many, and would flood the log.
        if loop.name or loop.seconds >= _FIRST_LINE_SECONDS:
            self._print_end(loop)

    def _print_end(self, loop: "Loop") -> None:
        steps = f"{loop.iterations} iteration{'' if loop.iterations == 1 else 's'}"
        self._print(loop, f"{'converged' if loop.converged else 'stopped'} after {steps}")

    def _counts(self, loop: "Loop") -> str:
        return f"{loop.iterations}/{self._total}, {loop.seconds:.1f} s{self._metric(loop)}"

    def _show(self, loop: "Loop") -> None:
        self._due = loop.seconds + min(loop.seconds, _LONGEST_GAP_SECONDS)
        self._print(loop, f"{self.unit} {loop.iterations} of {self._total}")

    def _metric(self, loop: "Loop") -> str:
        last = loop.history[-1] if loop.history else None
        return f", {self._metric_name} {float(last):.6g}" if isinstance(last, numbers.Real) else ""

    def _print(self, loop: "Loop", news: str) -> None:
        print(f"{_name(loop)}: {news}, {loop.seconds:.2f} s{self._metric(loop)}", file=sys.stderr, flush=True)


class Bar(Lines):
    """One line, redrawn in place.

    It is drawn from the loop itself: rich's ``Live`` would add a thread, and hide a cursor that
    stays hidden if the run is killed.
    """

    def __init__(self, total: int, metric_name: str, columns: int) -> None:
        from rich.console import Console

        super().__init__(total, metric_name)
        self._due = 0.0
        self._console = Console(stderr=True, force_terminal=True, width=columns - 1, highlight=False)

    def __exit__(self, *_: object) -> None:
        self._draw("")

    def finish(self, loop: "Loop") -> None:
        self._draw("")
        super().finish(loop)

    def _show(self, loop: "Loop") -> None:
        from rich.progress_bar import ProgressBar

        self._due = loop.seconds + _REDRAW_SECONDS
        before = f"{_name(loop)} "
        after = f" {self._counts(loop)}"
        room = min(40, self._console.width - len(before) - len(after))
        if room < 5:
            self._draw((before + after)[: self._console.width])
            return
        with self._console.capture() as bar:
            self._console.print(ProgressBar(self._total, loop.iterations, width=room), end="")
        self._draw(before + bar.get() + after)

    def _draw(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


class CellBar(Lines):
    """A notebook obeys a carriage return, but cannot erase a line. So the last bar stays."""

    def __init__(self, total: int, metric_name: str) -> None:
        super().__init__(total, metric_name)
        self._due, self._drawn = _REDRAW_SECONDS, 0

    def __exit__(self, *_: object) -> None:
        if self._drawn:
            print(file=sys.stderr, flush=True)

    def finish(self, loop: "Loop") -> None:
        if self._drawn:
            print("\r", " " * self._drawn, end="\r", file=sys.stderr)
        if self._drawn or loop.name:
            self._print_end(loop)
        self._drawn = 0

    def _show(self, loop: "Loop") -> None:
        self._due = loop.seconds + _REDRAW_SECONDS
        bar = ("█" * (20 * loop.iterations // self._total)).ljust(20, "·")
        line = f"{_name(loop)} {bar} {self._counts(loop)}".ljust(self._drawn)
        print(f"\r{line}", end="", file=sys.stderr, flush=True)
        self._drawn = len(line)


def _name(loop: "Loop") -> str:
    return printable(str(loop.name or "iterate"))
