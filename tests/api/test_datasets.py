import gc
import os
import weakref

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpimr

pytestmark = pytest.mark.mpi

ROWS = np.arange(60.0).reshape(20, 3)


def test_partitions_live_on_the_workers_and_load_once(drive, world):
    def load(value):
        mpimr.task().scratch["loads"] = mpimr.task().scratch.get("loads", 0) + 1
        return value, os.getpid()

    @drive
    def main(mr):
        data = mr.cache(list("abcdefgh"), load)
        for _ in range(3):
            seen = data.map(lambda p: (*p, os.getpid(), mpimr.task().scratch["loads"]))
        assert [letter for letter, *_ in seen] == list("abcdefgh")
        assert all(loaded_on == runs_on and loads == 1 for _, loaded_on, runs_on, loads in seen)
        holders = {pid for _, pid, _, _ in seen}
        assert len(holders) == max(mr.workers, 1)
        assert (os.getpid() in holders) == (world.size == 1)


def test_map_with_broadcast_and_scatter(drive):
    @drive
    def main(mr):
        data = mr.cache([1, 2, 3, 4, 5])
        assert data.map(lambda p: -p) == [-1, -2, -3, -4, -5]
        assert data.map(lambda p, x: (p, x), broadcast=None)[4] == (5, None)
        assert data.map(lambda p, item: item * p, scatter="abcde") == ["a", "bb", "ccc", "dddd", "eeeee"]
        big = data.map(
            lambda p, item, x: item.sum() + x, broadcast=1, scatter=[np.full(10**5, n) for n in range(5)]
        )
        assert big == [1 + n * 10**5 for n in range(5)]
        with pytest.raises(mpimr.InputError, match="2 items for 5 partitions"):
            data.map(lambda p, item: p, scatter=[1, 2])


@pytest.mark.parametrize(
    "array",
    [
        np.asfortranarray(np.arange(60_000.0).reshape(-1, 3)),
        np.arange(100).reshape(10, 10)[::2, ::-3],
        np.array(["2020-01-01", "2021-06-30"], "datetime64[D]"),
        np.array([(1, 2.5), (3, 4.5)], [("a", "i2"), ("b", ">f8")]),
        np.array([{"a": 1}, None], object),
        np.array(["one", "three"]),
        np.array(7.5),
        np.empty((0, 4)),
    ],
    ids=["fortran", "strided", "dates", "records", "objects", "text", "scalar", "empty"],
)
def test_arrays_of_every_kind_travel_both_ways(drive, array):
    @drive
    def main(mr):
        data = mr.cache([0, 1])
        for returned in data.map(lambda p, x: x, broadcast=array)[1], data.map(lambda p, x: x, [array])[0][0]:
            assert_array_equal(returned, array, strict=True)
            assert returned.flags.writeable


