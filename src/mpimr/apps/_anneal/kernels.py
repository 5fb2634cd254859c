"""The soft assignment of points to clusters, for deterministic annealing.

Points are handled a block at a time, and the innermost loops run over the points of a block, so that LLVM
vectorises them. In the loops, ``i`` counts points, ``j`` clusters and ``f`` features (columns).
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper

_BLOCK_POINTS = 128


@helper
def _exp(x: float) -> float:
    """Return ``exp(x)`` for ``x <= 0``, to within 1e-9 of its value or 1e-17.

    It squares the Taylor series of ``exp(x / 128)`` seven times. Unlike a call of the C library, this
    can be vectorised.
    """
    reduced = max(x, -40.0) / 128
    value = 1.0
    for order in (9.0, 8.0, 7.0, 6.0, 5.0, 4.0, 3.0, 2.0, 1.0):
        value = 1.0 + value * reduced * (1 / order)
    for _ in range(7):
        value *= value
    return value if x > -40.0 else 0.0


def _soft_sums(
    points: Any, mean: Any, scale: float, centers: Any, axes: Any, log_priors: Any, temperature: float
) -> Any:
    """Return a row of sums over the points for each cluster: of p, of p d, and of p d (d . axis).

    p is a point's membership in the cluster, and d its offset from the center. Points are taken as
    ``(x - mean) * scale``. Memberships are proportional to ``exp(log_prior - |d|^2 / temperature)``. The last
    sum is the cluster's scatter matrix times its axis: one step of a power iteration.
    """
    count, width = centers.shape
    out = np.zeros((count, 1 + 2 * width))
    block, memberships = np.empty((width, _BLOCK_POINTS)), np.empty((count, _BLOCK_POINTS))
    max_log, total, projection = np.empty(_BLOCK_POINTS), np.empty(_BLOCK_POINTS), np.empty(_BLOCK_POINTS)
    for first in range(0, len(points), _BLOCK_POINTS):
        size = min(_BLOCK_POINTS, len(points) - first)
        for i in range(size):
            for f in range(width):
                block[f, i] = (points[first + i, f] - mean[f]) * scale
        max_log[:], total[:] = -np.inf, 0.0
        for j in range(count):  # the logarithms of the memberships
            membership = memberships[j]
            membership[:] = log_priors[j]
            for f in range(width):
                column, center = block[f], centers[j, f]
                for i in range(size):
                    membership[i] -= (column[i] - center) ** 2 * (1 / temperature)
            for i in range(size):
                max_log[i] = membership[i] if membership[i] > max_log[i] else max_log[i]
        for j in range(count):  # less their maximum, so that they do not all underflow
            membership = memberships[j]
            for i in range(size):
                membership[i] = _exp(membership[i] - max_log[i])
                total[i] += membership[i]
        for i in range(size):
            total[i] = 1 / total[i]
        for j in range(count):  # normalise them, and add to the sums
            membership, mass = memberships[j], 0.0
            for i in range(size):
                membership[i] *= total[i]
                mass += membership[i]
                projection[i] = 0.0
            out[j, 0] += mass
            for f in range(width):
                column, center, axis = block[f], centers[j, f], axes[j, f]
                for i in range(size):
                    projection[i] += (column[i] - center) * axis
            for f in range(width):
                column, center, offsets, weighted_offsets = block[f], centers[j, f], 0.0, 0.0
                for i in range(size):
                    offset = membership[i] * (column[i] - center)
                    offsets += offset
                    weighted_offsets += offset * projection[i]
                out[j, 1 + f] += offsets
                out[j, 1 + width + f] += weighted_offsets
    return out


@cache
def soft_sums(dtype: np.dtype[Any]) -> Any:
    """Return the compiled ``_soft_sums`` for points of ``dtype``."""
    vector, matrix = array(np.float64, 1), array(np.float64, 2)
    return compile_kernel(
        _soft_sums,
        array(dtype, 2),
        vector,
        numba.float64,
        matrix,
        matrix,
        vector,
        numba.float64,
        reorder=True,
    )
