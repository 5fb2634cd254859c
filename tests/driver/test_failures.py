"""A task's failure reaches ``main`` as one clear error, and the workers go on serving."""

import sys
import threading
import time
import traceback

import numpy as np
import pytest

import mpimr

pytestmark = pytest.mark.mpi


class AwkwardError(Exception):
    def __init__(self, a, b):
        super().__init__(f"{a} and {b}")
        self.lock = threading.Lock()


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


def divide(value):
    return 1 / 0


def awkward(value):
    raise AwkwardError(1, 2)


def recurse(value):
    return recurse(value)


def on_partition(index, fault):
    return lambda value: fault(value) if mpimr.task().index == index else value


ROUNDS = {
    "load": lambda mr, data, fn: mr.cache(range(6), fn),
    "fold": lambda mr, data, fn: data.fold(fn),
    "combine": lambda mr, data, fn: data.fold(fn, op=max),
    "map": lambda mr, data, fn: data.map(fn),
    "keep": lambda mr, data, fn: data.map(fn, keep=True),
}


@pytest.mark.parametrize("kind", ROUNDS)
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (divide, "ZeroDivisionError"),
        (sys.exit, "SystemExit: 3"),
        (awkward, "1 and 2"),
        (recurse, "RecursionError"),
    ],
)
def test_a_failure_names_its_partition(drive, kind, fault, words):
    @drive
    def main(mr):
        data = mr.cache(range(6))
        ROUNDS[kind](mr, data, on_partition(99, fault))  # so that a fold fails in its steady state
        with pytest.raises(mpimr.TaskError, match=rf"partition 3 failed on rank \d: .*{words}") as caught:
            ROUNDS[kind](mr, data, on_partition(3, fault))
        assert caught.value.partition == 3
        assert (caught.value.rank > 0) == (mr.workers > 0)
        assert words in caught.value.remote_traceback
        assert data.fold(lambda p: p) == 15


def test_one_traceback_runs_from_main_into_the_task(drive, write):
    @drive
    def main(mr):
        path = write("1\n2\n")
        with pytest.raises(mpimr.TaskError) as caught:
            mr.cache(mpimr.io.table(path), partitions=1).fold(divide)
        text = "".join(traceback.format_exception(caught.value))
        assert text.count("Traceback") == 1
        assert text.index(".fold(divide)") < text.index("return 1 / 0") < text.index(f"partition 0 ({path})")
        assert caught.value.source == str(path)


def test_the_first_partition_to_fail_in_input_order_is_reported(drive):
    def fail(index):
        time.sleep(0.2 if index == 1 else 0)
        return 1 / (index == 0)

    @drive
    def main(mr):
        with pytest.raises(mpimr.TaskError, match="partition 1 "):
            mr.cache(range(8)).fold(fail)


@pytest.mark.parametrize("odd", [1, 2, 5])
@pytest.mark.parametrize(
    ("value", "words"),
    [
        ((np.ones(3), 1), ["result[0] is an array", "shape (3,)", "shape (2,)"]),
        ((np.ones(1), 1), ["shape (1,)"]),
        (np.ones(2), ["a tuple of length 2"]),
        (None, ["None"]),
        (("text", 1), ["holds a str"]),
        ((np.array(["a", "b"]), 1), ["<U", "cannot take the sum"]),
    ],
)
def test_a_result_of_the_wrong_form(drive, odd, value, words):
    def fn(index, wrong):
        return value if index == wrong else (np.ones(2), 1)

    @drive
    def main(mr):
        data = mr.cache(range(6))
        for _ in range(2):
            with pytest.raises(mpimr.TaskError, match=r"partition \d") as caught:
                data.fold(fn, broadcast=odd)
            assert f"partition {odd}" in str(caught.value)
            assert all(word in str(caught.value) for word in words)
            assert data.fold(fn, broadcast=None)[1] == 6


