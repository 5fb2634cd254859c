"""The kernel of the histogram: counting the bytes of pixels in place, without unpacking them first."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from mpimr._jit import array, compile_kernel

_COPIES = 4  # of the counters, so that equal neighbouring pixels do not wait for each other's increments


def count_values(pixels: NDArray[np.uint8]) -> NDArray[np.int64]:
    """Return the (3, 256) counts of pixels of the shape (rows, columns, 3).

    Rows and colours may run backwards in memory, as they do in a BMP file, but colours must be adjacent.
    """
    row_order, _, colour_order = (1 if stride > 0 else -1 for stride in pixels.strides)
    forward = pixels[::row_order, :, ::colour_order]
    (height, width, _), (row_stride, pixel_stride, _) = forward.shape, forward.strides
    data = as_strided(forward, ((height - 1) * row_stride + (width - 1) * pixel_stride + 3,), (1,))
    counts = np.zeros((_COPIES, 3, 256), np.int64)
    _kernel()(data, height, row_stride, width, pixel_stride, counts)
    totals: NDArray[np.int64] = counts.sum(axis=0)[::colour_order]
    return totals


def _count(data: Any, height: int, row_stride: int, width: int, pixel_stride: int, counts: Any) -> None:
    flat = counts.reshape(-1)
    for row in range(height):
        offset = row * row_stride
        for _ in range(width // _COPIES):
            for copy in range(_COPIES):
                for colour in range(3):
                    flat[(3 * copy + colour) * 256 + np.uint32(data[np.uint64(offset + colour)])] += 1
                offset += pixel_stride
        for _ in range(width % _COPIES):
            for colour in range(3):
                counts[0, colour, data[offset + colour]] += 1
            offset += pixel_stride


@cache
def _kernel() -> Any:
    size, counts = numba.int64, array(np.int64, 3, writable=True)
    return compile_kernel(_count, array(np.uint8, 1), size, size, size, size, counts)
