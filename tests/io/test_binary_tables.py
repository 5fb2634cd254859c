import gzip
import io

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

import mpimr

ROWS = np.random.default_rng(0).normal(size=(50, 3))


def npy(path, array):
    with open(path, "wb") as file:
        np.save(file, array)


def npy_gz(path, array):
    plain = io.BytesIO()
    np.save(plain, array)
    path.write_bytes(gzip.compress(plain.getvalue()))


def hdf5(path, array):
    with h5py.File(path, "w") as file:
        file.create_dataset("a/points", data=array, compression="gzip")


def parquet(path, array):
    columns = array.reshape(len(array), -1).T.astype(array.dtype.newbyteorder("="), order="C")
    named = {name: array[name].tolist() for name in array.dtype.names or ()}
    table = pyarrow.table(named or {str(n): column for n, column in enumerate(columns)})
    pyarrow.parquet.write_table(table, path, row_group_size=7)


@pytest.fixture(params=[npy, npy_gz, hdf5, parquet])
def save(request, tmp_path):
    """The name has no ending, so the format is known by its content."""

    def save(array):
        request.param(tmp_path / "table", array)
        return tmp_path / "table"

    return save


@pytest.mark.parametrize(
    "array",
    [
        ROWS,
        np.asfortranarray(ROWS),
        ROWS.astype("f4"),
        ROWS.astype(">f8"),
        (ROWS * 9).astype("i2"),
        ROWS[:, 0] > 0,
    ],
    ids=["plain", "fortran", "float32", "big-endian", "integers", "one-column"],
)
def test_arrays_are_read_at_any_cut(read, save, array):
    expected = array.reshape(50, -1).astype(np.float32 if array.dtype == np.float32 else np.float64)
    for partitions in 1, 4, 60:
        assert_array_equal(read(save(array), partitions).rows, expected, strict=True)


def test_options(read, save):
    table = read(save(ROWS), 3, columns=[2, 0], target=1, skip_rows=10, dtype=np.float32)
    assert_array_equal(table.rows, ROWS[10:, [2, 0]].astype(np.float32), strict=True)
    assert_array_equal(table.target, ROWS[10:, 1].astype(np.float32), strict=True)


def test_named_fields(read, save):
    path = save(np.array([(1, b"ab", 2.5), (3, b"cd", 4.5)], [("n", "i4"), ("name", "S2"), ("v", "f8")]))
    table = read(path, 2)
    assert (table.rows.tolist(), table.columns, table.left_out) == (
        [[1, 2.5], [3, 4.5]],
        ["n", "v"],
        ["name"],
    )
    assert read(path, 3, target="name").target.tolist() == ["ab", "cd"]
    with pytest.raises(mpimr.InputError, match="'name' does not hold numbers"):
        read(path, columns=["name"])


def test_values_that_cannot_be_used_name_their_row(read, save):
    for value, options, cause in [
        (np.nan, {}, "missing"),
        (np.inf, {"drop_missing": True}, "infinite"),
        (1e60, {"dtype": "f4"}, "float32"),
        (0.5, {"dtype": int}, "int64"),
    ]:
        rows = np.ones((50, 3))
        rows[41, 2] = value
        with pytest.raises(
            mpimr.InputError, match=rf"row 41 \(counted from 0\): the value in column '2' .*{cause}"
        ):
            read(save(rows), 4, **options)


def test_a_file_that_is_cut_off(read, save):
    path = save(ROWS)
    whole = path.read_bytes()
    for length in 9, 70, len(whole) // 2, len(whole) - 20:
        path.write_bytes(whole[:length])
        with pytest.raises(mpimr.InputError, match=f"^{path}: "):
            read(path, 2)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.ones((2, 2, 2)), "shape"),
        (np.ones(3, complex), "complex"),
        (np.array([{}]), "pickled"),
        (ROWS[:0], "no rows"),
    ],
)
def test_arrays_that_are_not_tables(read, tmp_path, array, message):
    npy(tmp_path / "a.npy", array)
    with pytest.raises(mpimr.InputError, match=message):
        read(tmp_path / "a.npy")


def test_choosing_a_data_set(read, tmp_path):
    with h5py.File(path := tmp_path / "two.h5", "w") as file:
        file.update(first=ROWS, second=ROWS[:5], times=np.arange(3))
    assert read(path, dataset="times").rows.tolist() == [[0], [1], [2]]
    with pytest.raises(mpimr.InputError, match="several tables, 'first', 'second'; choose one with dataset"):
        read(path)
    with pytest.raises(mpimr.InputError, match="no data set 'third'"):
        read(path, dataset="third")


def test_nulls_in_parquet_are_missing(read, tmp_path):
    columns = {"a": [1, None, 3, 4, 5], "b": [1.5, 2.5, 3.5, None, 5.5], "__index_level_0__": range(5)}
    pyarrow.parquet.write_table(pyarrow.table(columns), tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", 3, drop_missing=True).rows.tolist() == [[1, 1.5], [3, 3.5], [5, 5.5]]


def test_a_named_pandas_index_is_left_out(read, tmp_path):
    table = pyarrow.table({"a": [1.5], "id": [7]}, metadata={"pandas": '{"index_columns": ["id"]}'})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").left_out == ["id"]