def test_values_that_do_not_survive_pickling(drive):
    @drive
    def main(mr):
        data = mr.cache(range(4))
        with pytest.raises(mpimr.TaskError, match=r"partition 2 .* cannot be sent to the driver"):
            data.map(on_partition(2, lambda value: threading.Lock()))
        with pytest.raises(mpimr.TaskError, match=r"partition 2 .*not a number"):
            data.map(on_partition(2, lambda value: Unloadable()))
        for round_ in data.map, data.fold:
            with pytest.raises(mpimr.TaskError, match="not a number"):
                round_(lambda p, x: p, broadcast=Unloadable())
        with pytest.raises(mpimr.TaskError, match="ZeroDivisionError"):
            data.fold(lambda p: p, op=lambda a, b: 1 / 0)
        assert data.map(abs) == [0, 1, 2, 3]


def test_a_failure_clears_all_scratch(drive):
    def count(partition):
        scratch = mpimr.task().scratch
        scratch["calls"] = scratch.get("calls", 0) + 1
        return scratch["calls"]

    @drive
    def main(mr):
        data, other = mr.cache(range(5)), mr.cache([0])
        assert [data.fold(count) for _ in range(2)] == [5, 10]
        with pytest.raises(mpimr.TaskError):
            other.map(divide)
        assert data.fold(count) == 5


def test_a_failure_spares_the_other_workers_their_remaining_partitions(drive, tmp_path):
    def work(index, folder):
        assert index > 0
        time.sleep(0.05)
        (folder / str(index)).touch()

    @drive
    def main(mr):
        with pytest.raises(mpimr.TaskError, match="partition 0 "):
            mr.cache(range(400)).fold(work, broadcast=tmp_path)
        assert mr.cache([1, 2]).fold(abs) == 3
        assert len(list(tmp_path.iterdir())) < 100


@pytest.mark.parametrize("kind", ["fold", "map"])
def test_a_failure_is_raised_while_another_task_is_stuck(drive, tmp_path, monkeypatch, kind):
    monkeypatch.setattr("mpimr.driver.dispatcher._FAILURE_WAIT_SECONDS", 0.1)

    def work(index, gate):
        while index == 1 and not gate.exists():
            time.sleep(0.01)
        return np.ones(10**5) * (1 / index)

    @drive
    def main(mr):
        data, spare = mr.cache(range(2)), mr.cache(range(2))
        with pytest.raises(mpimr.TaskError, match="partition 0 "):
            getattr(data, kind)(work, broadcast=tmp_path / "gate")
        spare.release()  # as in a finally block: it must not wait
        (tmp_path / "gate").touch()
        assert data.map(lambda p: p + 1) == [1, 2]


def test_run_can_be_called_again_after_main_failed(drive, world):
    if world.rank == 0:
        with pytest.raises(ZeroDivisionError):
            mpimr.run(divide)
    else:
        assert mpimr.run(divide) is None

    @drive
    def main(mr):
        assert mr.cache([1, 2]).fold(abs) == 3
        with pytest.raises(RuntimeError, match="inside another run"):
            mpimr.run(main=print)


class OutOfRangeError(ValueError):
    def __init__(self, value):
        super().__init__(value)
        self.value = value


def test_the_original_exception_is_the_cause(drive):
    def check(n):
        if n == 2:
            raise OutOfRangeError(n)
        return n

    def fail_awkwardly(_):
        raise AwkwardError(1, 2)

    @drive
    def main(mr):
        data = mr.cache(range(4))
        for run in data.map, data.fold, lambda fn: data.map_reduce(lambda n: {0: fn(n)}, mpimr.SUM):
            with pytest.raises(mpimr.TaskError) as caught:
                run(check)
            assert (type(caught.value.__cause__), caught.value.__cause__.value) == (OutOfRangeError, 2)
        with pytest.raises(mpimr.TaskError) as caught:  # the last merge is on the driver
            data.fold(abs, op=lambda a, b: 1 / (6 - a - b) * 0 + a + b)
        assert type(caught.value.__cause__) is ZeroDivisionError
        with pytest.raises(mpimr.TaskError, match="AwkwardError: 1 and 2") as caught:
            data.map(fail_awkwardly)
        assert (caught.value.__cause__ is None) == (mr.workers > 0)  # it cannot be pickled
