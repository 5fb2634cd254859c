"""Thirty steps of k-means against scikit-learn, and from one worker to two."""

import multiprocessing
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from common import Figure, overlapping_clusters, ratios, timed

import mpimr

STEPS = 30
REPEATS = 7
SHAPES = [(512_000, 3, 100, 4), (1_000_000, 32, 64, 2)]  # rows, width, k, and the lead to reach


def fit(mr, points, start):
    """All that scikit-learn's fit does too: checks, steps, inertia, and labels in the caller's hands."""
    result = mpimr.apps.kmeans(mr, points, len(start), init=start, max_iter=STEPS, tol=0)
    return result.iterations, result.centers, result.labels.collect()


def ours(path, start, workers, share=slice(None), ready=lambda: None):
    def main(mr):
        points = mr.cache(mpimr.io.table(path) if workers else np.load(path)[share])
        mpimr.apps.kmeans(mr, points, len(start), init=start, max_iter=1)  # loads the kernels
        ready()
        runs = [timed(fit, mr, points, start) for _ in range(7 if start.shape[1] < 10 else 1)]
        return median(seconds for seconds, _ in runs), runs[0][1]

    return mpimr.run(main, workers=workers, quiet=True)


def scikit_learn(points, start, algorithm):
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_info

    threads = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}
    assert threads == {2}, f"scikit-learn must have both cores, but has {threads} threads"
    return timed(
        KMeans(len(start), init=start, n_init=1, max_iter=STEPS, tol=0, algorithm=algorithm).fit, points
    )


def unconnected(path, start, half, barrier, times):
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[half]})
    times.put(ours(path, start, 0, slice(half, None, 2), barrier.wait)[0])


def machine_efficiency(path, start):
    """How much two processes that never communicate slow each other: the ceiling for any runtime."""
    context = multiprocessing.get_context("spawn")
    slowest = []
    for count in 1, 2:
        barrier, times = context.Barrier(count), context.Queue()
        processes = [
            context.Process(target=unconnected, args=(path, start, n, barrier, times)) for n in range(count)
        ]
        for process in processes:
            process.start()
        slowest.append(max(times.get(timeout=300) for _ in processes))
        for process in processes:
            process.join()
    return slowest[0] / slowest[1]


def measure():
    for rows, width, k, lead in SHAPES:
        points, start = overlapping_clusters(rows, width, k)
        algorithm = min(["lloyd", "elkan"], key=lambda name: scikit_learn(points, start, name)[0])
        one, two, theirs, ceiling = [], [], [], []
        with tempfile.TemporaryDirectory() as folder:
            np.save(path := Path(folder, "points.npy"), points)
            for _ in range(REPEATS):
                one.append(ours(path, start, 1)[0])
                seconds, (steps, centers, labels) = ours(path, start, 2)
                two.append(seconds)
                seconds, peer = scikit_learn(points, start, algorithm)
                theirs.append(seconds)
                ceiling.append(machine_efficiency(path, start))
                assert steps == peer.n_iter_ == STEPS
                assert np.allclose(centers, peer.cluster_centers_, rtol=0, atol=1e-9)
                assert (labels == peer.labels_).all()
        shape = f"{rows:,} x {width}, k = {k}"
        detail = f"{median(two):.3f} s against {median(theirs):.2f} s ({algorithm})"
        yield Figure(f"scikit-learn / k-means, {shape}", ratios(theirs, two), detail, least=lead)
        efficiency = [ratio / 2 for ratio in ratios(one, two)]
        yield Figure(
            "  efficiency from one worker to two", efficiency, f"one: {median(one):.3f} s", least=0.9
        )
        yield Figure("  the same for two unconnected processes", ceiling)
