"""Screening: finding the nearest center of sixteen points at once in float32, with a proof that it is so.

A *tile* holds the sixteen points, with a row for each coordinate and a vector lane for each point. A screen
gives each point a label and a *margin*: how much farther every other center is, less all that rounding can
have hidden. Where the margin is positive, the label is the one that exact arithmetic would give.

All coordinates are ``(x - mean) * scale``, which is at most 1 in size for a point. In the error bounds below,
u is ``ROUNDING`` and d is the number of coordinates.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._jit import helper
from mpimr._simd import F32_LANES, VECTOR_BYTES, add_product, load, prefetch, splat, sqrt, store, where_less

Array = NDArray[Any]

ROUNDING = 2.0**-24  # the relative error of one float32 operation

# Centers are screened in groups of 4 or 8, whose sums fill eight registers. That hides the CPU's latency.
_GROUP_SIZE = VECTOR_BYTES // 8
_HUGE = 1e37  # a squared distance that stands for all larger ones


@helper
def center_table(centers: Array, mean: Array, scale: float) -> Array:
    """Return -2 times the centers, indexed by group, coordinate and place in the group.

    One more coordinate holds their squared norms. The last group is padded with centers that are too far
    away to be the nearest.
    """
    k, width = centers.shape
    table = np.empty(((k + _GROUP_SIZE - 1) // _GROUP_SIZE, width + 1, _GROUP_SIZE), np.float32)
    for j in range(len(table) * _GROUP_SIZE):
        norm = 0.0
        for f in range(width):
            value = np.float32((centers[j, f] - mean[f]) * scale if j < k else 1e19)
            table[j // _GROUP_SIZE, f, j % _GROUP_SIZE] = -2 * value
            norm += np.float64(value) * value
        table[j // _GROUP_SIZE, width, j % _GROUP_SIZE] = norm
    return table


@helper
def screen_by_products(
    tile: Array, table: Array, screened: Array, points: Array, prefetch_offset: int
) -> None:
    """Screen by |c|^2 - 2 x.c, which takes one operation a term. Meanwhile, prefetch the next ``points``.

    Adding |x|^2 gives the squared distance to within (d + 2) u (|x| + |c|)^2, and as |c| is at most
    |x| + distance, to within (d + 2) u (8 |x|^2 + 2 distance^2). That is too coarse only for centers
    that are very close together and far from the mean.
    """
    width = len(tile)
    line_items = 64 // points.itemsize  # in a cache line
    lines_per_group = min(2 * F32_LANES * width // (line_items * len(table)) + 1, width)
    best = second = splat(_HUGE)
    label = splat(0)
    for group in range(len(table)):
        for _ in range(lines_per_group):
            prefetch(points, prefetch_offset)
            prefetch_offset += line_items
        low, high = _splat_four(table, group, width, 0), _splat_four(table, group, width, _GROUP_SIZE - 4)
        for f in range(width):
            x = load(tile, f * F32_LANES)
            low = _add_products(low, x, _splat_four(table, group, f, 0))
            if _GROUP_SIZE > 4:
                high = _add_products(high, x, _splat_four(table, group, f, 4))
        best, second, label = _keep_nearest_of_four(low, group * _GROUP_SIZE, best, second, label)
        if _GROUP_SIZE > 4:
            best, second, label = _keep_nearest_of_four(high, group * _GROUP_SIZE + 4, best, second, label)
    norm = _squared_norms(tile)
    error = norm * splat((width + 4) * 9 * ROUNDING) + splat(width * 1e-36)
    _store_result(best + norm + error, second + norm - error, label, norm, width, screened)


@helper
def screen_by_differences(tile: Array, table: Array, screened: Array) -> None:
    """Screen by the sum of (x - c)^2: twice the work, but its error shrinks with the distance."""
    width = len(tile)
    best = second = splat(_HUGE)
    label = splat(0)
    for j in range(len(table) * _GROUP_SIZE):
        total = splat(0)
        for f in range(width):
            difference = add_product(
                load(tile, f * F32_LANES), splat(table[j // _GROUP_SIZE, f, j % _GROUP_SIZE]), splat(0.5)
            )
            total = add_product(total, difference, difference)
        best, second, label = _keep_nearest(total, j, best, second, label)
    _store_result(best, second, label, _squared_norms(tile), width, screened)


@helper
def _splat_four(table: Array, group: int, f: int, first: int) -> Any:
    """Return coordinate ``f`` of four centers of a group, each as a vector."""
    a, b = splat(table[group, f, first]), splat(table[group, f, first + 1])
    return a, b, splat(table[group, f, first + 2]), splat(table[group, f, first + 3])


@helper
def _add_products(totals: Any, x: Any, factors: Any) -> Any:
    """Return ``total + x * factor`` for each of four totals and factors."""
    a, b = add_product(totals[0], x, factors[0]), add_product(totals[1], x, factors[1])
    return a, b, add_product(totals[2], x, factors[2]), add_product(totals[3], x, factors[3])


@helper
def _keep_nearest_of_four(
    distances: Any, index: int, best: Any, second: Any, label: Any
) -> tuple[Any, Any, Any]:
    best, second, label = _keep_nearest(distances[0], index, best, second, label)
    best, second, label = _keep_nearest(distances[1], index + 1, best, second, label)
    best, second, label = _keep_nearest(distances[2], index + 2, best, second, label)
    return _keep_nearest(distances[3], index + 3, best, second, label)


@helper
def _keep_nearest(distance: Any, index: int, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    """Return the least distance, the second least and the nearest center, counting center ``index`` too."""
    farther = where_less(best, distance, distance, best)
    return (
        where_less(distance, best, distance, best),
        where_less(farther, second, farther, second),
        where_less(distance, best, splat(index), label),
    )


@helper
def _squared_norms(tile: Array) -> Any:
    norm = splat(0)
    for f in range(len(tile)):
        norm = add_product(norm, load(tile, f * F32_LANES), load(tile, f * F32_LANES))
    return norm


@helper
def _store_result(best: Any, second: Any, label: Any, norm: Any, width: int, screened: Array) -> None:
    """Store labels in the first row of ``screened``, and margins, which may be NaN, in the second.

    Rounding x and c to float32 moves a distance by at most u (2 |x| + distance). The arithmetic adds
    (d + a few) u of the distance, and underflow less than d 1e-18.
    """
    near, far = sqrt(best), sqrt(second)
    error = (near + far) * splat((width + 16) * ROUNDING) + sqrt(norm) * splat(5 * ROUNDING)
    store(screened, 0, label)
    store(screened, F32_LANES, far - near - error - splat(width * 1e-18))
