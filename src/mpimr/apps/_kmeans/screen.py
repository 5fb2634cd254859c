"""Finding the nearest center of sixteen points at once in float32, with a proof that it is the nearest.

A *tile* holds the points by coordinate and lane. A screen gives each a label and a *margin*: how much
farther every other center is, less all that rounding can have hidden. Where the margin is positive,
the label is the one that exact arithmetic would give. All coordinates are ``(x - middle) * scale``,
which is at most 1 in size for a point. Below, u is ``ROUNDING`` and d the number of coordinates.
"""

from typing import Any

import numpy as np

from mpimr._jit import helper
from mpimr._simd import F32_LANES, VECTOR_BYTES, add_product, load, prefetch, splat, sqrt, store, where_less
from mpimr.apps._kmeans.space import Array

ROUNDING = 2.0**-24  # of one float32 operation, relative

_GROUP = VECTOR_BYTES // 8  # centers screened together: their sums fill eight registers, which hides latency
_FAR = 1e37  # a squared distance that stands for all larger ones


@helper
def tabulate(centers: Array, middle: Array, scale: float) -> Array:
    """-2 times the centers, by group, coordinate and member; and as a last coordinate their squared norms.

    The last group is filled up with centers that are too far away to win.
    """
    k, width = centers.shape
    table = np.empty(((k + _GROUP - 1) // _GROUP, width + 1, _GROUP), np.float32)
    for j in range(len(table) * _GROUP):
        norm = 0.0
        for f in range(width):
            value = np.float32((centers[j, f] - middle[f]) * scale if j < k else 1e19)
            table[j // _GROUP, f, j % _GROUP] = -2 * value
            norm += np.float64(value) * value
        table[j // _GROUP, width, j % _GROUP] = norm
    return table


@helper
def screen_by_products(tile: Array, table: Array, found: Array, points: Array, ahead: int) -> None:
    """Screen by |c|^2 - 2 x.c, one operation a term, while fetching ``points`` from the item ``ahead``.

    Adding |x|^2 gives the squared distance to within (d + 2) u (|x| + |c|)^2, and as |c| is at most
    |x| + distance, to within (d + 2) u (8 |x|^2 + 2 distance^2). That is too coarse only for centers
    that are very close together and far from the middle.
    """
    width = len(tile)
    line = 64 // points.itemsize
    lines = min(2 * F32_LANES * width // (line * len(table)) + 1, width)
    best = second = splat(_FAR)
    label = splat(0)
    for group in range(len(table)):
        for _ in range(lines):
            prefetch(points, ahead)
            ahead += line
        low, high = _four(table, group, width, 0), _four(table, group, width, _GROUP - 4)
        for f in range(width):
            x = load(tile, f * F32_LANES)
            low = _plus(low, x, _four(table, group, f, 0))
            if _GROUP > 4:
                high = _plus(high, x, _four(table, group, f, 4))
        best, second, label = _rank_four(low, group * _GROUP, best, second, label)
        if _GROUP > 4:
            best, second, label = _rank_four(high, group * _GROUP + 4, best, second, label)
    norm = _squared_norms(tile)
    doubt = norm * splat((width + 4) * 9 * ROUNDING) + splat(width * 1e-36)
    _conclude(best + norm + doubt, second + norm - doubt, label, norm, width, found)


@helper
def screen_by_differences(tile: Array, table: Array, found: Array) -> None:
    """Screen by the sum of (x - c)^2: twice the work, but its error shrinks with the distance."""
    width = len(tile)
    best = second = splat(_FAR)
    label = splat(0)
    for j in range(len(table) * _GROUP):
        total = splat(0)
        for f in range(width):
            difference = add_product(
                load(tile, f * F32_LANES), splat(table[j // _GROUP, f, j % _GROUP]), splat(0.5)
            )
            total = add_product(total, difference, difference)
        best, second, label = _rank(total, j, best, second, label)
    _conclude(best, second, label, _squared_norms(tile), width, found)


@helper
def _four(table: Array, group: int, f: int, first: int) -> Any:
    a, b = splat(table[group, f, first]), splat(table[group, f, first + 1])
    return a, b, splat(table[group, f, first + 2]), splat(table[group, f, first + 3])


@helper
def _plus(totals: Any, x: Any, factors: Any) -> Any:
    a, b = add_product(totals[0], x, factors[0]), add_product(totals[1], x, factors[1])
    return a, b, add_product(totals[2], x, factors[2]), add_product(totals[3], x, factors[3])


@helper
def _rank_four(distances: Any, index: int, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    best, second, label = _rank(distances[0], index, best, second, label)
    best, second, label = _rank(distances[1], index + 1, best, second, label)
    best, second, label = _rank(distances[2], index + 2, best, second, label)
    return _rank(distances[3], index + 3, best, second, label)


@helper
def _rank(distance: Any, index: int, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    loser = where_less(best, distance, distance, best)
    return (
        where_less(distance, best, distance, best),
        where_less(loser, second, loser, second),
        where_less(distance, best, splat(index), label),
    )


@helper
def _squared_norms(tile: Array) -> Any:
    norm = splat(0)
    for f in range(len(tile)):
        norm = add_product(norm, load(tile, f * F32_LANES), load(tile, f * F32_LANES))
    return norm


@helper
def _conclude(best: Any, second: Any, label: Any, norm: Any, width: int, found: Array) -> None:
    """Store labels in the first row of ``found``, and margins, which may be NaN, in the second.

    Rounding x and c to float32 moves a distance by at most u (2 |x| + distance). The arithmetic adds
    (d + a few) u of the distance, and underflow less than d 1e-18.
    """
    near, far = sqrt(best), sqrt(second)
    error = (near + far) * splat((width + 16) * ROUNDING) + sqrt(norm) * splat(5 * ROUNDING)
    store(found, 0, label)
    store(found, F32_LANES, far - near - error - splat(width * 1e-18))
