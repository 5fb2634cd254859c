"""The compiled loops of k-means.

A point belongs to the center at the least float64 distance, and to the lowest index among equals.
Two shortcuts avoid most of that work, and each is taken only where it provably gives the same label:

* Each point keeps a *margin*: a lower bound on how much farther every other center is than its own.
  When centers move, the margin shrinks by at most the own center's move plus the longest other one.
  While it stays positive, the point is skipped.
* Other points are *screened* in float32, sixteen at a time. If the best and second-best distances
  differ by more than their rounding errors can, the label stands, and the excess is the new margin.

The shortcuts work on ``(x - origin) * scale``, which is about 1 in size at most.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from mpimr.apps._jit import array, compile_kernel, helper
from mpimr.apps._simd import (
    LANES,
    WIDE_LANES,
    add_square,
    if_less,
    load,
    load_wide,
    prefetch,
    splat,
    sqrt,
    store,
)

Array = NDArray[Any]

_GROUP = 4  # centers screened together, so that each load of points serves several
_CHUNK_ITEMS = 1 << 13  # of points, labelled and then summed while they are in the cache
_ROUNDING = 2.0**-24  # of one float32 operation, relative
_FAR = 1e37  # a squared distance that stands for all larger ones


def _moments(points: Array) -> Array:
    """Rows: each column's minimum, maximum, mean and sum of squared deviations. Needs a point."""
    count, width = points.shape
    out = np.zeros((4, width))
    low, high, total, squares = out[0], out[1], out[2], out[3]
    for f in range(width):
        low[f] = high[f] = points[0, f]
    for i in range(count):
        for f in range(width):
            value = np.float64(points[i, f])
            low[f] = min(low[f], value)
            high[f] = max(high[f], value)
            offset = value - points[0, f]  # small, however far the data is from zero
            total[f] += offset
            squares[f] += offset * offset
    for f in range(width):
        shift = total[f] / count
        squares[f] -= total[f] * shift
        total[f] = points[0, f] + shift
    return out


@helper
def _squared_distance(a: Array, i: int, b: Array, j: int) -> float:
    total = 0.0
    for f in range(a.shape[1]):
        difference = np.float64(a[i, f]) - b[j, f]
        total += difference * difference
    return total


def _distances(points: Array, centers: Array, labels: Array) -> Array:
    """The squared distance from each point to the center of its label."""
    out = np.empty(len(points))
    for i in range(len(points)):
        out[i] = _squared_distance(points, i, centers, labels[i])
    return out


@helper
def _losses(centers: Array, previous: Array, scale: float) -> Array:
    """For each label, the most that a margin can have shrunk since ``previous``."""
    moves = np.empty(len(centers))
    longest = runner_up = 0.0
    for j in range(len(centers)):
        moves[j] = move = math.sqrt(_squared_distance(centers, j, previous, j)) * scale
        runner_up = max(runner_up, min(longest, move))
        longest = max(longest, move)
    losses = np.empty(len(centers), np.float32)
    for j in range(len(centers)):
        losses[j] = (moves[j] + (runner_up if moves[j] == longest else longest)) * (1 + 4 * _ROUNDING)
    return losses


