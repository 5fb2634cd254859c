"""The example scripts, against scikit-learn."""

import io
import re

import numpy as np
import pytest
from harness import PYTHON, ROOT, succeed
from numpy.testing import assert_allclose
from oracles import sklearn_lloyd

pytestmark = pytest.mark.ranks


def sample(name):
    return np.loadtxt(ROOT / "data" / name, delimiter=",", skiprows=1)


def job(*words):
    return succeed(*PYTHON, *words, cwd=ROOT, env={"MPIMR_WORKERS": "2"}).out


def test_kmeans_ends_at_a_fixed_point():
    centers = np.loadtxt(io.StringIO(job("jobs/kmeans.py", "data/blobs.csv", 12)))
    assert centers.shape == (12, 2)
    assert_allclose(sklearn_lloyd(sample("blobs.csv"), centers)[0], centers, rtol=1e-8)


def test_logistic_regression():
    from sklearn.linear_model import LogisticRegression

    printed = dict(
        map(str.split, job("jobs/logistic_regression.py", "data/outcomes.csv", "recovered").splitlines())
    )
    rows = sample("outcomes.csv")
    fit = LogisticRegression(C=np.inf, tol=1e-12, solver="newton-cholesky").fit(rows[:, :3], rows[:, 3])
    assert list(printed) == ["intercept", "dose", "age", "noise"]
    assert_allclose(list(map(float, printed.values())), [*fit.intercept_, *fit.coef_[0]], atol=1e-7)


def test_gaussian_mixture():
    from sklearn.mixture import GaussianMixture

    printed = job("jobs/gaussian_mixture.py", "data/blobs.csv", 12)
    table, points = np.loadtxt(io.StringIO(printed)), sample("blobs.csv")
    fit = GaussianMixture(
        12, tol=1e-10, max_iter=1000, means_init=table[:, 1:], precisions_init=[np.eye(2)] * 12
    )
    fit.set_params(weights_init=np.full(12, 1 / 12)).fit(points)
    assert_allclose(table, np.column_stack([fit.weights_, fit.means_]), atol=2e-3)
    assert float(printed.splitlines()[0].split()[-1]) == pytest.approx(fit.score(points), abs=1e-6)


def test_the_readmes_example():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    printed = job("-c", f"{example}\nprint(*median)").splitlines()[-1]
    offsets = sample("blobs.csv") - np.array(printed.split(), float)
    # At the geometric median, the unit vectors to the points cancel.
    assert_allclose((offsets / np.linalg.norm(offsets, axis=1)[:, None]).mean(axis=0), 0, atol=1e-4)