def test_commands_of_any_length_alternate(drive):
    lengths = [
        *range(0, 600, 37),
        *range(49_000, 49_300, 41),
        *range(65_300, 65_700, 23),
        300_000,
        1,
        70_000,
        0,
    ]

    @drive
    def main(mr):
        data = mr.cache([0, 1, 2])
        for length in lengths:
            payload = [bytes([length % 251]) * (length // 2), np.full(length - length // 2, 7, np.uint8)]
            for text, array in data.map(lambda p, x: x, broadcast=payload):
                assert (text, array.tobytes()) == (payload[0], payload[1].tobytes())


def test_the_task_knows_its_place(drive):
    def load(part):
        task = mpimr.task()
        return (
            task.index,
            task.count,
            task.first_row,
            task.source,
            task.rng("a", 1).random(),
            task.rng("b").random(),
        )

    @drive
    def main(mr):
        seen = mr.cache(ROWS, load, partitions=3).collect()
        assert [entry[:4] for entry in seen] == [(0, 3, 0, None), (1, 3, 7, None), (2, 3, 14, None)]
        draws = [draw for entry in seen for draw in entry[4:]]
        assert len(set(draws)) == 6
        assert draws == [
            mpimr.Task(i, 99).rng(*key).random() for i in range(3) for key in [("a", np.int8(1)), ("b",)]
        ]
        with pytest.raises(RuntimeError, match="only inside"):
            mpimr.task()


def test_partitions_and_broadcast_values_are_read_only(drive):
    @drive
    def main(mr):
        data = mr.cache(ROWS, lambda p: {"pair": (p, p * 2)}, partitions=2)
        for change, value in [
            (lambda p, x: p["pair"][1].fill(0), None),
            (lambda p, x: x.fill(0), np.ones(3)),
            (lambda p, x: x.fill(0), np.ones(10**5)),
            (lambda p, x: x["a"].fill(0), {"a": np.ones(3)}),
        ]:
            with pytest.raises(mpimr.TaskError, match="read-only"):
                data.map(change, broadcast=value)


def test_a_broadcast_value_outlasts_its_round(drive):
    @drive
    def main(mr):
        data, value = mr.cache([0, 1]), np.zeros(4)
        for _ in range(3):
            value += 1
            kept = data.map(lambda p, x: mpimr.task().scratch.setdefault("first", x), broadcast=value)
        assert_array_equal(kept, np.ones((2, 4)))


def test_data_sets_and_kinds_of_round_alternate_in_one_loop(drive):
    @drive
    def main(mr):
        a, b = mr.cache(ROWS, partitions=4), mr.cache([1, 2, 3])
        for n in range(25):
            assert_array_equal(a.fold(lambda p, x: p.sum(0) * x, broadcast=n), ROWS.sum(0) * n)
            assert b.map(pow, broadcast=2) == [1, 4, 9]
            assert b.fold(lambda p, x: p - x, broadcast=n, op=mpimr.MIN) == 1 - n
            assert a.fold(len) == 20


def test_release_frees_the_workers_memory_but_not_derived_data(drive):
    def watch(partition):
        weakref.finalize(partition, os.environ.__setitem__, f"FREED_{partition[0]}", "yes")

    def freed(_, name):
        return os.environ.pop(f"FREED_{name}", None)

    @drive
    def main(mr):
        witness, data, forgotten = mr.cache([0]), mr.cache([np.array([1, 5])]), mr.cache([np.array([2])])
        doubled = data.map(lambda p: p * 2, keep=True)
        data.map(watch), forgotten.map(watch)
        assert witness.map(freed, 1) == [None]
        data.release()
        data.release()
        del forgotten
        gc.collect()
        assert witness.map(freed, 1) == witness.map(freed, 2) == ["yes"]
        assert doubled.fold(np.sum) == 12
        with pytest.raises(RuntimeError, match="released"):
            data.collect()


def test_data_that_is_not_resident_is_loaded_in_each_round(drive, write):
    def load(part):
        scratch = mpimr.task().scratch
        scratch["loads"] = scratch.get("loads", 0) + 1
        part += 1
        return part

    @drive
    def main(mr):
        path = write("1,2\n3,4\n")
        for source in np.array([[1.0, 2], [3, 4]]), mpimr.io.table(path):
            data = mr.cache(source, load, partitions=2, resident=False)
            assert [data.fold(np.sum) for _ in range(2)] == [14, 14]
            assert data.map(lambda p: mpimr.task().scratch["loads"]) == [3, 3]
        write("1,2\n3,4\n5,6\n")
        with pytest.raises(mpimr.InputError, match="changed"):
            data.fold(np.sum)


def test_write_keeps_input_order_in_each_format(drive, tmp_path):
    rows = np.random.default_rng(0).normal(size=(700_000, 2))  # more than one batch

    @drive
    def main(mr):
        data = mr.cache(rows, partitions=9)
        data.write(tmp_path / "all.npy")
        data.write(tmp_path / "sign.h5", lambda p, x: p[:, 0] > x, broadcast=0.5, name="above")
        mr.cache(rows[:5], partitions=8).write(tmp_path / "few.csv", lambda p: p / 3)
        assert_array_equal(np.load(tmp_path / "all.npy"), rows, strict=True)
        with h5py.File(tmp_path / "sign.h5") as file:
            assert_array_equal(file["above"], rows[:, 0] > 0.5, strict=True)
        assert_array_equal(np.loadtxt(tmp_path / "few.csv", delimiter=",", skiprows=1), rows[:5] / 3)


def test_a_failed_write_leaves_the_old_file(drive, write):
    @drive
    def main(mr):
        source, old = write("1,2\n3,4\n"), write("old", "out.csv")
        data = mr.cache(mpimr.io.table(source), partitions=2)
        with pytest.raises(mpimr.TaskError):
            data.write(old, lambda p: p if mpimr.task().index == 0 else 1 / 0)
        with pytest.raises(mpimr.InputError, match="partition 0 is not an array"):
            data.write(old, len)
        with pytest.raises(mpimr.InputError, match="is an input"):
            data.write(source)
        assert {path.name: path.read_text() for path in old.parent.iterdir()} == {
            "out.csv": "old",
            "table.csv": "1,2\n3,4\n",
        }


def test_a_handle_outlives_main_but_a_data_set_does_not(world):
    def main(mr):
        data = mr.cache(ROWS, partitions=3)
        return data, data.map(lambda p: p[:, 0], keep=True).as_array()

    result = mpimr.run(main)
    if world.rank == 0:
        data, handle = result
        assert (handle.shape, handle[3], (handle == 6).sum()) == ((20,), 9, 1)
        assert handle.tolist() == np.asarray(handle).tolist() == ROWS[:, 0].tolist()
        with pytest.raises(RuntimeError, match="only inside main"):
            data.collect()


def test_idle_workers_get_a_warning(drive, recwarn):
    @drive
    def main(mr):
        mr.cache([1]).collect()
        assert any("than partitions (1)" in str(warning.message) for warning in recwarn) == (mr.workers > 1)


def test_a_task_may_use_its_arrays_again(drive):
    buffer = np.empty(10**4)

    def in_shared_buffer(value):
        buffer[:] = value
        return buffer, value

    def in_scratch(partition, factor):
        return np.multiply(partition, factor, out=mpimr.task().scratch.setdefault("out", np.empty(2)))

    @drive
    def main(mr):
        data = mr.cache([1, 9, 2, 3, 8, 4, 5, 6, 7])
        assert [array[0] for array, _ in data.map(in_shared_buffer)] == data.collect()
        assert data.fold(in_shared_buffer, op=lambda a, b: a if a[1] > b[1] else b)[0][0] == 9
        old = data.map(in_scratch, 1, keep=True)
        data.map(in_scratch, 5, keep=True)
        assert old.fold(np.sum) == 90


def test_a_load_that_is_repeated_keeps_what_it_captured(drive):
    @drive
    def main(mr):
        sets = [mr.cache([1], lambda p: p * scale, resident=False) for scale in (1, 2)]  # noqa: B023
        assert [data.collect() for data in sets] == [[1], [2]]
