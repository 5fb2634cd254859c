"""Allocating ranges of bytes within one region of a window."""

from bisect import bisect

ALIGNMENT = 64


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class FirstFitAllocator:
    """Allocates within ``start:stop``. First fit keeps streamed data to the same few cache lines."""

    def __init__(self, start: int, stop: int) -> None:
        self.size = stop - start
        self._gaps = [(start, stop)]  # in order
        self._allocated: dict[int, int] = {}  # the end of each, by its start

    def allocate(self, size: int) -> int | None:
        """Return an offset, or ``None`` if no gap is that large."""
        size = aligned(max(size, 1))
        for at, (start, stop) in enumerate(self._gaps):
            if size <= stop - start:
                self._gaps[at : at + 1] = [(start + size, stop)] if size < stop - start else []
                self._allocated[start] = start + size
                return start
        return None

    def free(self, start: int) -> None:
        gaps, stop = self._gaps, self._allocated.pop(start)
        low = high = bisect(gaps, (start, stop))
        if high < len(gaps) and gaps[high][0] == stop:  # join the gap after it
            _, stop = gaps[high]
            high += 1
        if low and gaps[low - 1][1] == start:  # and the one before
            low -= 1
            start, _ = gaps[low]
        gaps[low:high] = [(start, stop)]
