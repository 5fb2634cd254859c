"""Tables in Parquet."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from mpimr._errors import InputError
from mpimr.io.streams import Stream, reading
from mpimr.io.streams.cursor import Cursor
from mpimr.io.tables import arrow
from mpimr.io.tables.base import INDEX, TEXT, Cells, Column, Span, TableFile, TableOptions, as_labels

_BATCH_CELLS = 1 << 19

_cursor = Cursor()  # a row group can hold many partitions, and is decoded from its start


@dataclass(frozen=True)
class _ParquetFile(TableFile):
    """A Parquet file, whose rows are stored in row groups."""

    group_starts: tuple[int, ...]  # the first row of each

    @property
    def sequential(self) -> bool:
        return True

    def read(self, span: Span, numbers: Sequence[int], text: int | None) -> Cells:
        import pyarrow

        self.require_numbers(numbers)
        if span.start == span.stop:
            return Cells(np.empty((0, len(numbers))), None if text is None else np.empty(0, str))
        self.stream.check_unchanged()
        names = [self.columns[position].name for position in numbers]
        label = None if text is None else self.columns[text].name
        wanted = sorted({*names, label or names[0]})
        group = bisect_right(self.group_starts, span.start) - 1

        def restart() -> tuple[int, Iterator[Any]]:
            groups = range(group, len(self.group_starts))
            rows = max(_BATCH_CELLS // len(wanted), 1)
            batches = _open(self.path).iter_batches(rows, groups, wanted, use_threads=False)
            return self.group_starts[group], batches

        with reading(self.path, pyarrow.ArrowException):
            batches = _cursor.read((self.stream, wanted, group), span.start, span.stop, restart)
            rows = pyarrow.Table.from_batches(batches)
            values = arrow.stack([rows[name].cast(pyarrow.float64(), safe=False) for name in names])
        return Cells(values, None if label is None else as_labels(rows[label].to_pylist()))


def describe_parquet(stream: Stream, options: TableOptions) -> TableFile:
    import pyarrow

    if not stream.seekable:
        raise InputError(
            f"{stream.path}: decompress this Parquet file first; Parquet compresses its own columns"
        )
    with reading(stream.path, pyarrow.ArrowException), _open(stream.path) as file:
        schema, metadata = file.schema_arrow, file.metadata
        sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    if len(set(schema.names)) != len(schema.names):
        raise InputError(f"{stream.path}: several columns have the same name")
    index = (schema.pandas_metadata or {}).get("index_columns", ())
    columns = [_column(field, index) for field in schema]
    rows, group_starts = sum(sizes), tuple(accumulate(sizes[:-1], initial=0))
    return _ParquetFile(stream, columns, min(options.skip_rows, rows), rows, group_starts)


def _column(field: Any, index: Sequence[str]) -> Column:
    """``index`` names the columns in which pandas has stored its row labels."""
    from pyarrow import types

    stored = field.type.value_type if types.is_dictionary(field.type) else field.type
    if not any(
        test(stored) for test in (types.is_floating, types.is_integer, types.is_decimal, types.is_boolean)
    ):
        return Column(field.name, TEXT)
    is_index = field.name in index or field.name.startswith("__index_level_")
    return Column(field.name, INDEX if is_index else None, types.is_float32(stored))


def _open(path: str) -> Any:
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(path, buffer_size=64 << 10, pre_buffer=False)
