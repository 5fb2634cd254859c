"""Handing out the bytes of a region."""

from bisect import bisect

from mpimr.rma.messages import aligned


class FirstFitAllocator:
    """First fit, so that what streams through keeps to the same few addresses."""

    def __init__(self, start: int, stop: int) -> None:
        self.size = stop - start
        self._gaps = [(start, stop)]
        self._taken: dict[int, int] = {}

    def take(self, size: int) -> int | None:
        """Return an offset, or ``None`` if no gap is that large."""
        size = aligned(max(size, 1))
        for at, (start, stop) in enumerate(self._gaps):
            if size <= stop - start:
                self._gaps[at : at + 1] = [(start + size, stop)] * (size < stop - start)
                self._taken[start] = start + size
                return start
        return None

    def give_back(self, start: int) -> None:
        gaps, stop = self._gaps, self._taken.pop(start)
        low = high = bisect(gaps, (start, stop))
        if high < len(gaps) and gaps[high][0] == stop:
            stop, high = gaps[high][1], high + 1
        if low and gaps[low - 1][1] == start:
            start, low = gaps[low - 1][0], low - 1
        gaps[low:high] = [(start, stop)]