@helper
def _screening_table(centers: Array, origin: Array, scale: float) -> Array:
    """The centers in float32, by group, coordinate and member. The last group is filled from afar."""
    k, width = centers.shape
    table = np.empty(((k + _GROUP - 1) // _GROUP, width, _GROUP), np.float32)
    for j in range(len(table) * _GROUP):
        for f in range(width):
            table[j // _GROUP, f, j % _GROUP] = (centers[j, f] - origin[f]) * scale if j < k else 1e19
    return table


@helper
def _rank(distance: Any, index: int, best: Any, second: Any, label: Any) -> tuple[Any, Any, Any]:
    loser = if_less(best, distance, distance, best)
    return (
        if_less(distance, best, distance, best),
        if_less(loser, second, loser, second),
        if_less(distance, best, splat(index), label),
    )


@helper
def _screen(tile: Array, table: Array, found: Array) -> None:
    """Give each of the points in ``tile`` (coordinate, lane) a label and a margin, in ``found``."""
    width = len(tile)
    best = second = splat(_FAR)
    label = norm = splat(0)
    for group in range(len(table)):
        a = b = c = d = splat(0)
        for f in range(width):
            x = load(tile, f * LANES)
            a = add_square(a, x - splat(table[group, f, 0]))
            b = add_square(b, x - splat(table[group, f, 1]))
            c = add_square(c, x - splat(table[group, f, 2]))
            d = add_square(d, x - splat(table[group, f, 3]))
        best, second, label = _rank(a, group * _GROUP, best, second, label)
        best, second, label = _rank(b, group * _GROUP + 1, best, second, label)
        best, second, label = _rank(c, group * _GROUP + 2, best, second, label)
        best, second, label = _rank(d, group * _GROUP + 3, best, second, label)
    for f in range(width):
        norm = add_square(norm, load(tile, f * LANES))
    # Rounding x and c to float32 moves a distance by at most u (2 |x| + distance). The arithmetic
    # adds (width / 2 + a few) u of the distance, and underflow adds up to sqrt(width) 1e-19.
    near, far = sqrt(best), sqrt(second)
    error = (near + far) * splat((width + 16) * _ROUNDING) + sqrt(norm) * splat(5 * _ROUNDING)
    store(found, 0, label)
    store(found, LANES, far - near - error - splat(width * 1e-18))


@helper
def _settle(points: Array, i: int, centers: Array, scale: float) -> tuple[int, float]:
    """The label and margin of one point, by the definition."""
    label, best, second = 0, np.inf, np.inf
    for j in range(len(centers)):
        distance = _squared_distance(points, i, centers, j)
        second = min(second, max(best, distance))
        if distance < best:
            label, best = j, distance
    return label, min((math.sqrt(second) * (1 - 4 * _ROUNDING) - math.sqrt(best)) * scale, 1.0)


@helper
def _accumulate(
    points: Array, start: int, stop: int, labels: Array, shift: Array, keep: Array, sums: Array
) -> None:
    """Add ``x * keep + shift`` to the row of each point's label, a whole vector at a time.

    The last vector of a row runs on into the next point; ``keep`` is 0 there, and ``shift`` makes a
    count of the first such lane. The last few points have nothing to run into, and go one by one.
    """
    width, padded = points.shape[1], sums.shape[1]
    last = padded - WIDE_LANES
    safe = max(start, min(stop, len(points) - WIDE_LANES))
    last_keep, last_shift = load(keep, last), load(shift, last)
    for i in range(start, safe):
        row = labels[i] * padded
        store(
            sums,
            row + last,
            load(sums, row + last) + (load_wide(points, i * width + last) * last_keep + last_shift),
        )
        f = 0
        while f < last:
            store(sums, row + f, load(sums, row + f) + (load_wide(points, i * width + f) + load(shift, f)))
            f += WIDE_LANES
    for i in range(safe, stop):
        for f in range(width):
            sums[labels[i], f] += points[i, f] + shift[f]
        sums[labels[i], width] += 1


def _assign(
    points: Array,
    centers: Array,
    previous: Array,
    origin: Array,
    scale: float,
    labels: Array,
    margins: Array,
    summing: bool,
) -> Array:
    """Bring ``labels`` and ``margins``, which hold for ``previous``, up to date for ``centers``.

    With ``summing``, row j of the result has the sum of ``x - origin`` over cluster j, then its size,
    then padding. Points are added in their order, so the sums do not depend on the margins.
    """
    count, width = points.shape
    padded = (width // WIDE_LANES + 1) * WIDE_LANES
    sums = np.zeros((len(centers) if summing else 0, padded))
    shift, keep = np.zeros(padded), np.zeros(padded)
    for f in range(width):
        shift[f], keep[f] = -origin[f], 1
    shift[width] = 1

    losses = _losses(centers, previous, scale)
    table = _screening_table(centers, origin, scale)
    chunk = max(_CHUNK_ITEMS // width, 16 * LANES)
    doubtful = np.empty(chunk + LANES, np.uint64)
    tile = np.zeros((width, LANES), np.float32)
    found = np.empty((2, LANES), np.float32)
    waiting = summed = 0
    for start in range(0, count, chunk):
        stop = min(start + chunk, count)
        for i in range(np.uint64(start), np.uint64(stop)):
            margin = (margins[i] - losses[np.uint32(labels[i])]) * np.float32(1 - 4 * _ROUNDING)
            margins[i] = margin
            doubtful[np.uint64(waiting)] = i
            waiting += not margin > 0
        # Only full tiles are screened, but for the last. The points left over wait for the next chunk.
        ready = waiting if stop == count else waiting - waiting % LANES
        for first in range(0, ready, LANES):
            lanes = min(LANES, ready - first)
            for lane in range(lanes):
                i = doubtful[first + lane]
                for f in range(width):
                    tile[f, lane] = (points[i, f] - origin[f]) * scale
            _screen(tile, table, found)
            for lane in range(lanes):
                i = doubtful[first + lane]
                if found[1, lane] > 0:
                    labels[i], margins[i] = found[0, lane], found[1, lane]
                else:
                    labels[i], margins[i] = _settle(points, i, centers, scale)
        waiting -= ready
        for lane in range(waiting):
            doubtful[lane] = doubtful[ready + lane]
        if summing:
            labelled = np.int64(doubtful[0]) if waiting else stop
            _accumulate(points, summed, labelled, labels, shift, keep, sums)
            summed = labelled
    return sums


class Kernels(NamedTuple):
    moments: Callable[[Array], Array]
    distances: Callable[[Array, Array, Array], Array]
    assign: Callable[[Array, Array, Array, Array, float, Array, Array, bool], Array]


@cache
def kernels(dtype: np.dtype[Any]) -> Kernels:
    """The kernels for points of ``dtype``. Centers are float64, labels int32, margins float32."""
    points, centers = array(dtype, 2), array(np.float64, 2)
    state = array(np.int32, 1, writable=True), array(np.float32, 1, writable=True)
    return Kernels(
        compile_kernel(_moments, points),
        compile_kernel(_distances, points, centers, array(np.int32, 1)),
        compile_kernel(
            _assign, points, centers, centers, array(np.float64, 1), numba.float64, *state, numba.boolean
        ),
    )
