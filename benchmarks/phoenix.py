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


def median_time(fn, *arguments):
    """Return the median seconds of ``fn``, after a call to warm up, and its result."""
    fn(*arguments)
    runs = [timed(fn, *arguments) for _ in range(RUNS)]
    return median(seconds for seconds, _ in runs), runs[0][1]


def time_both(job, peer, *paths):
    """Return the times of mpimr's ``job`` and of ``peer``, and check that their answers agree."""
    mpimr_times, peer_times = [], []
    for _ in range(REPEATS):
        seconds, answer = mpimr.run(lambda mr: median_time(job, mr, *paths), workers=2, quiet=True)
        mpimr_times.append(seconds)
        seconds, expected = median_time(peer, *paths)
        peer_times.append(seconds)
        assert np.allclose(answer, expected, rtol=1e-9, atol=0)
    return mpimr_times, peer_times


def pillow(path):
    Image.MAX_IMAGE_PIXELS = None
    with Image.open(path) as image:
        return np.reshape(image.histogram(), (3, 256))


def numpy_line(rows, path):
    """Fit the line in blocks of ``rows`` that stay in cache, with the sums by BLAS."""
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


def comparison(name, mpimr_times, peer_times, as_speedup, **target):
    """Return the figure of the peer's time over mpimr's if ``as_speedup``, and else of the inverse."""
    values = ratios(peer_times, mpimr_times) if as_speedup else ratios(mpimr_times, peer_times)
    return Figure(name, values, f"{median(mpimr_times):.3f} s against {median(peer_times):.3f} s", **target)


def compare_whole_command(peer_times, *words):
    mpimr_times = [
        timed(output_of, sys.executable, "-m", "mpimr", *words, "-w", 2, "-q")[0] for _ in peer_times
    ]
    return comparison("  the same, with the start of the ranks on our side", mpimr_times, peer_times, True)


def measure():
    apps = mpimr.apps
    threads = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}
    assert threads == {2}, f"NumPy must have both cores, but has {threads} threads"
    with tempfile.TemporaryDirectory() as folder:
        path = ensure_input(folder, "histogram", "large") / "image.bmp"
        times = time_both(lambda mr, path: apps.histogram(mr, path).counts, pillow, path)
        yield comparison("Pillow / histogram, 400 MB", *times, True, least=2)
        yield compare_whole_command(times[1], "histogram", path)

        path = ensure_input(folder, "linreg", "large") / "pairs.bin"
        peer = min((partial(numpy_line, 1 << n) for n in (13, 15, 17, 19)), key=lambda fn: timed(fn, path)[0])
        times = time_both(lambda mr, path: apps.linreg(mr, path, format="bytes").coefficients, peer, path)
        yield comparison("NumPy / linreg on bytes, 500 MB", *times, True, least=3)
        yield compare_whole_command(times[1], "linreg", path, "--format", "bytes")

        a, b = Path(folder, "a.npy"), Path(folder, "b.npy")
        np.save(a, (rng := np.random.default_rng(0)).random((2000, 2000)))
        np.save(b, rng.random((2000, 2000)))
        for side, path in (1000, ensure_input(folder, "pca", "large") / "table.npy"), (2000, a):
            times = time_both(lambda mr, path: apps.pca(mr, path).explained_variance[:100], numpy_pca, path)
            yield comparison(f"PCA / NumPy, {side:,} x {side:,}", *times, False, most=1.3)
        times = time_both(
            lambda mr, a, b: apps.matmul(mr, a, b).product, lambda a, b: np.load(a) @ np.load(b), a, b
        )
        yield comparison("matmul / NumPy, 2,000 x 2,000", *times, False, most=1.3)
