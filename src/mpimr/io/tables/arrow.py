"""From Arrow's columns to NumPy, without Arrow's ``to_numpy``, which imports pandas where it can."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray


def stack(columns: Sequence[Any]) -> NDArray[np.float64]:
    """Join chunked float64 columns side by side. Nulls become NaN."""
    values = np.empty((len(columns[0]), len(columns)))
    for out, column in zip(values.T, columns, strict=True):
        row = 0
        for chunk in filter(len, column.chunks):
            valid, data = chunk.buffers()
            part = out[row : row + len(chunk)]
            part[:] = np.frombuffer(data, np.float64, len(part), chunk.offset * 8)
            if chunk.null_count:
                bits = np.unpackbits(
                    np.frombuffer(valid, np.uint8), count=chunk.offset + len(part), bitorder="little"
                )
                part[bits[chunk.offset :] == 0] = np.nan
            row += len(part)
    return values
