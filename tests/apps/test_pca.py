"""Principal component analysis, against scikit-learn and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mpimr

pytestmark = pytest.mark.mpi

rng = np.random.default_rng(0)
POINTS = np.round(rng.normal(size=(4000, 6)) @ rng.normal(size=(6, 6)) * 1024)


def assert_matches_sklearn(result, points, count, shift=0):
    from sklearn.decomposition import PCA

    expected = PCA(count, svd_solver="full").fit(points)
    assert_allclose(result.mean, expected.mean_ + shift, rtol=1e-12)
    assert_allclose(result.covariance, np.cov(points.T), rtol=1e-9, atol=1e-9)
    assert_allclose(result.explained_variance, expected.explained_variance_, rtol=1e-9)
    assert_allclose(result.explained_variance_ratio, expected.explained_variance_ratio_, rtol=1e-9)
    assert_allclose(result.components, expected.components_, atol=1e-8)


@pytest.mark.parametrize("shift", [0, 1e14])
def test_against_scikit_learn_also_far_from_the_origin(drive, shift):
    @drive
    def main(mr):
        assert_matches_sklearn(
            mpimr.apps.pca(mr, mr.cache(POINTS + shift, partitions=7)), POINTS, None, shift
        )


def test_one_column_on_a_far_larger_scale(drive):
    from scipy.linalg import svdvals

    points = POINTS * [1, 1, 1, 1, 1, 1e10]

    @drive
    def main(mr):
        expected = svdvals((points - points.mean(axis=0))[:, ::-1]) ** 2 / (len(points) - 1)
        assert_allclose(mpimr.apps.pca(mr, points).explained_variance, expected, rtol=1e-6)


def test_digits_which_have_constant_columns(drive, shared):
    path = shared("points/digits.csv.gz")

    @drive
    def main(mr):
        result = mpimr.apps.pca(mr, path, 10)
        assert_matches_sklearn(result, np.loadtxt(path, delimiter=","), 10)
        assert not result.covariance[0].any()


def test_wide_collinear_and_small_integers(drive):
    wide = np.random.default_rng(1).integers(0, 256, (20, 520), np.uint8)

    @drive
    def main(mr):
        assert_matches_sklearn(mpimr.apps.pca(mr, wide, 5), wide.astype(float), 5)
        doubled = mpimr.apps.pca(mr, np.column_stack([POINTS[:, 0], 2 * POINTS[:, 0]]))
        assert_allclose(doubled.explained_variance_ratio, [1, 0], atol=1e-14)
        assert_allclose(doubled.components[0], np.array([1, 2]) / 5**0.5)


@pytest.mark.parametrize(
    ("points", "count", "cause"),
    [
        (POINTS[:1], None, "at least 2 rows"),
        (POINTS, 7, "at most 6 components"),
        (POINTS * 1e200, None, "rescale"),
        (np.where(POINTS > 0, np.inf, 0), None, "is inf"),
        (POINTS * 1j, None, "real numbers"),
    ],
)
def test_bad_input(drive, points, count, cause):
    @drive
    def main(mr):
        with pytest.raises(mpimr.InputError, match=cause):
            mpimr.apps.pca(mr, points, count)
