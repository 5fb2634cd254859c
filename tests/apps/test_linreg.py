"""Linear regression, against NIST's certified values, NumPy and SciPy."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpimr
from mpimr.apps import linreg

pytestmark = pytest.mark.mpi

DEGREES = {"Filip": 10, "Longley": 1, "NoInt1": 1, "Norris": 1, "Wampler1": 5, "Wampler3": 5}
X = np.random.default_rng(0).normal(size=(3000, 3))
Y = X @ [1, -2, 3] + 4 + np.sin(np.arange(3000))


@pytest.mark.parametrize("name", DEGREES)
def test_nist_certified_values_to_eight_digits(drive, shared, name):
    path = shared(f"regression/{name}.dat")
    values, errors = np.array(re.findall(r"^ +B\d+ +(\S+) +(\S+)", path.read_text(), re.M), float).T
    r2 = float(re.search(r"R-Squared +(\S+)", path.read_text())[1])

    @drive
    def main(mr):
        for partitions in 1, 2, 3, 7, 16, 100:
            data = mr.cache(mpimr.io.table(path, target=0, skip_rows=60), partitions=partitions, quiet=True)
            result = linreg(mr, data, degree=DEGREES[name], intercept=name != "NoInt1")
            assert_allclose(result.coefficients, values, rtol=1e-8)
            assert_allclose(result.standard_errors, errors, rtol=1e-8, atol=0 if errors.any() else 1e-8)
            assert result.r2 == pytest.approx(r2, rel=1e-10)


@pytest.mark.parametrize("intercept", [True, False])
def test_powers_of_several_columns(drive, intercept):
    powers = [x**power for x in X.T for power in (1, 2, 3)]
    design = np.column_stack([np.ones(len(X)), *powers] if intercept else powers)
    expected, (residual_squares,), *_ = np.linalg.lstsq(design, Y)
    errors = np.sqrt(np.diag(np.linalg.inv(design.T @ design)) * residual_squares / (len(Y) - len(expected)))

    @drive
    def main(mr):
        result = linreg(mr, X, Y, degree=3, intercept=intercept)
        assert_allclose(result.coefficients, expected, rtol=1e-9)
        assert_allclose(result.standard_errors, errors, rtol=1e-9)
        assert result.r2 == pytest.approx(
            1 - residual_squares / ((Y - Y.mean() if intercept else Y) ** 2).sum()
        )
        assert result.terms[-4:] == ["x1^3", "x2", "x2^2", "x2^3"]


def test_byte_pairs(drive, write):
    from scipy.stats import linregress

    pairs = np.random.default_rng(0).integers(-128, 128, (400_001, 2), np.int8)
    pairs[:200_000] = -128  # sums that pass 32 bits
    pairs[0] = 0x1F, -0x75  # as a gzip file starts
    path, (x, y) = write(pairs.tobytes(), "pairs.bin"), pairs.T.astype(float)

    @drive
    def main(mr):
        expected = linregress(x, y)
        for data in path, mr.cache(pairs, partitions=1, quiet=True):
            result = linreg(mr, data, format="bytes")
            assert_allclose(result.coefficients, [expected.intercept, expected.slope], rtol=1e-10)
            assert_allclose(result.standard_errors, [expected.intercept_stderr, expected.stderr], rtol=1e-8)
            assert result.r2 == pytest.approx(expected.rvalue**2)
        assert_allclose(linreg(mr, path, format="bytes", intercept=False).coefficients, [x @ y / (x @ x)])
        assert_allclose(linreg(mr, path, format="bytes", degree=2).coefficients, np.polyfit(x, y, 2)[::-1])
        with pytest.raises(mpimr.InputError, match="no whole number of rows"):
            linreg(mr, write(b"abc", "odd.bin"), format="bytes")
        with pytest.raises(mpimr.InputError, match="constant"):
            linreg(mr, write(b"abac", "flat.bin"), format="bytes")


def test_the_target_never_predicts_itself_and_cancelling_terms_are_pointed_out(drive, write):
    rows = "".join(f"{1.7e9 + 100 * x},{np.sin(x)}\n" for x in X[:50, 0])

    @drive
    def main(mr):
        table = mpimr.io.table(write("time,y\n" + rows), columns=["time", "y"], target="y")
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".*subtract an origin", mpimr.MpimrWarning)
            assert linreg(mr, table).terms == ["intercept", "time"]
        with pytest.warns(mpimr.MpimrWarning, match="subtract an origin"):
            linreg(mr, table, degree=3)


def test_far_from_the_origin_and_on_any_scale(drive):
    @drive
    def main(mr):
        near = linreg(mr, np.round(X * 1024), Y).coefficients[1:]
        assert_allclose(linreg(mr, np.round(X * 1024) + 1e12, Y).coefficients[1:], near, rtol=1e-12)
        scales = np.array([1e-100, 1, 1e100])
        assert_allclose(
            linreg(mr, np.round(X * 1024) * scales, Y).coefficients[1:], near / scales, rtol=1e-12
        )


@pytest.mark.parametrize(
    ("x", "options", "cause"),
    [
        (np.column_stack([X, np.full(3000, 0.1)]), {}, "column 3 is constant"),
        (np.column_stack([X, np.zeros(3000)]), {"intercept": False}, "column 3 is all zeros"),
        (np.column_stack([X, 0.1 * X[:, 0] - X[:, 2] / 3]), {}, "columns 0, 2, 3 are collinear"),
        (np.column_stack([X[:, 0] + 1e9, (X[:, 0] + 1e9) / 3]), {}, "columns 0, 1 are collinear"),
        ((X @ [[1, 0, 1], [0, 1, 1], [0, 0, 0]]).astype(np.float32), {}, "columns 0, 1, 2 are collinear"),
        (np.ma.masked_greater(X, 3), {}, "masked"),
        (np.arange(3000) + 2**60, {}, "above 2\\^53"),
        (np.sign(X[:, 0]), {"degree": 2}, "do not determine a polynomial of degree 2"),
        (X[:3], {}, "4 coefficients need at least as many rows, not 3"),
        (np.where(X > 3, np.nan, X), {}, "is nan"),
    ],
)
def test_ill_posed_problems_are_refused(drive, x, options, cause):
    @drive
    def main(mr):
        with pytest.raises(mpimr.InputError, match=cause):
            linreg(mr, x, Y[: len(x)], **options)
