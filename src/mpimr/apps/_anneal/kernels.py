"""The soft assignment of points to clusters, a block of points at a time, with a point to a vector lane."""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper

_BLOCK = 128


@helper
def _exp(x: float) -> float:
    """For ``x <= 0``, to 1e-9 of its value or 1e-17, in plain arithmetic, which can be vectorised."""
    small = max(x, -40.0) / 128
    value = 1.0
    for order in (9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0):
        value = 1.0 + value * small * (1 / order)
    for _ in range(7):
        value *= value
    return value if x > -40.0 else 0.0


def _soft_sums(
    points: Any, mean: Any, scale: float, centers: Any, axes: Any, priors: Any, heat: float
) -> Any:
    """Each cluster's mass, its sum of offsets, and that of offsets times their part along its axis.

    Points are taken as ``(x - mean) * scale``. Memberships go as ``exp(prior - squared distance / heat)``.
    """
    count, width = centers.shape
    out = np.zeros((count, 1 + 2 * width))
    block, shares = np.empty((width, _BLOCK)), np.empty((count, _BLOCK))
    top, total, along = np.empty(_BLOCK), np.empty(_BLOCK), np.empty(_BLOCK)
    for first in range(0, len(points), _BLOCK):
        size = min(_BLOCK, len(points) - first)
        for i in range(size):
            for f in range(width):
                block[f, i] = (points[first + i, f] - mean[f]) * scale
        top[:], total[:] = -np.inf, 0.0
        for c in range(count):
            share = shares[c]
            share[:] = priors[c]
            for f in range(width):
                column, middle = block[f], centers[c, f]
                for i in range(size):
                    share[i] -= (column[i] - middle) ** 2 * (1 / heat)
            for i in range(size):
                top[i] = share[i] if share[i] > top[i] else top[i]
        for c in range(count):
            share = shares[c]
            for i in range(size):
                share[i] = _exp(share[i] - top[i])
                total[i] += share[i]
        for i in range(size):
            total[i] = 1 / total[i]
        for c in range(count):
            share, mass = shares[c], 0.0
            for i in range(size):
                share[i] *= total[i]
                mass += share[i]
                along[i] = 0.0
            out[c, 0] += mass
            for f in range(width):
                column, middle, part = block[f], centers[c, f], axes[c, f]
                for i in range(size):
                    along[i] += (column[i] - middle) * part
            for f in range(width):
                column, middle, offsets, turned = block[f], centers[c, f], 0.0, 0.0
                for i in range(size):
                    offset = share[i] * (column[i] - middle)
                    offsets += offset
                    turned += offset * along[i]
                out[c, 1 + f] += offsets
                out[c, 1 + width + f] += turned
    return out


@cache
def soft_sums(dtype: np.dtype[Any]) -> Any:
    row, rows = array(np.float64, 1), array(np.float64, 2)
    return compile_kernel(
        _soft_sums, array(dtype, 2), row, numba.float64, rows, rows, row, numba.float64, reorder=True
    )
