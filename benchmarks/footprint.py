"""What ranks use: processor time while they wait, and memory."""

import tempfile
import time
from pathlib import Path

import numpy as np
from common import Figure, memory, overlapping_clusters

import mpimr

WAIT = 4  # seconds
MB = 1e6


def everywhere(data, fn):
    """``fn()`` on the driver, and its largest value on a worker."""
    return fn(), data.fold(lambda _: fn(), op=mpimr.MAX)


def waiting(mr):
    data = mr.cache([0, 1])
    before = data.map(lambda _: time.process_time())
    time.sleep(WAIT)
    worker = max(np.subtract(data.map(lambda _: time.process_time()), before))
    start = time.process_time()
    data.fold(lambda _: time.sleep(WAIT))
    return (time.process_time() - start) / WAIT, worker / WAIT


def clustering(path, k):
    def main(mr):
        points = mr.cache(mpimr.io.table(path))
        labels = mpimr.apps.kmeans(mr, points, k, max_iter=5).labels
        mpimr.io.write_result(path.with_name("labels.h5"), {"labels": labels})
        return everywhere(points, lambda: memory("VmHWM"))

    return mpimr.run(main, workers=2, quiet=True)


def many_rounds(mr):
    data = mr.cache(np.ones((1000, 8)), partitions=4)

    def step(state):  # a new closure in each round, and each kind of round in turn
        data.map(lambda p: p + state, keep=True).map(len)
        return data.fold(lambda p, x: p.mean(axis=0) + x * 0 + state / 5, broadcast=state) + 1e-3 * np.cos(
            state
        )

    state = mr.iterate(step, np.zeros(8), max_iter=1000)
    before = everywhere(data, lambda: memory("VmRSS"))
    mr.iterate(step, state, max_iter=10_000)
    return np.subtract(everywhere(data, lambda: memory("VmRSS")), before)


def save(path, points):
    if path.suffix == ".npy":
        np.save(path, points)
    else:
        mpimr.io.write_result(path, {"x": points})


def measure():
    driver, worker = mpimr.run(waiting, workers=2)
    yield Figure("% of a core, a waiting driver", [100 * driver], most=5)
    yield Figure("% of a core, a waiting worker", [100 * worker], most=5)

    drivers = {}
    with tempfile.TemporaryDirectory() as folder:
        for rows, width, ending in (4_000_000, 3, ".npy"), (40_000_000, 3, ".npy"), (1_000_000, 32, ".csv"):
            points, _ = overlapping_clusters(rows, width, 64)
            save(path := Path(folder, f"points{ending}"), points)
            drivers[rows], worker = clustering(path, 64)
            allowed = 1.5 * points.nbytes / 2 + 250 * MB
            name = f"a worker's peak MB, k-means on {rows:,} x {width} {ending}"
            yield Figure(
                name, [worker / MB], f"its share is {points.nbytes / 2 / MB:.0f} MB", most=round(allowed / MB)
            )
    small, large = drivers[4_000_000], drivers[40_000_000]
    detail = f"{large / MB:.0f} MB against {small / MB:.0f} MB"
    yield Figure("the driver's peak, on 10 x the input / on 1 x", [large / small], detail, most=1.1)

    driver, worker = mpimr.run(many_rounds, workers=2, quiet=True)
    yield Figure("MB gained in 10,000 iterations, driver", [driver / MB], most=1)
    yield Figure("MB gained in 10,000 iterations, worker", [worker / MB], most=1)
