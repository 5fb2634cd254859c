"""The compiled loops of k-means.

A point belongs to the center at the least float64 distance, and to the lowest index among equals.
Two shortcuts avoid most of that work, and each is taken only where it provably gives the same label:

* Each point keeps a *margin*: a lower bound on how much farther every other center is than its own.
  When centers move, the margin shrinks by at most the own center's move plus the longest other one.
  While it stays positive, the point is skipped.
* Other points are screened in float32 (see ``screen``), which gives the label and a new margin for
  all but those that are very nearly tied.

Margins are in the units of ``(x - middle) * scale``.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper
from mpimr._simd import (
    F32_LANES,
    F64_LANES,
    aligned_zeros,
    gather,
    gather_tile,
    load,
    load_as_f64,
    not_positive_mask,
    store,
)
from mpimr.apps._kmeans.screen import ROUNDING, screen_by_differences, screen_by_products, tabulate
from mpimr.apps._kmeans.space import Array

_CHUNK_ITEMS = 1 << 13  # of points, labelled and then summed while they are in the cache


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
            low[f] = value if value < low[f] else low[f]
            high[f] = value if value > high[f] else high[f]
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
        losses[j] = (moves[j] + (runner_up if moves[j] == longest else longest)) * (1 + 4 * ROUNDING)
    return losses


@helper
def _find_doubtful(
    start: int, stop: int, labels: Array, margins: Array, losses: Array, rows: Array, count: int
) -> int:
    """Shrink the margins of ``start:stop``, and append the points that have none left to ``rows[:count]``."""
    for i in range(np.uint64(start), np.uint64(stop)):  # unsigned, so that numba need not wrap indices
        margins[i] = (margins[i] - losses[np.uint32(labels[i])]) * np.float32(1 - 4 * ROUNDING)
    whole = stop - (stop - start) % F32_LANES
    for first in range(start, whole, F32_LANES):
        spent = not_positive_mask(load(margins, first))
        for lane in range(F32_LANES if spent else 0):  # without a branch, which could not be predicted
            rows[np.uint64(count)] = first + lane
            count += (spent >> lane) & 1
    for row in range(whole, stop):
        rows[count] = row
        count += not margins[row] > 0
    return count


@helper
def _settle(points: Array, i: int, centers: Array, scale: float) -> tuple[int, float]:
    """The label and margin of one point, by the definition."""
    label, best, second = 0, np.inf, np.inf
    for j in range(len(centers)):
        distance = _squared_distance(points, i, centers, j)
        second = min(second, max(best, distance))
        if distance < best:
            label, best = j, distance
    return label, min((math.sqrt(second) * (1 - 4 * ROUNDING) - math.sqrt(best)) * scale, 1.0)


@helper
def _accumulate(
    points: Array, start: int, stop: int, labels: Array, shift: Array, keep: Array, sums: Array
) -> None:
    """Add ``x * keep + shift`` to the row of each point's label, a whole vector at a time.

    The last vector of a row runs on into the next point; ``keep`` is 0 there, and ``shift`` makes a
    count of the first such lane. The last few points have nothing to run into, and go one by one.
    """
    width, padded = points.shape[1], sums.shape[1]
    last = padded - F64_LANES
    safe = max(start, min(stop, len(points) - F64_LANES))
    last_keep, last_shift = load(keep, last), load(shift, last)
    for i in range(start, safe):
        row = labels[i] * padded
        store(
            sums,
            row + last,
            load(sums, row + last) + (load_as_f64(points, i * width + last) * last_keep + last_shift),
        )
        f = 0
        while f < last:
            store(sums, row + f, load(sums, row + f) + (load_as_f64(points, i * width + f) + load(shift, f)))
            f += F64_LANES
    for i in range(safe, stop):
        for f in range(width):
            sums[labels[i], f] += points[i, f] + shift[f]
        sums[labels[i], width] += 1


def _assign(
    points: Array,
    centers: Array,
    previous: Array,
    origin: Array,
    middle: Array,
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
    padded = (width // F64_LANES + 1) * F64_LANES
    sums: Array = aligned_zeros(len(centers) * summing * padded, np.float64).reshape(-1, padded)
    shift, keep = np.zeros(padded), np.zeros(padded)
    for f in range(width):
        shift[f], keep[f] = -origin[f], 1
    shift[width] = 1

    losses = _losses(centers, previous, scale)
    table = tabulate(centers, middle, scale)
    chunk = max(_CHUNK_ITEMS // width, 16 * F32_LANES)
    doubtful = np.empty(chunk + F32_LANES, np.int64)
    tile = aligned_zeros(width * F32_LANES, np.float32).reshape(width, F32_LANES)
    found = np.empty((2, F32_LANES), np.float32)
    starts = np.empty(F32_LANES, np.int64)
    waiting = summed = 0
    for start in range(0, count, chunk):
        stop = min(start + chunk, count)
        waiting = _find_doubtful(start, stop, labels, margins, losses, doubtful, waiting)
        # Only full tiles are screened, but for the last. The points left over wait for the next chunk.
        ready = waiting if stop == count else waiting - waiting % F32_LANES
        for first in range(0, ready, F32_LANES):
            lanes = min(F32_LANES, ready - first)
            for lane in range(F32_LANES):
                starts[lane] = doubtful[first + min(lane, lanes - 1)] * width
            for f in range(0, width - F32_LANES + 1, F32_LANES):
                gather_tile(points, starts, f, middle, scale, tile)
            for f in range(width - width % F32_LANES, width):
                store(tile, f * F32_LANES, gather(points, starts, f, middle[f], scale))
            screen_by_products(tile, table, found, points, starts[-1] + width)
            unproven = not_positive_mask(load(found, F32_LANES))
            if unproven & (unproven - 1):  # more than one
                screen_by_differences(tile, table, found)
            for lane in range(lanes):
                i: Any = np.uint64(doubtful[first + lane])
                if found[1, lane] > 0:
                    labels[i], margins[i] = found[0, lane], found[1, lane]
                else:
                    labels[i], margins[i] = _settle(points, i, centers, scale)
        waiting -= ready
        for lane in range(waiting):
            doubtful[lane] = doubtful[ready + lane]
        if summing:
            labelled = int(doubtful[0]) if waiting else stop
            _accumulate(points, summed, labelled, labels, shift, keep, sums)
            summed = labelled
    return sums


class Kernels(NamedTuple):
    moments: Callable[[Array], Array]
    distances: Callable[[Array, Array, Array], Array]
    assign: Callable[[Array, Array, Array, Array, Array, float, Array, Array, bool], Array]


@cache
def kernels(dtype: np.dtype[Any]) -> Kernels:
    """The kernels for points of ``dtype``. Centers are float64, labels int32, margins float32."""
    points, centers = array(dtype, 2), array(np.float64, 2)
    place = array(np.float64, 1)
    state = array(np.int32, 1, writable=True), array(np.float32, 1, writable=True)
    return Kernels(
        compile_kernel(_moments, points),
        compile_kernel(_distances, points, centers, array(np.int32, 1)),
        compile_kernel(_assign, points, centers, centers, place, place, numba.float64, *state, numba.boolean),
    )
