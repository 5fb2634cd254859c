"""Finding input files, cutting them, and writing results."""

import os

import h5py
import numpy as np
import pytest
from harness import ROOT, in_process

import mpimr
from mpimr.driver.placement import place_balanced, place_contiguous
from mpimr.io.reader import default_partitions


def test_globs_and_folders_are_sorted(read, write, tmp_path):
    for name, text in [
        ("b.csv", "y,x\n4,3\n"),
        ("a.csv", "x,y\n1,2\n"),
        ("c/d.csv", "x,y\n5,6\n"),
        ("e.csv", "x,y\n"),
    ]:
        write(text, name)
    write("read me", "README"), write("", "_SUCCESS"), write("9,9\n", ".hidden.csv")
    assert (
        read(tmp_path).rows.tolist() == read(tmp_path / "**/*.csv").rows.tolist() == [[1, 2], [3, 4], [5, 6]]
    )
    assert read([tmp_path / "c", tmp_path / "a.*"]).rows.tolist() == [[5, 6], [1, 2]]
    assert read(write("7,8\n", "odd[1].csv")).rows.tolist() == [[7, 8]]


def test_paths_that_give_no_table(read, write, tmp_path):
    (tmp_path / "empty").mkdir()
    os.mkfifo(tmp_path / "pipe")
    differing = [write("x,y\n1,2\n", "a.csv"), write("x,z\n1,2\n", "b.csv")]
    for paths, message in [
        (tmp_path / "absent.csv", "absent.csv: no such file"),
        (tmp_path / "*.tsv", "no file matches"),
        (tmp_path / "empty", "holds no files"),
        (tmp_path / "pipe", "not a regular file"),
        (differing, r"b\.csv: has the columns 'x', 'z', but .*a\.csv has 'x', 'y'"),
    ]:
        with pytest.raises(mpimr.InputError, match=message):
            read(paths)


@pytest.mark.parametrize(("size", "count"), [(0, 1), (4096, 1), (10**5, 8), (12 * 10**6, 64), (10**9, 512)])
def test_the_default_number_of_partitions(size, count):
    assert default_partitions(size) == count


def test_placement():
    assert place_balanced([5] * 7, 3) == [0, 1, 2, 0, 1, 2, 0]
    assert place_balanced([1, 1, 9, 3, 4], 2) == [1, 1, 0, 1, 1]
    assert place_contiguous([5] * 6, 3) == [0, 0, 1, 1, 2, 2]
    assert place_contiguous([0, 0], 2) == [0, 1]


def test_text_stays_text_in_csv(tmp_path):
    mpimr.io.write_result(tmp_path / "a.csv", {"a": np.array([["=1+1", 'x,"y"']])}, columns=["@sum", "b,c"])
    assert (tmp_path / "a.csv").read_text() == '\'@sum,"b,c"\n"\'=1+1","x,""y"""\n'


def test_columns_of_one_length_make_a_table(tmp_path):
    def main(mr):
        a, b = mr.cache(np.arange(10), partitions=3), mr.cache(np.arange(10) / 2, partitions=4)
        mpimr.io.write_result(tmp_path / "t.npy", {"a": a.as_array(), "b": b.as_array()})

    mpimr.run(main, workers=0)
    assert np.load(tmp_path / "t.npy").tolist() == [(n, n / 2) for n in range(10)]


def test_results_that_cannot_be_written(tmp_path):
    for name, arrays, message in [
        ("a.txt", {"a": np.ones(2)}, "must end in"),
        ("no/a.h5", {"a": np.ones(2)}, "no folder"),
        ("a.csv", {"a": np.ones(2), "b": np.ones(3)}, "use .h5"),
        ("a.npy", {"a": np.array([None])}, "only numbers and text"),
    ]:
        with pytest.raises(mpimr.InputError, match=message):
            mpimr.io.write_result(tmp_path / name, arrays)
    assert not list(tmp_path.iterdir())


def test_results_of_format_version_1_open_whole(read):
    """The files are from `mpimr kmeans` on the rows 0,0 / 0,2 / NA,1 / 9,9. They must never be remade."""
    folder = ROOT / "tests" / "formats"
    with h5py.File(folder / "kmeans-1.h5") as file:
        assert (file.attrs["format_version"], file.attrs["inertia"], file.attrs["iterations"]) == (1, 2, 2)
    assert read(folder / "kmeans-1.h5").rows.tolist() == [[0, 1], [9, 9]]
    assert read(folder / "kmeans-1.h5", dataset="labels").rows.ravel().tolist() == [0, 0, 1]
    for name in "kmeans-1.csv", "kmeans-1.npy":
        table = read(folder / name)
        assert (table.columns, table.rows.tolist()) == (["rows", "labels"], [[0, 0], [1, 0], [3, 1]])


@pytest.mark.parametrize("name", ["a.h5", "a.csv"])
def test_a_wide_result_is_read_back_with_its_names(read, tmp_path, name):
    names = [f"gene{n}" for n in range(6000)]
    mpimr.io.write_result(tmp_path / name, {"centers": np.eye(2, 6000)}, {"columns": names}, names)
    table = read(tmp_path / name)
    assert (table.columns, table.rows.tolist()) == (names, np.eye(2, 6000).tolist())


def test_columns_without_names_do_not_become_a_row(read, tmp_path):
    mpimr.io.write_result(tmp_path / "a.csv", {"centers": np.eye(2)}, columns=["0", "1"])
    assert read(tmp_path / "a.csv").rows.tolist() == [[1, 0], [0, 1]]


def test_write_takes_lists_and_text(tmp_path):
    def main(mr):
        data = mr.cache([["a", "b"], [], ["long"]])
        data.write(tmp_path / "n.csv", lambda words: [len(word) for word in words], name="length")
        data.write(tmp_path / "w.h5", lambda words: np.array(words, object))
        with pytest.raises(mpimr.InputError, match="column_stack"):
            data.write(tmp_path / "t.csv", lambda words: (words, words))

    mpimr.run(main, workers=0)
    assert (tmp_path / "n.csv").read_text() == "length\n1\n1\n4\n"
    with h5py.File(tmp_path / "w.h5") as file:
        assert list(file["values"].asstr()) == ["a", "b", "long"]


def test_results_say_which_rows_are_left(write, tmp_path):
    path = write("x,y\n1,2\nNA,3\n4,5\n6,\n7,9\n")
    with mpimr.start(0, quiet=True) as mr:
        data = mr.cache(mpimr.io.table(path, drop_missing=True), partitions=2)
        data.write(tmp_path / "same.csv")
        data.map(lambda rows: 2 * rows, keep=True).write(tmp_path / "sums.npy", lambda rows: rows.sum(axis=1))
        assert mpimr.apps.kmeans(mr, data, 2).rows.tolist() == [0, 2, 4]
    assert (tmp_path / "same.csv").read_text() == "rows,x,y\n0,1,2\n2,4,5\n4,7,9\n"
    assert np.load(tmp_path / "sums.npy").tolist() == [(0, 6), (2, 18), (4, 32)]
    in_process("mds", path, "--points", "--drop-missing", "-o", tmp_path / "map.npy")
    assert np.load(tmp_path / "map.npy")["rows"].tolist() == [0, 2, 4]
