"""The kernel of a regression on pairs (x, y) of signed bytes: the sums in a line's normal equations."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._jit import array, compile_kernel

_CHUNK_PAIRS = 1 << 16  # their sums fit 32 bits, of which a vector holds twice as many as of 64


def pair_sums(pairs: NDArray[np.int8]) -> NDArray[np.int64]:
    """Return the number of rows (x, y) of ``pairs``, and the sums of x, y, xx, xy and yy."""
    sums = np.array([len(pairs), 0, 0, 0, 0, 0], np.int64)
    _kernel()(np.require(pairs.ravel().view("<i2"), np.int16, ("C", "A")), sums[1:])
    return sums


def _add_sums(pairs: NDArray[np.int16], sums: NDArray[np.int64]) -> None:
    """Each pair is one little-endian number, whose low byte is x."""
    for start in range(0, len(pairs), _CHUNK_PAIRS):
        chunk = pairs[start : start + _CHUNK_PAIRS]
        sum_x = sum_y = sum_xx = sum_xy = sum_yy = np.int32(0)
        for i in range(len(chunk)):
            x, y = np.int32(np.int8(chunk[i])), np.int32(chunk[i] >> 8)
            sum_x, sum_y = np.int32(sum_x + x), np.int32(sum_y + y)
            sum_xx, sum_xy = np.int32(sum_xx + x * x), np.int32(sum_xy + x * y)
            sum_yy = np.int32(sum_yy + y * y)
        for i, total in enumerate((sum_x, sum_y, sum_xx, sum_xy, sum_yy)):
            sums[i] += total


@cache
def _kernel() -> Any:
    return compile_kernel(_add_sums, array(np.int16, 1), array(np.int64, 1, writable=True))
