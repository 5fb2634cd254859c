"""Runs of equal items in a sorted array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def run_starts(items: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run begins."""
    return np.flatnonzero(np.concatenate([np.ones(min(len(items), 1), bool), items[1:] != items[:-1]]))
