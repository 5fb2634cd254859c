"""Histogram, PCA, regression and the matrix product from the command line."""

import json

import h5py
import numpy as np
import pytest
from harness import MPIMR, Command, succeed
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

TABLE = np.random.default_rng(0).normal(size=(200, 3)) @ [[1, 2, 0], [0, 1, 3], [1, 1, 1]]


@pytest.fixture
def job(tmp_path):
    """Run a job in one process. Returns its JSON summary, and all that its result file holds."""
    np.savetxt(tmp_path / "t.csv", TABLE, delimiter=",", header="a,b,y", comments="")

    def job(*words):
        outputs = "-o", "out.h5", "--plot", "out.png", "--json"
        summary = json.loads(succeed(*MPIMR, *words, *outputs, "-w", 0, cwd=tmp_path).out)
        assert Image.open(tmp_path / "out.png").width > 500
        with h5py.File(tmp_path / "out.h5") as file:
            return summary, {**file.attrs, **{name: file[name][:] for name in file}}

    return job


def test_histogram(job, tmp_path):
    Image.new("RGB", (5, 4), (1, 2, 250)).save(tmp_path / "i.bmp")
    summary, result = job("histogram", "i.bmp")
    assert_array_equal(result["counts"], 20 * np.eye(256)[[1, 2, 250]])
    assert summary["pixels"] == 20
    shown = succeed(*MPIMR, "histogram", "i.bmp", "-w", 0, "-o", "h.csv", cwd=tmp_path).out
    assert shown.splitlines()[-1].split() == ["blue", "250", "250.00", "250", "250"]
    assert (tmp_path / "h.csv").read_text().splitlines()[:3] == [
        "value,red,green,blue",
        "0,0,0,0",
        "1,20,0,0",
    ]


def test_pca(job):
    summary, result = job("pca", "t.csv", "--components", 2)
    assert_allclose(result["mean"], TABLE.mean(axis=0))
    assert_allclose(result["covariance"], np.cov(TABLE.T))
    assert_allclose(result["explained_variance"], np.linalg.eigvalsh(np.cov(TABLE.T))[:0:-1])
    assert (result["components"].shape, summary["columns"]) == ((2, 3), ["a", "b", "y"])


def test_linreg(job, tmp_path):
    summary, result = job("linreg", "t.csv", "--target", "y", "--columns", "a", "--degree", 2)
    assert_allclose(result["coefficients"], np.polyfit(TABLE[:, 0], TABLE[:, 2], 2)[::-1])
    assert (summary["terms"], summary["r2"]) == (["intercept", "a", "a^2"], result["r2"])
    (tmp_path / "pairs").write_bytes(bytes([1, 2, 254, 252]))
    shown = succeed(
        *MPIMR, "linreg", "pairs", "--format", "bytes", "--no-intercept", "-w", 0, cwd=tmp_path
    ).out
    assert shown.splitlines()[-1].split() == ["x", "2", "0"]


def test_matmul(job, tmp_path):
    np.save(tmp_path / "b.npy", TABLE.T)
    summary, result = job("matmul", "t.csv", "b.npy", "--block-columns", 64)
    assert_allclose(result["product"], TABLE @ TABLE.T, atol=1e-12)
    assert summary["blocks"] == 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("linreg a.npy", "--target"),
        ("linreg a.npy --format bytes --skip-rows 2", "--skip-rows is for tables"),
        ("matmul a.npy a.npy", "is 3 x 2 and"),
        ("matmul a.npy b.npy -o b.npy", "is an input"),
        ("pca a.npy --pool-size 1MB", "needs a share scheme"),
    ],
)
def test_refusals(tmp_path, words, cause):
    np.save(tmp_path / "a.npy", TABLE[:3, :2])
    np.save(tmp_path / "b.npy", TABLE[:2])
    done = Command(*MPIMR, *words.split(), "-w", 0, cwd=tmp_path).finish()
    assert (done.status, done.out) == (2, "")
    assert cause in done.err.splitlines()[-1]
