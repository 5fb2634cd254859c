"""Parsing CSV with Arrow, and converting its columns without its ``to_numpy``, which imports pandas."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

MIN_CSV_BYTES = 16 << 10  # loading Arrow takes longer than parsing less than this in Python


def read_csv(
    text: bytes, fields: int, types: dict[int, Any], block_size: int, parse: dict[str, Any], **convert: Any
) -> dict[int, Any] | None:
    """Parse rows of ``fields`` fields into columns of the given Arrow ``types``, both keyed by position.

    ``parse`` and ``convert`` are Arrow's ``ParseOptions`` and ``ConvertOptions``. Returns ``None`` if Arrow
    refuses the text. The caller's own parser then reads it, or says what is wrong with it.
    """
    import pyarrow
    from pyarrow import csv

    named = {str(position): arrow_type for position, arrow_type in types.items()}
    try:
        table = csv.read_csv(
            pyarrow.BufferReader(text),
            csv.ReadOptions(
                use_threads=False, block_size=block_size, column_names=[*map(str, range(fields))]
            ),
            csv.ParseOptions(**parse),
            csv.ConvertOptions(column_types=named, include_columns=list(named), **convert),
            pyarrow.system_memory_pool(),  # which, unlike Arrow's own, leaves freed memory to NumPy
        )
    except (pyarrow.ArrowInvalid, pyarrow.ArrowKeyError):
        return None
    return dict(zip(types, table.columns, strict=True))


def to_numpy(column: Any, dtype: DTypeLike) -> NDArray[Any]:
    """Return a chunked column that has no nulls. It is a read-only view if there is one chunk."""
    parts = [_values(chunk, dtype) for chunk in filter(len, column.chunks)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def stack(columns: Sequence[Any]) -> NDArray[np.float64]:
    """Join chunked float64 columns side by side. Nulls become NaN."""
    values = np.empty((len(columns[0]), len(columns)))
    for target, column in zip(values.T, columns, strict=True):
        row = 0
        for chunk in filter(len, column.chunks):
            part = target[row : row + len(chunk)]
            part[:] = _values(chunk, np.float64)
            if chunk.null_count:
                bitmap, _ = chunk.buffers()
                bits = chunk.offset + len(part)
                valid = np.unpackbits(np.frombuffer(bitmap, np.uint8), count=bits, bitorder="little")
                part[valid[chunk.offset :] == 0] = np.nan
            row += len(part)
    return values


def _values(chunk: Any, dtype: DTypeLike) -> NDArray[Any]:
    _, data = chunk.buffers()
    return np.frombuffer(data, dtype, chunk.offset + len(chunk))[chunk.offset :]
