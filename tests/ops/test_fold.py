import dataclasses
import operator
from collections import Counter, namedtuple

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mpimr

pytestmark = pytest.mark.mpi

Pair = namedtuple("Pair", "low high")


@dataclasses.dataclass
class Summary:
    total: np.ndarray
    count: int


def itself(partition):
    return partition


def test_nested_results_keep_their_structure_and_types(drive):
    rows = np.random.default_rng(0).normal(size=(101, 3))

    def summarise(part, factor):
        pair = Pair(float(part[:, 0].sum()), np.float32(len(part)))
        return {
            "summary": Summary(part.sum(0) * factor, len(part)),
            "rest": [pair, None, (part > 0).sum(0), 1j],
        }

    @drive
    def main(mr):
        data = mr.cache(rows, partitions=7)
        for factor in (1, 2, 3):  # the first round agrees on the form, and the others are steady
            result = data.fold(summarise, broadcast=factor)
            pair, nothing, positive, imaginary = result["rest"]
            assert_allclose(result["summary"].total, rows.sum(0) * factor)
            assert (result["summary"].count, type(result["summary"].count)) == (101, int)
            assert pair.low == pytest.approx(rows[:, 0].sum())
            assert (pair.high, type(pair.high)) == (101, np.float32)
            assert_array_equal(positive, (rows > 0).sum(0), strict=True)
            assert (nothing, imaginary) == (None, 7j)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8", "f2", "f4", "f8", ">f8"])
def test_each_operation_equals_numpys_on_each_type(drive, dtype):
    rng = np.random.default_rng(1)
    if np.dtype(dtype).kind == "f":
        values = rng.integers(-50, 50, (6, 4, 2)).astype(dtype)
        values[2, 0] = np.inf, -np.inf
        values[3, 1, 0] = np.nan
    else:  # all the bits, so that 64-bit values are far beyond float64's, and sums wrap
        values = rng.integers(0, 256, (6, 4, 2 * np.dtype(dtype).itemsize), np.uint8)
        values = values > 127 if dtype == "?" else values.view(dtype)

    @drive
    def main(mr):
        data = mr.cache(list(values))
        for op, oracle in 2 * [(mpimr.SUM, np.sum), (mpimr.MIN, np.min), (mpimr.MAX, np.max)]:
            result, expected = data.fold(itself, op=op), oracle(values, axis=0)
            assert_array_equal(result, expected)
            assert result.dtype.char == expected.dtype.char


def test_python_integers_are_exact_or_refused(drive):
    @drive
    def main(mr):
        data = mr.cache([2**62 + 1, 2**62 + 3, 2**62 + 5, -7])
        assert data.fold(itself) == 3 * 2**62 + 2
        assert data.fold(itself, op=mpimr.MIN) == -7
        assert data.fold(lambda p: p > 0) == 3
        with pytest.raises(mpimr.TaskError, match="64 bits"):
            data.fold(lambda p: p * 10**20)
        assert data.fold(lambda p: p * 10**20, op=operator.add) == (3 * 2**62 + 2) * 10**20


def test_types_and_shapes_may_change_between_rounds(drive):
    @drive
    def main(mr):
        data = mr.cache([1, 2, 3, 4, 5])
        for value in (
            np.arange(3),
            np.arange(3.0),
            np.arange(3),
            np.ones((2, 2)),
            np.ones(0),
            2,
            2.5,
            np.ones(50_000),
        ):
            for _ in range(2):
                assert_array_equal(data.fold(operator.mul, broadcast=value), 15 * value, strict=True)


@pytest.mark.parametrize("odd", range(4))
def test_a_float_among_integers_promotes_the_sum(drive, odd):
    @drive
    def main(mr):
        data = mr.cache(range(4))
        for _ in range(2):
            array, number = data.fold(lambda p: (np.array([0.5 if p == odd else 2]), 0.25 if p == odd else 1))
            assert (array.tolist(), number) == ([6.5], 3.25)


def test_a_users_operation(drive):
    words = ["a b", "b c", "", "c c"]

    def merge(a, b):
        a.update(b)
        return a

    @drive
    def main(mr):
        counts = mr.cache([Counter(text.split()) for text in words])
        for _ in range(2):  # merging in place must not reach the partitions
            assert counts.fold(itself, op=merge) == {"a": 1, "b": 2, "c": 3}


def test_more_workers_and_partitions_than_rows(drive):
    @drive
    def main(mr):
        assert mr.cache(np.array([[4.0, 2.0]])).fold(lambda p: p.sum(0)).tolist() == [4, 2]
        sparse = mr.cache(np.array([3, 9]), partitions=8)
        assert sparse.fold(np.min, op=mpimr.MIN) == 3
        assert sparse.map(lambda p: p * 2, keep=True).fold(np.max, op=max) == 18
        assert sparse.map(len) == [1, 1, 0, 0, 0, 0, 0, 0]
        assert mr.cache(np.empty((0, 3)), partitions=2).fold(lambda p: p.sum(0)).tolist() == [0, 0, 0]


def test_results_are_the_drivers_own(drive):
    def from_scratch(partition, value):
        return mpimr.task().scratch.setdefault("ones", np.ones(2))

    @drive
    def main(mr):
        data = mr.cache(range(5))
        results = [data.fold(from_scratch, broadcast=None) for _ in range(3)]
        results[1] += 1
        assert [result.tolist() for result in results] == [[5, 5], [6, 6], [5, 5]]


def test_a_change_of_type_loses_nothing(drive):
    def own(partition, values):
        return values[partition]

    @drive
    def main(mr):
        data = mr.cache([0, 1])
        assert data.fold(own, [np.array([1]), np.array([0.5])]) == 1.5
        assert data.fold(own, [np.array([2**53 + 1]), np.array([0])]).tolist() == [2**53 + 1]
        assert type(data.fold(own, [np.int64(1), np.int64(1)])) is np.int64
        assert data.fold(own, [2**62, 2**62]) == 2**63
        assert data.fold(own, [np.uint64(5), -7]) == -2
        with pytest.raises(mpimr.TaskError, match="does not fit"):
            data.fold(own, [np.uint64(2**63 + 5), 0], op=mpimr.MAX)


def test_every_field_of_a_dataclass_is_combined(drive):
    @dataclasses.dataclass(frozen=True)
    class Derived:
        value: int
        square: int = dataclasses.field(init=False)

        def __post_init__(self):
            object.__setattr__(self, "square", self.value**2)

    @drive
    def main(mr):
        assert dataclasses.astuple(mr.cache([1, 2, 3]).fold(Derived)) == (6, 14)
