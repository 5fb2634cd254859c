"""Thirty steps of k-means against scikit-learn, faiss and MLlib, and from one worker to two."""

import multiprocessing
import os
import tempfile
from pathlib import Path
from statistics import median

import numpy as np
from common import Figure, overlapping_clusters, ratios, spark, timed

import mpimr

STEPS = 30
REPEATS = 5
SHAPES = [(512_000, 3, 100, 6), (1_000_000, 32, 64, 3)]  # rows, width, k, and the speed-up to reach


def fit(mr, points, start):
    """Do all that scikit-learn's fit does: checks, steps, inertia, and returning the labels."""
    result = mpimr.apps.kmeans(mr, points, len(start), init=start, max_iter=STEPS, tol=0)
    return result.iterations, result.centers, result.labels.collect()


def time_mpimr(path, start, workers, row_slice=slice(None), ready=lambda: None):
    """Return the median seconds of a fit, and its result. ``ready`` is called just before the timing."""

    def main(mr):
        points = mr.cache(mpimr.io.table(path) if workers else np.load(path)[row_slice])
        mpimr.apps.kmeans(mr, points, len(start), init=start, max_iter=1)  # loads the kernels
        ready()
        runs = [timed(fit, mr, points, start) for _ in range(7 if start.shape[1] < 10 else 1)]
        return median(seconds for seconds, _ in runs), runs[0][1]

    return mpimr.run(main, workers=workers, quiet=True)


def time_scikit_learn(points, start, algorithm):
    from sklearn.cluster import KMeans
    from threadpoolctl import threadpool_info

    threads = {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "openmp"}
    assert threads == {2}, f"scikit-learn must have both cores, but has {threads} threads"
    return timed(
        KMeans(len(start), init=start, n_init=1, max_iter=STEPS, tol=0, algorithm=algorithm).fit, points
    )


def time_half_alone(path, start, half, barrier, times):
    """Fit half of the points in one pinned process, and put the seconds into the queue ``times``."""
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[half]})
    times.put(time_mpimr(path, start, 0, slice(half, None, 2), barrier.wait)[0])


def machine_efficiency(path, start):
    """Return the efficiency of two processes that never communicate: the ceiling for any runtime."""
    context = multiprocessing.get_context("spawn")
    slowest = []
    for count in 1, 2:
        barrier, times = context.Barrier(count), context.Queue()
        processes = [
            context.Process(target=time_half_alone, args=(path, start, n, barrier, times))
            for n in range(count)
        ]
        for process in processes:
            process.start()
        slowest.append(max(times.get(timeout=300) for _ in processes))
        for process in processes:
            process.join()
    return slowest[0] / slowest[1]


def time_faiss(points, start):
    """Time faiss on all the points; by default it would take a sample. The result is the inertia."""
    import faiss

    def fit():
        model = faiss.Kmeans(points.shape[1], len(start), niter=STEPS, max_points_per_centroid=len(points))
        model.train(points, init_centroids=start)
        return model.assign(points)[0].sum(dtype=float)

    assert faiss.omp_get_max_threads() == 2
    return timed(fit)


def time_mllib(points, k):
    """Return the seconds of a fit on cached data, and its centers after one step and after all.

    Its DataFrame interface takes no start, so mpimr goes on from its first step. The faster of its two
    solvers counts, after a run for the JIT compiler.
    """
    import pyarrow
    import pyarrow.parquet
    from pyspark.ml.clustering import KMeans
    from pyspark.ml.feature import VectorAssembler

    names = [f"x{n}" for n in range(points.shape[1])]
    with spark() as session, tempfile.TemporaryDirectory() as folder:
        pyarrow.parquet.write_table(
            pyarrow.table(list(points.T.copy()), names), path := f"{folder}/x.parquet"
        )
        table = VectorAssembler(inputCols=names, outputCol="features").transform(session.read.parquet(path))
        table = table.select("features").repartition(2).cache()
        table.count()

        def fit(steps, solver):
            model = KMeans(k=k, initMode="random", seed=0, tol=0, maxIter=steps, solver=solver).fit(table)
            assert model.summary.numIter == steps
            return np.array(model.clusterCenters())

        attempts = [(fit(1, solver), *timed(fit, STEPS, solver)) for solver in ("row", "block")]
    first, seconds, last = min(attempts, key=lambda attempt: attempt[1])
    return seconds, first, last


