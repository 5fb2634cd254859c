"""One pass over a block gives both the stress of a map and the sums of its Guttman transform.

Coordinates are stored by dimension, in rows padded to a multiple of three, with room after each. A block has
an even number of rows.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper
from mpimr._simd import (
    F64_LANES,
    add_product,
    aligned_zeros,
    inverse_sqrt,
    lane_sum,
    load,
    load_as_f64,
    prefetch,
    splat_like,
    store,
    where_less,
)

_TRACE = 1e-300  # added to each squared distance, so that points in one place pull each other by zero


@helper
def _place(axes: Any, axis: int, item: int) -> Any:
    return (
        splat_like(axes, axes[axis, item]),
        splat_like(axes, axes[axis + 1, item]),
        splat_like(axes, axes[axis + 2, item]),
    )


@helper
def _other_squares(axes: Any, axis: int, row: int, out: Any) -> None:
    """For two rows, the squared distances along all axes but these three."""
    width = axes.shape[1]
    for own in range(2):
        for j in range(row // F64_LANES * F64_LANES, width, F64_LANES):
            square = splat_like(axes, _TRACE)
            for other in range(len(axes)):
                if not axis <= other < axis + 3:
                    gap = splat_like(axes, axes[other, row + own]) - load(axes, other * width + j)
                    square = add_product(square, gap, gap)
            store(out, own * width + j, square)


@helper
def _pairs(
    own: Any, others: Any, square: Any, wanted: Any, weights: Any, at: int, zero: Any, totals: Any
) -> Any:
    """One item against a vector of others. Returns offsets and pull, and the new stress and spread."""
    dx, dy, dz = others[0] - own[0], others[1] - own[1], others[2] - own[2]
    square = add_product(add_product(add_product(square, dx, dx), dy, dy), dz, dz)
    inverse = where_less(wanted, zero, zero, inverse_sqrt(square))
    error = where_less(wanted, zero, zero, square * inverse - wanted)
    if weights is None:
        pull, scaled, square = wanted * inverse, error, where_less(wanted, zero, zero, square)
    else:
        weight = load_as_f64(weights, at)
        pull, scaled, square = weight * wanted * inverse, weight * error, weight * square
    return (dx, dy, dz, pull), (add_product(totals[0], scaled, error), totals[1] + square)


@helper
def _plus(sums: Any, pair: Any) -> Any:
    dx, dy, dz, pull = pair
    return add_product(sums[0], dx, pull), add_product(sums[1], dy, pull), add_product(sums[2], dz, pull)


@helper
def _two_rows(cells: Any, weights: Any, row: int, axis: int, axes: Any, sums: Any, rest: Any) -> Any:
    """Three axes of two rows, which share the loads and stores of the others. ``rest`` may be ``None``."""
    zero, trace, width = splat_like(axes, 0), splat_like(axes, _TRACE), cells.shape[1]
    a, b, c = axis * width, (axis + 1) * width, (axis + 2) * width
    upper, lower = row * width, (row + 1) * width
    one, two = _place(axes, axis, row), _place(axes, axis, row + 1)
    totals = zero, zero
    on_one = on_two = (zero, zero, zero)
    for j in range((row + 1) // F64_LANES * F64_LANES, width, F64_LANES):
        prefetch(cells, upper + 2 * width + j)  # the next two rows
        prefetch(cells, lower + 2 * width + j)
        others = load(axes, a + j), load(axes, b + j), load(axes, c + j)
        squares = (trace, trace) if rest is None else (load(rest, j), load(rest, width + j))
        wanted = load_as_f64(cells, upper + j), load_as_f64(cells, lower + j)
        first, totals = _pairs(one, others, squares[0], wanted[0], weights, upper + j, zero, totals)
        second, totals = _pairs(two, others, squares[1], wanted[1], weights, lower + j, zero, totals)
        on_one, on_two = _plus(on_one, first), _plus(on_two, second)
        x, y, z = _plus(_plus((load(sums, a + j), load(sums, b + j), load(sums, c + j)), first), second)
        store(sums, a + j, x)
        store(sums, b + j, y)
        store(sums, c + j, z)
    for own in range(3):
        sums[axis + own, row] -= lane_sum(on_one[own])
        sums[axis + own, row + 1] -= lane_sum(on_two[own])
    return lane_sum(totals[0]), lane_sum(totals[1])


@helper
def _aligned(rows: int, width: int) -> Any:
    return aligned_zeros(rows * width, np.float64).reshape(rows, width)


def _pass(cells: Any, weights: Any, first: int, all_axes: Any, scale: float, out: Any) -> tuple[float, float]:
    """Fill ``out`` with the block's sums, times ``scale``. Return its stress and its spread."""
    width = cells.shape[1]
    axes, sums, rest = (
        _aligned(len(out), width),
        _aligned(len(out), width),
        _aligned(2 * (len(out) > 3), width),
    )
    for axis in range(len(axes)):
        given = all_axes[axis, first:]
        for j in range(width):
            axes[axis, j] = given[j]
    stress = spread = 0.0
    for row in range(0, len(cells), 2):
        if len(axes) == 3:
            error, squares = _two_rows(cells, weights, row, 0, axes, sums, None)
        else:
            for axis in range(0, len(axes), 3):
                _other_squares(axes, axis, row, rest)
                error, squares = _two_rows(cells, weights, row, axis, axes, sums, rest)
        stress, spread = stress + error, spread + squares
    for axis in range(len(axes)):
        out[axis, :first], out[axis, first + width :] = 0, 0
        own = out[axis, first:]
        for j in range(width):
            own[j] = sums[axis, j] * scale
    return stress, spread


@cache
def guttman(cells: np.dtype[Any], weighted: bool) -> Any:
    weights = array(cells, 2) if weighted else numba.types.none
    rest = numba.int64, array(np.float64, 2), numba.float64, array(np.float64, 2, writable=True)
    return compile_kernel(_pass, array(cells, 2), weights, *rest)
