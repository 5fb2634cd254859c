"""Aligning one block of the matrix: grouping its columns into SIMD lanes, and choosing a kernel.

The kernel ``by_tracing`` is the quicker, but keeps a whole table of 16-bit scores. Pairs that are too long
for that go to ``by_carrying``, which has half as many lanes.
"""

import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.apps._swg import kernels
from mpimr.apps._swg.kernels import NARROW_LANES, WIDE_LANES
from mpimr.apps._swg.scoring import Encoded

_MAX_TABLE_CELLS = 3 << 20  # in each lane: 100 MB in all, or 200 with AVX-512
_MAX_INT16_VALUE = 30_000  # of a score or a row number
_CACHE_LINE_BYTES = 64

_this_thread = threading.local()


def align(encoded: Encoded, rows: range, columns: range) -> NDArray[np.float64]:
    """Return the distances and the scores, stacked, of a block on or above the diagonal."""
    row_lengths = np.diff(encoded.starts[rows.start : rows.stop + 1])
    column_lengths = np.diff(encoded.starts[columns.start : columns.stop + 1])
    on_diagonal = rows == columns
    out = np.zeros((2, len(rows), len(columns)))
    # Lanes of like length waste least. On the diagonal, neighbours spare most of the lower triangle.
    order = np.arange(len(columns)) if on_diagonal else column_lengths.argsort(kind="stable")
    best_match = int(encoded.table.max(initial=1))
    for first in range(0, len(order), NARROW_LANES):
        lanes = order[first : first + NARROW_LANES]
        wanted = np.arange(lanes[-1] + 1 if on_diagonal else len(rows))
        width, heights = int(column_lengths[lanes].max()), row_lengths[wanted]
        largest_values = np.maximum(heights, best_match * heights.clip(0, width))
        fits = ((heights + 1) * (width + 1) <= _MAX_TABLE_CELLS) & (largest_values <= _MAX_INT16_VALUE)
        short, long = wanted[fits], wanted[~fits]
        if len(short):
            out[:, short[:, None], lanes] = _run_kernel(
                encoded, rows.start + short, columns.start + lanes, True
            )
        if len(long):
            for half in np.split(lanes, range(WIDE_LANES, len(lanes), WIDE_LANES)):
                out[:, long[:, None], half] = _run_kernel(
                    encoded, rows.start + long, columns.start + half, False
                )
    if on_diagonal:
        out = np.triu(out) + np.triu(out, 1).transpose(0, 2, 1)
        np.fill_diagonal(out[0], 0)
    return out


def _run_kernel(encoded: Encoded, rows: NDArray[Any], columns: NDArray[Any], tracing: bool) -> Any:
    out = np.zeros((2, len(rows), len(columns)))
    out[0] = 1  # the distance of a pair without an alignment
    if width := int((encoded.starts[columns + 1] - encoded.starts[columns]).max()):
        if tracing:
            kernels.by_tracing()(*encoded, rows, columns, width, _score_table(), out)
        else:
            kernels.by_carrying()(*encoded, rows, columns, width, out)
    return out


def _score_table() -> NDArray[np.int16]:
    """Return this thread's table, aligned to a cache line. Only the part that is used takes memory."""
    if not hasattr(_this_thread, "table"):
        memory = np.empty(_MAX_TABLE_CELLS * NARROW_LANES + _CACHE_LINE_BYTES // 2, np.int16)
        _this_thread.table = memory[-memory.ctypes.data % _CACHE_LINE_BYTES // 2 :]
    table: NDArray[np.int16] = _this_thread.table
    return table
