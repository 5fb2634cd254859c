"""Histogram, regression, PCA and the matrix product against Pillow and NumPy, each from its files.

Both sides are timed in processes that are already running, with the files in the page cache.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from common import Figure, output_of, ratios, timed
from PIL import Image
from threadpoolctl import threadpool_info

import mpimr
from mpimr.bench.inputs import ensure_input

REPEATS, RUNS = 5, 5  # starts of the ranks, and timed calls in each


def typical(fn, *arguments):
    fn(*arguments)
    runs = [timed(fn, *arguments) for _ in range(RUNS)]
    return median(seconds for seconds, _ in runs), runs[0][1]


def race(ours, peer, *paths):
    """The times of both, and a check that their answers agree."""
    mine, theirs = [], []
    for _ in range(REPEATS):
        seconds, answer = mpimr.run(lambda mr: typical(ours, mr, *paths), workers=2, quiet=True)
        mine.append(seconds)
        seconds, expected = typical(peer, *paths)
        theirs.append(seconds)
        assert np.allclose(answer, expected, rtol=1e-9, atol=0)
    return mine, theirs


def pillow(path):
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(path) as image:
        return np.reshape(image.histogram(), (3, 256))


def numpy_line(rows, path):
    """In blocks that stay in cache, with the sums by BLAS."""
    pairs = np.memmap(path, np.int8, "r").reshape(-1, 2)
    sums = np.zeros(4)
    for start in range(0, len(pairs), rows):
        x, y = (np.asarray(column, np.float64) for column in pairs[start : start + rows].T)
        sums += x.sum(), y.sum(), x @ x, x @ y
    x, y, xx, xy = sums / len(pairs)
    slope = (xy - x * y) / (xx - x * x)
    return y - slope * x, slope


def numpy_pca(path):
    values, _ = np.linalg.eigh(np.cov(np.load(path), rowvar=False))
    return values[::-1][:100]


def figure(name, mine, theirs, faster, **target):
    values = ratios(theirs, mine) if faster else ratios(mine, theirs)
    return Figure(name, values, f"{median(mine):.3f} s against {median(theirs):.3f} s", **target)


def whole_command(theirs, *words):
    mine = [timed(output_of, sys.executable, "-m", "mpimr", *words, "-w", 2, "-q")[0] for _ in theirs]
    return figure("  the same, with the start of the ranks on our side", mine, theirs, True)


def measure():
    apps = mpimr.apps
    threads = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    assert threads == {2}, f"NumPy must have both cores, but has {threads} threads"
    with tempfile.TemporaryDirectory() as folder:
        path = ensure_input(folder, "histogram", "large") / "image.bmp"
        times = race(lambda mr, path: apps.histogram(mr, path).counts, pillow, path)
        yield figure("Pillow / histogram, 400 MB", *times, True, least=2)
        yield whole_command(times[1], "histogram", path)

        path = ensure_input(folder, "linreg", "large") / "pairs.bin"
        peer = min((partial(numpy_line, 1 << n) for n in (13, 15, 17, 19)), key=lambda fn: timed(fn, path)[0])
        times = race(lambda mr, path: apps.linreg(mr, path, format="bytes").coefficients, peer, path)
        yield figure("NumPy / linreg on bytes, 500 MB", *times, True, least=3)
        yield whole_command(times[1], "linreg", path, "--format", "bytes")

        a, b = Path(folder, "a.npy"), Path(folder, "b.npy")
        np.save(a, (rng := np.random.default_rng(0)).random((2000, 2000)))
        np.save(b, rng.random((2000, 2000)))
        for side, path in (1000, ensure_input(folder, "pca", "large") / "table.npy"), (2000, a):
            times = race(lambda mr, path: apps.pca(mr, path).explained_variance[:100], numpy_pca, path)
            yield figure(f"PCA / NumPy, {side:,} x {side:,}", *times, False, most=1.3)
        times = race(
            lambda mr, a, b: apps.matmul(mr, a, b).product, lambda a, b: np.load(a) @ np.load(b), a, b
        )
        yield figure("matmul / NumPy, 2,000 x 2,000", *times, False, most=1.3)
