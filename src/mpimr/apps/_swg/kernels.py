"""Local alignment of one row sequence against several column sequences, one to a vector lane.

``by_tracing`` keeps the whole table of scores in 16 bits, and traces each lane back through it. The
scores alone show the way: a gap is found by looking for the cell that it opened from. ``by_carrying``
is for pairs whose scores or table are too large. It keeps one row in 32 bits, and carries each cell's
identities and length along with its score.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel, helper
from mpimr._simd import (
    VECTOR_BYTES,
    aligned_zeros,
    load,
    maximum,
    prefetch,
    saturating_subtract,
    splat_like,
    store,
    where_less,
)

NARROW_LANES, WIDE_LANES = VECTOR_BYTES // 2, VECTOR_BYTES // 4
_AHEAD = 8  # cells up the diagonal, where a trace is likely to go
_STRIP = 4096 // VECTOR_BYTES  # columns at a time, so that their rows stay in the first-level cache
_PADDING = -2000  # the score past the end of a column sequence: such cells never beat a real one


@helper
def _profile(codes: Any, starts: Any, columns: Any, table: Any, width: int, lanes: int, out: Any) -> None:
    """Lay out each letter's scores against each position of the column sequences."""
    out[: len(table) * width * lanes] = _PADDING
    for lane in range(len(columns)):
        first = starts[columns[lane]]
        for j in range(starts[columns[lane] + 1] - first):
            for letter in range(len(table)):
                out[(letter * width + j) * lanes + lane] = table[letter, codes[first + j]]


@helper
def _trace(cells: Any, at: int, stride: int, i: int, j: int, a: Any, b: Any, table: Any, costs: Any) -> float:
    """The distance of the alignment that ends in cell ``i, j``, which is at ``at``."""
    gap_open, gap_extend, highest = costs
    same = length = 0
    score = cells[at]
    while score > 0:
        prefetch(cells, at - _AHEAD * (stride + NARROW_LANES))
        x, y = a[i - 1], b[j - 1]
        before = cells[at - stride - NARROW_LANES]
        if score == before + table[x, y]:
            same += x == y
            length, i, j, at, score = length + 1, i - 1, j - 1, at - stride - NARROW_LANES, before
            continue
        gap, origin = 1, score + gap_open  # the shortest gap is the one that opens rather than extends
        while origin <= highest * (i - gap) and cells[at - gap * stride] != origin:
            gap, origin = gap + 1, origin + gap_extend
        if origin <= highest * (i - gap):
            i, at = i - gap, at - gap * stride
        else:
            gap, origin = 1, score + gap_open
            while gap < j and cells[at - gap * NARROW_LANES] != origin:
                gap, origin = gap + 1, origin + gap_extend
            j, at = j - gap, at - gap * NARROW_LANES
        length, score = length + gap, cells[at]
    return 1 - same / length


@helper
def _fill(a: Any, profile: Any, width: int, costs: Any, gaps: Any, edges: Any, cells: Any) -> None:
    """For each row, ``edges`` carries its gap across and its highest score from strip to strip."""
    lanes, stride = NARROW_LANES, (width + 1) * NARROW_LANES
    zero, opening, extending = splat_like(gaps, 0), splat_like(gaps, costs[0]), splat_like(gaps, costs[1])
    gaps[:] = 0
    for i in range(1, len(a) + 1):
        store(cells, i * stride, zero)
        store(edges, 2 * i * lanes, zero)
        store(edges, (2 * i + 1) * lanes, zero)
    for first in range(0, width * lanes, _STRIP * lanes):
        for i in range(1, len(a) + 1):
            above, here, scores = (i - 1) * stride + lanes, i * stride + lanes, a[i - 1] * width * lanes
            diagonal = load(cells, above + first - lanes)
            left, highest = load(edges, 2 * i * lanes), load(edges, (2 * i + 1) * lanes)
            for j in range(first, min(first + _STRIP * lanes, width * lanes), lanes):
                up = load(gaps, j)
                score = maximum(diagonal + load(profile, scores + j), up)
                # A gap across and then down scores as one down and then across, so this can omit left.
                opened = saturating_subtract(score, opening)
                highest = maximum(highest, score)
                diagonal = load(cells, above + j)
                store(cells, here + j, maximum(score, left))
                store(gaps, j, maximum(saturating_subtract(up, extending), opened))
                left = maximum(saturating_subtract(left, extending), opened)
            store(edges, 2 * i * lanes, left)
            store(edges, (2 * i + 1) * lanes, highest)


