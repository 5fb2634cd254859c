"""One pass over a block gives both the stress of a map and the sums of its Guttman transform.

Coordinates are stored by dimension, in rows padded to a multiple of three, with room after each.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel
from mpimr._simd import WIDE_LANES, add_product, if_less, lane_sum, load, load_wide, splat_like, sqrt, store


def _pass(cells: Any, weights: Any, first: int, axes: Any, sums: Any) -> tuple[float, float]:
    """Add the block's part to ``sums``. Return its stress, and its sum of squared distances in the map."""
    zero = splat_like(axes, 0)
    width, length = cells.shape[1], axes.shape[1]
    stress = spread = zero
    for axis in range(0, len(axes), 3):
        a, b, c = axis * length + first, (axis + 1) * length + first, (axis + 2) * length + first
        stress = spread = zero
        for row in range(len(cells)):
            x, y = splat_like(axes, axes[axis, first + row]), splat_like(axes, axes[axis + 1, first + row])
            z = splat_like(axes, axes[axis + 2, first + row])
            sum_x = sum_y = sum_z = zero
            for j in range((row + 1) // WIDE_LANES * WIDE_LANES, width, WIDE_LANES):
                dx, dy, dz = x - load(axes, a + j), y - load(axes, b + j), z - load(axes, c + j)
                square = add_product(add_product(dx * dx, dy, dy), dz, dz)
                if len(axes) > 3:
                    square = zero
                    for other in range(len(axes)):
                        gap = splat_like(axes, axes[other, first + row]) - load(
                            axes, other * length + first + j
                        )
                        square = add_product(square, gap, gap)
                wanted, distance = load_wide(cells, row * width + j), sqrt(square)
                error = distance - wanted
                if weights is None:
                    error, square = if_less(wanted, zero, zero, error), if_less(wanted, zero, zero, square)
                    stress, pull = add_product(stress, error, error), if_less(wanted, zero, zero, wanted)
                else:
                    weight = load_wide(weights, row * width + j)
                    stress, pull, square = (
                        add_product(stress, weight * error, error),
                        weight * wanted,
                        weight * square,
                    )
                spread, pull = spread + square, if_less(zero, distance, pull / distance, zero)
                dx, dy, dz = dx * pull, dy * pull, dz * pull
                sum_x, sum_y, sum_z = sum_x + dx, sum_y + dy, sum_z + dz
                store(sums, a + j, load(sums, a + j) - dx)
                store(sums, b + j, load(sums, b + j) - dy)
                store(sums, c + j, load(sums, c + j) - dz)
            sums[axis, first + row] += lane_sum(sum_x)
            sums[axis + 1, first + row] += lane_sum(sum_y)
            sums[axis + 2, first + row] += lane_sum(sum_z)
    return lane_sum(stress), lane_sum(spread)


@cache
def guttman(cells: np.dtype[Any], weighted: bool) -> Any:
    weights = array(cells, 2) if weighted else numba.types.none
    rest = numba.int64, array(np.float64, 2), array(np.float64, 2, writable=True)
    return compile_kernel(_pass, array(cells, 2), weights, *rest)
