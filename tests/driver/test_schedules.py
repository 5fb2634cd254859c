"""Static, random and dynamic schedules."""

import os
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import mpimr

pytestmark = pytest.mark.mpi

ROWS = np.arange(60.0).reshape(30, 2)


@pytest.mark.parametrize("schedule", ["static", "random", "dynamic"])
def test_every_kind_of_round(drive, write, tmp_path, schedule):
    @drive
    def main(mr):
        path = write("a,b\n" + "".join(f"{a},{'' if a == 8 else b}\n" for a, b in ROWS))
        rows = np.delete(ROWS, 4, axis=0)
        data = mr.cache(mpimr.io.table(path, drop_missing=True), np.negative, partitions=7, schedule=schedule)
        assert (data.shape, data.resident) == ((29, 2), schedule != "dynamic")
        for scale in range(3):
            assert_array_equal(data.fold(lambda p, x: p.sum(axis=0) * x, scale), -rows.sum(axis=0) * scale)
        assert data.fold(lambda p: np.ones(100_000)).min() == 7
        assert data.fold(lambda p: {len(p) > 99}, op=set.union) == {False}
        assert data.map(lambda p, item: (mpimr.task().index, item), scatter="abcdefg") == list(
            enumerate("abcdefg")
        )
        assert (
            np.concatenate(data.map(lambda p: mpimr.task().input_rows)).tolist() == (rows[:, 0] / 2).tolist()
        )
        assert_array_equal(np.concatenate(data.collect()), -rows)
        kept = data.map(lambda p: (-p, os.getpid()), keep=True)
        assert all(kept.map(lambda own: own[1] == os.getpid()))
        assert kept.map(lambda own, item: item, scatter=range(7)) == list(range(7))
        data.write(tmp_path / "out.npy")
        written = np.load(tmp_path / "out.npy")
        assert_array_equal(written["values"], -rows)
        assert_array_equal(written["rows"], rows[:, 0] / 2)


def test_static_balances_by_size(drive, write):
    @drive
    def main(mr):
        paths = [write(b"x" * size, f"{at:02}") for at, size in enumerate([100] * 12 * 2 + [300] * 12)]
        held = Counter()
        for worker, size in mr.cache(mpimr.io.files(paths)).map(lambda p: (os.getpid(), os.path.getsize(p))):
            held[worker] += size
        assert list(held.values()) == [6000 // len(held)] * max(mr.workers, 1)


def test_random_breaks_up_a_pattern(drive):
    @drive
    def main(mr):
        workers = max(mr.workers, 1)
        static, mixed, again = (
            mr.cache(range(20 * workers), schedule=schedule).map(lambda _: os.getpid())
            for schedule in ("static", "random", "random")
        )
        assert (len(set(static[::workers])), len(set(mixed[::workers]))) == (1, workers)
        assert list(Counter(mixed).values()) == [20] * workers
        assert mixed == again
        with pytest.raises(mpimr.InputError, match="schedule must be"):
            mr.cache([1], schedule="fair")


@pytest.mark.parametrize("round_", ["map", "fold", "map_reduce"])
def test_dynamic_leaves_a_busy_worker_alone(drive, tmp_path, round_):
    """The first task ends only when all others have run, which they could not behind it."""

    def task(number, folder):
        Path(folder, str(number)).touch()
        deadline = time.monotonic() + 60
        while number == 0 and len(os.listdir(folder)) < 20:
            assert time.monotonic() < deadline
            time.sleep(0.005)
        return {"sum": number}

    @drive
    def main(mr):
        data = mr.cache(range(20) if mr.workers > 1 else range(19, -1, -1), schedule="dynamic")
        if round_ == "map":
            assert sum(result["sum"] for result in data.map(task, tmp_path)) == 190
        else:
            more = [mpimr.SUM] * (round_ == "map_reduce")
            assert getattr(data, round_)(task, *more, tmp_path) == {"sum": 190}


def test_dynamic_after_a_failure(drive):
    @drive
    def main(mr):
        data = mr.cache(range(40), lambda n: n, schedule="dynamic")
        for run in data.map, data.fold, lambda fn: data.map_reduce(lambda n: {0: fn(n)}, mpimr.SUM):
            with pytest.raises(mpimr.TaskError, match="partition 5 failed"):
                run(lambda n: 1 // (n - 5))
            assert data.map(lambda n: n) == list(range(40))


def test_text_that_is_not_resident_is_read_in_each_round(drive, write):
    @drive
    def main(mr):
        path = write("one\ntwo\n" * 50, "a.txt")
        data = mr.cache(mpimr.io.text(path), partitions=5, resident=False)
        assert data.fold(lambda text: text.count("one")) == 50
        path.write_text("other\n")
        with pytest.raises(mpimr.InputError, match="the file changed"):
            data.fold(len)


@pytest.mark.parametrize("schedule", ["static", "dynamic"])
def test_progress_of_one_round(drive, monkeypatch, capsys, schedule):
    monkeypatch.setattr("mpimr.worker.state._REPORT_SECONDS", 0)
    monkeypatch.setattr("mpimr.api.reporter._FIRST_LINE_SECONDS", 0)
    monkeypatch.setattr("mpimr.api.reporter._LONGEST_GAP_SECONDS", 0)

    @drive
    def main(mr):
        data = mr.cache(range(9), schedule=schedule)
        with data.progress("sums"):
            assert data.map_reduce(lambda n: {n % 2: n}, mpimr.SUM) == {0: 20, 1: 16}
        assert data.fold(lambda n: n) == 36
        lines = [line.split(",")[0] for line in capsys.readouterr().err.splitlines()]
        assert lines == [f"sums: task {done} of 9" for done in range(1, 10)]
