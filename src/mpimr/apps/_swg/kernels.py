"""The kernels of Smith-Waterman-Gotoh: local alignment of a row sequence against several column sequences.

Each column sequence has a vector lane. The distance of a pair is 1 - identities / length, where the
identities are the columns of the best alignment that have two equal letters. There are two kernels:

* ``by_tracing`` keeps the whole dynamic-programming table (``cells``) in 16 bits, and traces each lane back
  through it. It stores no directions: a gap is found by looking for the cell that it opened from.
* ``by_carrying`` is for pairs whose scores or table are too large for that. It keeps one row in 32 bits, and
  carries each cell's identities and length along with its score.

Both take the fields of the encoded sequences (see ``scoring``), the numbers of the row and column
sequences, and ``width``, the length of the longest column sequence.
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

NARROW_LANES = VECTOR_BYTES // 2  # of int16, for by_tracing
WIDE_LANES = VECTOR_BYTES // 4  # of int32, for by_carrying
_PREFETCH_CELLS = 8  # up the diagonal, where a traceback is likely to go
_STRIP_COLUMNS = 4096 // VECTOR_BYTES  # filled at a time, so that their rows stay in the first-level cache
_PADDING_SCORE = -2000  # the score past the end of a column sequence: such cells never beat a real one


@helper
def _fill_profile(
    codes: Any, starts: Any, columns: Any, table: Any, width: int, lanes: int, out: Any
) -> None:
    """Fill ``out`` with the query profile: each letter's score against each position of each lane."""
    out[: len(table) * width * lanes] = _PADDING_SCORE
    for lane in range(len(columns)):
        first = starts[columns[lane]]
        for j in range(starts[columns[lane] + 1] - first):
            for letter in range(len(table)):
                out[(letter * width + j) * lanes + lane] = table[letter, codes[first + j]]


@helper
def _trace_back(
    cells: Any, offset: int, stride: int, i: int, j: int, a: Any, b: Any, table: Any, costs: Any
) -> float:
    """Return the distance of the alignment of ``a`` and ``b`` that ends in cell ``i, j``, at ``offset``."""
    gap_open, gap_extend, max_score = costs
    identities = length = 0
    score = cells[offset]
    while score > 0:
        prefetch(cells, offset - _PREFETCH_CELLS * (stride + NARROW_LANES))
        x, y = a[i - 1], b[j - 1]
        diagonal = cells[offset - stride - NARROW_LANES]
        if score == diagonal + table[x, y]:
            identities += x == y
            length, i, j, offset, score = length + 1, i - 1, j - 1, offset - stride - NARROW_LANES, diagonal
            continue
        # Look up the column for the cell that a gap opened from, and else along the row. The shortest gap
        # is the one that opens rather than extends.
        gap, origin_score = 1, score + gap_open
        while origin_score <= max_score * (i - gap) and cells[offset - gap * stride] != origin_score:
            gap, origin_score = gap + 1, origin_score + gap_extend
        if origin_score <= max_score * (i - gap):
            i, offset = i - gap, offset - gap * stride
        else:
            gap, origin_score = 1, score + gap_open
            while gap < j and cells[offset - gap * NARROW_LANES] != origin_score:
                gap, origin_score = gap + 1, origin_score + gap_extend
            j, offset = j - gap, offset - gap * NARROW_LANES
        length, score = length + gap, cells[offset]
    return 1 - identities / length