def against_scikit_learn(path, points, start, repeats, after_each_repeat=lambda: None):
    """Return the times of mpimr and of scikit-learn's faster algorithm, and a line that describes them."""
    algorithm = min(["lloyd", "elkan"], key=lambda name: time_scikit_learn(points, start, name)[0])
    two_worker_times, peer_times = [], []
    for _ in range(repeats):
        seconds, (steps, centers, labels) = time_mpimr(path, start, 2)
        two_worker_times.append(seconds)
        seconds, peer = time_scikit_learn(points, start, algorithm)
        peer_times.append(seconds)
        after_each_repeat()
        assert steps == peer.n_iter_ == STEPS
        assert np.allclose(centers, peer.cluster_centers_, rtol=0, atol=1e-9)
        assert (labels == peer.labels_).all()
    return (
        two_worker_times,
        peer_times,
        f"{median(two_worker_times):.3f} s against {median(peer_times):.2f} s ({algorithm})",
    )


def against_faiss(path, points, start):
    two_worker_times, peer_times = [], []
    for _ in range(3):
        (mpimr_seconds, (_, centers, labels)), (seconds, inertia) = (
            time_mpimr(path, start, 2),
            time_faiss(points, start),
        )
        two_worker_times.append(mpimr_seconds)
        peer_times.append(seconds)
        # Its distances are in float32, so a few points on borders go astray.
        assert np.isclose(np.square(points - centers[labels]).sum(dtype=float), inertia, rtol=1e-4)
    detail = f"{median(two_worker_times):.3f} s against {median(peer_times):.2f} s"
    return Figure("  faiss / k-means, both in float32", ratios(peer_times, two_worker_times), detail, least=1)


def against_mllib(points, k, two_worker_times):
    seconds, first, last = time_mllib(points, k)
    found = mpimr.run(
        lambda mr: mpimr.apps.kmeans(mr, points, k, init=first, max_iter=STEPS - 1, tol=0).centers, quiet=True
    )
    assert np.allclose(found, last, rtol=0, atol=1e-6)
    return Figure(
        "  MLlib / k-means",
        [seconds / mpimr_seconds for mpimr_seconds in two_worker_times],
        f"{seconds:.1f} s",
        least=30,
    )


def measure_shape(path, rows, width, k, target_speedup):
    points, start = overlapping_clusters(rows, width, k)
    np.save(path, points)
    one_worker_times, ceiling = [], []

    def time_one_worker():
        one_worker_times.append(time_mpimr(path, start, 1)[0])
        ceiling.append(machine_efficiency(path, start))

    two_worker_times, peer_times, detail = against_scikit_learn(path, points, start, REPEATS, time_one_worker)
    yield Figure(
        f"scikit-learn / k-means, {rows:,} x {width}, k = {k}",
        ratios(peer_times, two_worker_times),
        detail,
        least=target_speedup,
    )
    efficiency = [ratio / 2 for ratio in ratios(one_worker_times, two_worker_times)]
    yield Figure(
        "  efficiency from one worker to two", efficiency, f"one: {median(one_worker_times):.3f} s", least=0.9
    )
    yield Figure("  the same for two unconnected processes", ceiling)

    np.save(path, points32 := points.astype(np.float32))
    yield against_faiss(path, points32, start.astype(np.float32))
    yield against_mllib(points, k, two_worker_times)

    np.save(path, points := np.random.default_rng(0).random((rows, width)))
    two_worker_times, peer_times, detail = against_scikit_learn(path, points, points[:k], 3)
    yield Figure(
        "  scikit-learn / k-means, without clusters", ratios(peer_times, two_worker_times), detail, least=1
    )


def measure():
    with tempfile.TemporaryDirectory() as folder:
        for shape in SHAPES:
            yield from measure_shape(Path(folder, "points.npy"), *shape)
