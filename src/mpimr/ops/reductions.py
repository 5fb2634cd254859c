"""``SUM``, ``MIN`` and ``MAX``, the built-in ways to combine values in a fold or a shuffle."""

from enum import Enum

import numpy as np


class Op(Enum):
    """A reduction that mpimr does itself, without calling a Python function: ``SUM``, ``MIN`` or ``MAX``."""

    SUM = "sum"
    MIN = "min"
    MAX = "max"

    __hash__ = object.__hash__  # Enum's own is written in Python, and each round looks one up


SUM, MIN, MAX = Op.SUM, Op.MIN, Op.MAX
UFUNCS = {SUM: np.add, MIN: np.minimum, MAX: np.maximum}
