from types import SimpleNamespace

import numpy as np
import pytest

import mpimr


@pytest.fixture(params=["python", "arrow"])
def parser(request, monkeypatch):
    """Text has two parsers, and small files would meet only the first."""
    if request.param == "arrow":
        monkeypatch.setattr("mpimr.io.tables.arrow.MIN_CSV_BYTES", 1)


@pytest.fixture
def read():
    def read(paths, partitions=1, **options):
        def main(mr):
            data = mr.cache(mpimr.io.table(paths, **options), partitions=partitions)
            parts = data.collect()
            if options.get("target") is None:
                parts = [(part, []) for part in parts]
            rows, target = map(np.concatenate, zip(*parts, strict=True))
            assert data.shape == rows.shape
            return SimpleNamespace(rows=rows, target=target, columns=data.columns, left_out=data.left_out)

        return mpimr.run(main, workers=0)

    return read