@helper
def _fill_table(a: Any, profile: Any, width: int, costs: Any, gaps: Any, row_state: Any, cells: Any) -> None:
    """Fill ``cells`` with the scores of the sequence ``a`` against the profile, a strip of columns at a time.

    ``gaps`` has the score of a gap down each column. ``row_state`` carries two vectors for each row from
    strip to strip: the score of a gap across, and the row's highest score.
    """
    lanes, stride = NARROW_LANES, (width + 1) * NARROW_LANES
    zero, opening, extending = splat_like(gaps, 0), splat_like(gaps, costs[0]), splat_like(gaps, costs[1])
    gaps[:] = 0
    for i in range(1, len(a) + 1):
        store(cells, i * stride, zero)
        store(row_state, 2 * i * lanes, zero)
        store(row_state, (2 * i + 1) * lanes, zero)
    for first in range(0, width * lanes, _STRIP_COLUMNS * lanes):
        for i in range(1, len(a) + 1):
            above, here, scores = (i - 1) * stride + lanes, i * stride + lanes, a[i - 1] * width * lanes
            diagonal = load(cells, above + first - lanes)
            left, highest = load(row_state, 2 * i * lanes), load(row_state, (2 * i + 1) * lanes)
            for j in range(first, min(first + _STRIP_COLUMNS * lanes, width * lanes), lanes):
                up = load(gaps, j)
                score = maximum(diagonal + load(profile, scores + j), up)
                # A gap across and then down scores as one down and then across, so this can omit left.
                opened = saturating_subtract(score, opening)
                highest = maximum(highest, score)
                diagonal = load(cells, above + j)
                store(cells, here + j, maximum(score, left))
                store(gaps, j, maximum(saturating_subtract(up, extending), opened))
                left = maximum(saturating_subtract(left, extending), opened)
            store(row_state, 2 * i * lanes, left)
            store(row_state, (2 * i + 1) * lanes, highest)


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
    """Fill ``out[0]`` with distances and ``out[1]`` with scores. ``cells`` must fit the largest table."""
    lanes, stride = NARROW_LANES, (width + 1) * NARROW_LANES
    profile = aligned_zeros(len(table) * width * lanes, np.int16)
    _fill_profile(codes, starts, columns, table, width, lanes, profile)
    gaps, best_cells = aligned_zeros(width * lanes, np.int16), np.empty(2 * lanes, np.int16)
    row_state = aligned_zeros(2 * ((starts[rows + 1] - starts[rows]).max() + 1) * lanes, np.int16)
    costs = gap_open, gap_extend, max(table.max(), 0)
    cells[:stride] = 0
    for row in range(len(rows)):
        a = codes[starts[rows[row]] : starts[rows[row] + 1]]
        _fill_table(a, profile, width, costs, gaps, row_state, cells)
        best = best_row = splat_like(gaps, 0)
        for i in range(1, len(a) + 1):
            highest = load(row_state, (2 * i + 1) * lanes)
            best_row = where_less(best, highest, splat_like(gaps, i), best_row)
            best = maximum(best, highest)
        store(best_cells, 0, best)
        store(best_cells, lanes, best_row)
        for lane in range(len(columns)):
            score, i, j = best_cells[lane], best_cells[lanes + lane] + 0, 1  # adding 0 widens i to int64
            out[0, row, lane], out[1, row, lane] = 1, score
            if score > 0:
                while cells[i * stride + j * lanes + lane] != score:
                    j += 1
                b, offset = codes[starts[columns[lane]] :], i * stride + j * lanes + lane
                out[0, row, lane] = _trace_back(cells, offset, stride, i, j, a, b, table, costs)


@helper
def _better(a: Any, b: Any) -> Any:
    """Return, in each lane, the (score, identities, length) with the higher score; ``a`` in a tie."""
    identities = where_less(a[0], b[0], b[1], a[1])
    return maximum(a[0], b[0]), identities, where_less(a[0], b[0], b[2], a[2])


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
    """Fill ``out[0]`` with distances and ``out[1]`` with scores, each by row and column."""
    lanes = WIDE_LANES
    profile, identical = np.empty((2, len(table) * width * lanes), np.int32)
    _fill_profile(codes, starts, columns, table, width, lanes, profile)
    _fill_profile(codes, starts, columns, np.eye(len(table), dtype=np.int32), width, lanes, identical)
    # For each column, state has two triples of (score, identities, length): of its cell, and of a gap down.
    state, best_cells = np.empty(width * 6 * lanes, np.int32), np.empty(3 * lanes, np.int32)
    zero, one = splat_like(state, 0), splat_like(state, 1)
    opening, extending = splat_like(state, gap_open), splat_like(state, gap_extend)
    for row in range(len(rows)):
        state[:] = 0
        empty = best = (zero, zero, zero)
        for letter in codes[starts[rows[row]] : starts[rows[row] + 1]]:
            diagonal = cell = left = empty
            for j in range(width):
                offset, profile_offset = j * 6 * lanes, (letter * width + j) * lanes
                above = load(state, offset), load(state, offset + lanes), load(state, offset + 2 * lanes)
                up = (
                    load(state, offset + 3 * lanes) - extending,
                    load(state, offset + 4 * lanes),
                    load(state, offset + 5 * lanes),
                )
                up = _better((above[0] - opening, above[1], above[2]), up)
                left = _better((cell[0] - opening, cell[1], cell[2]), (left[0] - extending, left[1], left[2]))
                up, left = (up[0], up[1], up[2] + one), (left[0], left[1], left[2] + one)
                matched = (
                    diagonal[0] + load(profile, profile_offset),
                    diagonal[1] + load(identical, profile_offset),
                    diagonal[2] + one,
                )
                cell = _better(_better(_better(empty, matched), up), left)
                best, diagonal = _better(best, cell), above
                for part in range(3):
                    store(state, offset + part * lanes, cell[part])
                    store(state, offset + (3 + part) * lanes, up[part])
        for part in range(3):
            store(best_cells, part * lanes, best[part])
        for lane in range(len(columns)):
            out[0, row, lane] = 1 - best_cells[lanes + lane] / max(best_cells[2 * lanes + lane], 1)
            out[1, row, lane] = best_cells[lane]


_INT, _INDICES = numba.int64, array(np.int64, 1)
_COMMON_ARGUMENTS = array(np.uint8, 1), _INDICES, array(np.int32, 2), _INT, _INT, _INDICES, _INDICES, _INT
_OUT = array(np.float64, 3, writable=True)


@cache
def by_tracing() -> Any:
    """Return the compiled ``_by_tracing``."""
    return compile_kernel(_by_tracing, *_COMMON_ARGUMENTS, array(np.int16, 1, writable=True), _OUT)


@cache
def by_carrying() -> Any:
    """Return the compiled ``_by_carrying``."""
    return compile_kernel(_by_carrying, *_COMMON_ARGUMENTS, _OUT)
