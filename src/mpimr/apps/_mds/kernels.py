"""One pass over a block gives both the stress of a map and the sums of its Guttman transform.

Coordinates are stored by dimension, in rows padded to a multiple of three, with room after each.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper
from mpimr._simd import WIDE_LANES, add_product, if_less, lane_sum, load, load_wide, splat_like, sqrt, store


@helper
def _splats(axes: Any, axis: int, item: int) -> Any:
    return (
        splat_like(axes, axes[axis, item]),
        splat_like(axes, axes[axis + 1, item]),
        splat_like(axes, axes[axis + 2, item]),
    )


@helper
def _distances(axes: Any, item: int, start: int, out: Any) -> None:
    for j in range(start, axes.shape[1], WIDE_LANES):
        square = splat_like(axes, 0)
        for axis in range(len(axes)):
            gap = splat_like(axes, axes[axis, item]) - load(axes, axis * axes.shape[1] + j)
            square = add_product(square, gap, gap)
        store(out, j, sqrt(square))


@helper
def _row(
    cells: Any, weights: Any, row: int, axis: int, axes: Any, sums: Any, distances: Any, ahead: bool
) -> Any:
    """Three axes of one row. With ``ahead``, ``distances`` is replaced by those of the next row.

    A root and then a quotient take long to come out, so the roots are taken one row early.
    """
    zero, width = splat_like(axes, 0), cells.shape[1]
    a, b, c = axis * width, (axis + 1) * width, (axis + 2) * width
    x, y, z = _splats(axes, axis, row)
    next_x, next_y, next_z = _splats(axes, axis, min(row + 1, width - 1))
    stress = spread = sum_x = sum_y = sum_z = zero
    for j in range((row + 1) // WIDE_LANES * WIDE_LANES, width, WIDE_LANES):
        wanted, distance = load_wide(cells, row * width + j), load(distances, j)
        other_x, other_y, other_z = load(axes, a + j), load(axes, b + j), load(axes, c + j)
        if weights is None:
            distance, pull = if_less(wanted, zero, zero, distance), if_less(wanted, zero, zero, wanted)
            error = distance - pull
            stress, spread = add_product(stress, error, error), add_product(spread, distance, distance)
        else:
            weight, error = load_wide(weights, row * width + j), distance - wanted
            stress, spread = (
                add_product(stress, weight * error, error),
                add_product(spread, weight * distance, distance),
            )
            pull = weight * wanted
        pull = if_less(zero, distance, pull / distance, zero)
        if ahead:
            dx, dy, dz = next_x - other_x, next_y - other_y, next_z - other_z
            store(distances, j, sqrt(add_product(add_product(dx * dx, dy, dy), dz, dz)))
        dx, dy, dz = other_x - x, other_y - y, other_z - z
        sum_x, sum_y, sum_z = (
            add_product(sum_x, dx, pull),
            add_product(sum_y, dy, pull),
            add_product(sum_z, dz, pull),
        )
        store(sums, a + j, add_product(load(sums, a + j), dx, pull))
        store(sums, b + j, add_product(load(sums, b + j), dy, pull))
        store(sums, c + j, add_product(load(sums, c + j), dz, pull))
    sums[axis, row] -= lane_sum(sum_x)
    sums[axis + 1, row] -= lane_sum(sum_y)
    sums[axis + 2, row] -= lane_sum(sum_z)
    return lane_sum(stress), lane_sum(spread)


def _pass(cells: Any, weights: Any, first: int, all_axes: Any, all_sums: Any) -> tuple[float, float]:
    """Fill in the block's sums. Return its stress, and its sum of squared distances in the map."""
    width = cells.shape[1]
    axes, sums, distances = (
        np.empty((len(all_axes), width)),
        np.zeros((len(all_axes), width)),
        np.empty(width),
    )
    for axis in range(len(axes)):  # these copies are aligned for vectors
        for j in range(width):
            axes[axis, j] = all_axes[axis, first + j]
    stress = spread = 0.0
    _distances(axes, 0, 0, distances)
    for row in range(len(cells)):
        if len(axes) == 3:
            error, squares = _row(cells, weights, row, 0, axes, sums, distances, True)
        else:
            _distances(axes, row, row // WIDE_LANES * WIDE_LANES, distances)
            for axis in range(0, len(axes), 3):
                error, squares = _row(cells, weights, row, axis, axes, sums, distances, False)
        stress, spread = stress + error, spread + squares
    for axis in range(len(axes)):
        for j in range(width):
            all_sums[axis, first + j] = sums[axis, j]
    return stress, spread


@cache
def guttman(cells: np.dtype[Any], weighted: bool) -> Any:
    weights = array(cells, 2) if weighted else numba.types.none
    rest = numba.int64, array(np.float64, 2), array(np.float64, 2, writable=True)
    return compile_kernel(_pass, array(cells, 2), weights, *rest)
