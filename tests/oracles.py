"""Reference answers that owe nothing to mpimr. Each gives centers, labels, inertia and iterations."""

import numpy as np


def blobs(rows, width, clusters, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(clusters, width)) * 4 / width**0.5
    return centers[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, width))


def sklearn_lloyd(points, start, tol=0, max_iter=300):
    from sklearn.cluster import KMeans

    fit = KMeans(len(start), init=start, n_init=1, tol=tol, max_iter=max_iter, algorithm="lloyd").fit(points)
    return fit.cluster_centers_, fit.labels_, fit.inertia_, fit.n_iter_


def squared_distances(points, centers):
    """In float64, coordinate by coordinate, so that a tie here is a tie by the definition."""
    pairs = zip(points.T.astype(float), centers.T.astype(float), strict=True)
    return sum((x[:, None] - c) ** 2 for x, c in pairs)


def plain_lloyd(points, start, max_iter):
    """Lloyd's algorithm as it is defined, for starts from which no cluster becomes empty."""
    precision = np.float32 if points.dtype == np.float32 else np.float64
    centers, steps = np.asarray(start, precision), 0
    while steps < max_iter:
        labels = squared_distances(points, centers).argmin(axis=1)
        means = [points[labels == j].mean(axis=0, dtype=float) for j in range(len(centers))]
        old, centers, steps = centers, np.array(means, precision), steps + 1
        if (old == centers).all():
            break
    distances = squared_distances(points, centers)
    return centers, distances.argmin(axis=1), distances.min(axis=1).sum(), steps
