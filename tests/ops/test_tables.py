"""Tables read by workers. The formats and their faults are tested in tests/io."""

import gzip

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpimr

pytestmark = pytest.mark.mpi

ROWS = np.random.default_rng(0).normal(size=(5000, 3))


def test_a_folder_of_every_format_keeps_its_order(drive, tmp_path):
    @drive
    def main(mr):
        import pyarrow
        import pyarrow.parquet

        a, b, c, d, e = np.array_split(ROWS, 5)
        np.savetxt(tmp_path / "a.csv", a, delimiter=",", header="x,y,z", comments="")
        with gzip.open(tmp_path / "b.txt.gz", "wt") as file:
            np.savetxt(file, b)
        np.save(tmp_path / "c.npy", c)
        with h5py.File(tmp_path / "d.h5", "w") as file:
            file["group/points"] = d
        pyarrow.parquet.write_table(
            pyarrow.table(dict(zip("zyx", e.T[::-1], strict=True))), tmp_path / "e.parquet"
        )

        data = mr.cache(mpimr.io.table(tmp_path), partitions=23)
        assert (data.shape, data.columns, data.partitions) == ((5000, 3), ["x", "y", "z"], 23)
        assert_array_equal(np.concatenate(data.collect()), ROWS)
        places = data.map(lambda p: (mpimr.task().first_row, mpimr.task().source, p[0]))
        for row, source, first in places:
            assert_array_equal(first, ROWS[row])
            assert source == data.sources[row // 1000]


def test_dropped_rows_keep_their_numbers(drive, write, capsys):
    @drive
    def main(mr):
        path = write("id,name,v\n" + "".join(f"{n},w{n},{'NA' if n % 7 == 0 else 1}\n" for n in range(100)))
        data = mr.cache(mpimr.io.table(path, drop_missing=True), partitions=6)
        kept = [n for n in range(100) if n % 7]
        assert np.concatenate(data.map(lambda p: mpimr.task().input_rows)).tolist() == kept
        assert (data.shape, data.dropped_rows, data.left_out) == ((85, 2), 15, ["name"])
        notes = capsys.readouterr().err
        assert "left out the text column 'name'" in notes
        assert "dropped 15 rows" in notes


def test_the_first_bad_line_is_reported_whoever_reads_it(drive, write):
    @drive
    def main(mr):
        lines = ["1.5,2.5\n"] * 40_000
        lines[21_000], lines[27_000], lines[39_000] = "1,2,3\n", "1\n", "x,1\n"
        with pytest.raises(mpimr.InputError, match=r"table\.csv, line 21001: ragged row: 3 fields, not 2$"):
            mr.cache(mpimr.io.table(write("".join(lines))), partitions=9)
