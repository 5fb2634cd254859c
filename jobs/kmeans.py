"""K-means in plain NumPy: python jobs/kmeans.py data/blobs.csv 12"""

import sys

import numpy as np

import mpimr


def assign(points, centers):
    """For each center, the sum of the points that are nearest to it, and their number."""
    origin = centers.mean(axis=0)  # dot products lose digits far from the origin
    offsets = centers - origin
    nearest = ((offsets**2).sum(axis=1) - 2 * (points - origin) @ offsets.T).argmin(axis=1)
    sums = np.column_stack([np.bincount(nearest, column, len(centers)) for column in points.T])
    return sums, np.bincount(nearest, minlength=len(centers))


def main(mr):
    points, k = mr.cache(mpimr.io.table(sys.argv[1])), int(sys.argv[2])
    sample = np.concatenate(points.map(lambda rows: mpimr.task().rng("start").permutation(rows)[:k]))
    start = np.random.default_rng(0).choice(sample, k, replace=False)

    def step(centers):
        sums, counts = points.fold(assign, broadcast=centers)
        return np.divide(sums, counts[:, None], out=centers, where=counts[:, None] > 0)

    centers = mr.iterate(step, start, max_iter=300, until=lambda old, new: (old == new).all(), name="k-means")
    np.savetxt(sys.stdout, centers, "%.10g")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