def _by_tracing(
    codes: Any,
    starts: Any,
    table: Any,
    gap_open: int,
    gap_extend: int,
    rows: Any,
    columns: Any,
    width: int,
    cells: Any,
    out: Any,
) -> None:
    """Fill ``out`` with distances and scores, by row and column. ``cells`` has room for the largest table."""
    lanes, stride = NARROW_LANES, (width + 1) * NARROW_LANES
    profile = aligned_zeros(len(table) * width * lanes, np.int16)
    _profile(codes, starts, columns, table, width, lanes, profile)
    gaps, ends = aligned_zeros(width * lanes, np.int16), np.empty(2 * lanes, np.int16)
    edges = aligned_zeros(2 * ((starts[rows + 1] - starts[rows]).max() + 1) * lanes, np.int16)
    costs = gap_open, gap_extend, max(table.max(), 0)
    cells[:stride] = 0
    for row in range(len(rows)):
        a = codes[starts[rows[row]] : starts[rows[row] + 1]]
        _fill(a, profile, width, costs, gaps, edges, cells)
        best = best_row = splat_like(gaps, 0)
        for i in range(1, len(a) + 1):
            highest = load(edges, (2 * i + 1) * lanes)
            best_row = where_less(best, highest, splat_like(gaps, i), best_row)
            best = maximum(best, highest)
        store(ends, 0, best)
        store(ends, lanes, best_row)
        for lane in range(len(columns)):
            top, i, j = ends[lane], ends[lanes + lane] + 0, 1
            out[0, row, lane], out[1, row, lane] = 1, top
            if top > 0:
                while cells[i * stride + j * lanes + lane] != top:
                    j += 1
                b, at = codes[starts[columns[lane]] :], i * stride + j * lanes + lane
                out[0, row, lane] = _trace(cells, at, stride, i, j, a, b, table, costs)


@helper
def _better(ours: Any, theirs: Any) -> Any:
    """In each lane, the (score, identities, length) with the higher score; ``ours`` in a tie."""
    same = where_less(ours[0], theirs[0], theirs[1], ours[1])
    return maximum(ours[0], theirs[0]), same, where_less(ours[0], theirs[0], theirs[2], ours[2])


def _by_carrying(
    codes: Any,
    starts: Any,
    table: Any,
    gap_open: int,
    gap_extend: int,
    rows: Any,
    columns: Any,
    width: int,
    out: Any,
) -> None:
    lanes = WIDE_LANES
    profile, identical = np.empty((2, len(table) * width * lanes), np.int32)
    _profile(codes, starts, columns, table, width, lanes, profile)
    _profile(codes, starts, columns, np.eye(len(table), dtype=np.int32), width, lanes, identical)
    state, ends = np.empty(width * 6 * lanes, np.int32), np.empty(3 * lanes, np.int32)
    zero, one = splat_like(state, 0), splat_like(state, 1)
    opening, extending = splat_like(state, gap_open), splat_like(state, gap_extend)
    for row in range(len(rows)):
        state[:] = 0
        nothing = best = (zero, zero, zero)
        for letter in codes[starts[rows[row]] : starts[rows[row] + 1]]:
            diagonal = cell = left = nothing
            for j in range(width):
                at, own = j * 6 * lanes, (letter * width + j) * lanes
                above = load(state, at), load(state, at + lanes), load(state, at + 2 * lanes)
                up = (
                    load(state, at + 3 * lanes) - extending,
                    load(state, at + 4 * lanes),
                    load(state, at + 5 * lanes),
                )
                up = _better((above[0] - opening, above[1], above[2]), up)
                left = _better((cell[0] - opening, cell[1], cell[2]), (left[0] - extending, left[1], left[2]))
                up, left = (up[0], up[1], up[2] + one), (left[0], left[1], left[2] + one)
                step = diagonal[0] + load(profile, own), diagonal[1] + load(identical, own), diagonal[2] + one
                cell = _better(_better(_better(nothing, step), up), left)
                best, diagonal = _better(best, cell), above
                for part in range(3):
                    store(state, at + part * lanes, cell[part])
                    store(state, at + (3 + part) * lanes, up[part])
        for part in range(3):
            store(ends, part * lanes, best[part])
        for lane in range(len(columns)):
            out[0, row, lane] = 1 - ends[lanes + lane] / max(ends[2 * lanes + lane], 1)
            out[1, row, lane] = ends[lane]


_WHOLE, _INDICES = numba.int64, array(np.int64, 1)
_GIVEN = array(np.uint8, 1), _INDICES, array(np.int32, 2), _WHOLE, _WHOLE, _INDICES, _INDICES, _WHOLE
_OUT = array(np.float64, 3, writable=True)


@cache
def by_tracing() -> Any:
    return compile_kernel(_by_tracing, *_GIVEN, array(np.int16, 1, writable=True), _OUT)


@cache
def by_carrying() -> Any:
    return compile_kernel(_by_carrying, *_GIVEN, _OUT)
