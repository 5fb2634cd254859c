"""One step of PageRank for a block of pages, each of which pulls from those that link to it.

What travels is each page's *share*: its rank over its outflow, or the rank itself if it has none.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel
from mpimr._simd import prefetch

_AHEAD = 64  # links


def _step(
    first: int,
    counts: Any,
    sources: Any,
    weights: Any,
    outflow: Any,
    shares: Any,
    damping: float,
    jump: float,
    bias: Any,
    out: Any,
) -> tuple[float, float]:
    """Fill ``out`` with the new shares. Return the sum of the changes in rank, and the rank that dangles."""
    at, last = np.uint64(0), np.uint64(max(len(sources) - 1, 0))
    change = dangling = 0.0
    for page in range(len(counts)):
        total, stop = 0.0, at + np.uint64(counts[page])
        while at < stop:
            prefetch(shares, sources[min(at + np.uint64(_AHEAD), last)])
            total += shares[sources[at]] if weights is None else shares[sources[at]] * weights[at]
            at += np.uint64(1)
        rank = damping * total + (jump if bias is None else jump * bias[page])
        divisor = outflow[page] if outflow[page] > 0 else 1.0
        change += abs(rank - shares[np.uint64(first + page)] * divisor)
        dangling += 0.0 if outflow[page] > 0 else rank
        out[page] = rank / divisor
    return change, dangling


@cache
def step(weighted: bool, biased: bool) -> Any:
    floats, none = array(np.float64, 1), numba.types.none
    block = numba.int64, array(np.int32, 1), array(np.uint32, 1), floats if weighted else none, floats
    rest = numba.float64, numba.float64, floats if biased else none, array(np.float64, 1, writable=True)
    return compile_kernel(_step, *block, floats, *rest)
