"""Where a rank's time goes, and which bytes it moves."""

from collections import defaultdict
from time import perf_counter
from typing import NamedTuple

UNCOUNTED = ""  # the part for bookkeeping that belongs to no other


class Reading(NamedTuple):
    seconds: dict[str, float]  # by part
    handled: dict[str, int]  # bytes, by part
    crossed: dict[tuple[int, int], int]  # bytes, by the ranks whose memory they left and entered


class Meter:
    """A stopwatch for each part of the work. One runs at a time: an inner part stops the outer."""

    def __init__(self, part: str) -> None:
        self.handled: dict[str, int] = defaultdict(int)
        self.crossed: dict[tuple[int, int], int] = defaultdict(int)
        self._seconds: dict[str, float] = defaultdict(float)
        self._parts = [part]
        self._since = perf_counter()

    def __call__(self, part: str) -> "Meter":
        """Start ``part``, which the end of a ``with`` block stops."""
        self._charge()
        self._parts.append(part)
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        self._charge()
        self._parts.pop()

    def read(self) -> Reading:
        self._charge()
        self._seconds.pop(UNCOUNTED, None)
        return Reading(dict(self._seconds), dict(self.handled), dict(self.crossed))

    def _charge(self) -> None:
        now = perf_counter()
        self._seconds[self._parts[-1]] += now - self._since
        self._since = now
