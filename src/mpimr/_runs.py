"""Runs of equal items in a sorted array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def run_starts(items: NDArray[Any]) -> NDArray[np.intp]:
    """Return the index at which each run of equal items begins."""
    is_start = np.ones(len(items), bool)
    is_start[1:] = items[1:] != items[:-1]
    return np.flatnonzero(is_start)
