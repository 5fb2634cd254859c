"""One step of PageRank for a block of pages.

What travels is each page's *share*: its rank over its outflow, or the rank itself if it has none.
"""

from functools import cache
from typing import Any

import numba
import numpy as np

from mpimr._jit import array, compile_kernel
from mpimr._simd import prefetch

_AHEAD = 96  # links
_LOW, _HALF = np.uint64(0xFFFF), np.uint64(16)


def _step(
    first: int,
    stretches: Any,
    links: Any,
    weights: Any,
    outflow: Any,
    shares: Any,
    damping: float,
    jump: float,
    bias: Any,
    out: Any,
) -> tuple[float, float]:
    """Fill ``out`` with the new shares. Return the sum of the changes in rank, and the rank that dangles."""
    out[:] = 0.0
    for high in range(len(stretches) - 1):
        own, some = shares[high << 16 :], links[stretches[high] : stretches[high + 1]]
        last = np.uint64(max(len(some) - 1, 0))
        for index in range(len(some)):
            at = np.uint64(index)
            prefetch(own, some[min(at + np.uint64(_AHEAD), last)] >> _HALF)
            link = np.uint64(some[at])
            share = own[link >> _HALF]
            out[link & _LOW] += share if weights is None else share * weights[np.uint64(stretches[high]) + at]
    change = dangling = 0.0
    for page in range(len(out)):
        rank = damping * out[page] + (jump if bias is None else jump * bias[page])
        divisor = outflow[page] if outflow[page] > 0 else 1.0
        change += abs(rank - shares[np.uint64(first + page)] * divisor)
        dangling += 0.0 if outflow[page] > 0 else rank
        out[page] = rank / divisor
    return change, dangling


@cache
def step(weighted: bool, biased: bool) -> Any:
    floats, none = array(np.float64, 1), numba.types.none
    block = numba.int64, array(np.int64, 1), array(np.uint32, 1), floats if weighted else none, floats
    rest = numba.float64, numba.float64, floats if biased else none, array(np.float64, 1, writable=True)
    return compile_kernel(_step, *block, floats, *rest, reorder=True)
