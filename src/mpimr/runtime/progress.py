"""Showing a loop's progress on standard error: a bar on a terminal, plain lines in a log."""

import numbers
import sys
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from mpimr.runtime.loop import Loop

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
            steps = f"{loop.iterations} iteration{'' if loop.iterations == 1 else 's'}"
            self._print(loop, f"{'converged' if loop.converged else 'stopped'} after {steps}")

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
        after = f" {loop.iterations}/{self._total}, {loop.seconds:.1f} s{self._metric(loop)}"
        room = min(40, self._console.width - len(before) - len(after))
        if room < 5:
            self._draw((before + after)[: self._console.width])
            return
        with self._console.capture() as bar:
            self._console.print(ProgressBar(self._total, loop.iterations, width=room), end="")
        self._draw(before + bar.get() + after)

    def _draw(self, line: str) -> None:
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)


def _name(loop: "Loop") -> str:
    return loop.name or "iterate"
