"""A Gaussian mixture by expectation-maximisation: python jobs/gaussian_mixture.py data/blobs.csv 12"""

import sys

import numpy as np

import mpimr


def expect(points, model):
    weights, means, covariances, _ = model
    offsets = points - means[:, None]  # component, point, coordinate
    squares = (offsets @ np.linalg.inv(covariances) * offsets).sum(axis=2)
    logs = np.log(weights)[:, None] - (squares + np.linalg.slogdet(2 * np.pi * covariances)[1][:, None]) / 2
    likelihood = np.logaddexp.reduce(logs)
    shares = np.exp(logs - likelihood)[:, :, None]
    return (
        shares.sum(axis=1),
        (shares * offsets).sum(axis=1),
        (shares * offsets).mT @ offsets,
        likelihood.sum(),
    )


def main(mr):
    points, k = mr.cache(mpimr.io.table(sys.argv[1])), int(sys.argv[2])
    (n, d), rough = points.shape, mpimr.apps.kmeans(mr, points, k)

    def step(model):
        mass, first, second, likelihood = points.fold(expect, broadcast=model)
        moves = first / mass
        covariances = second / mass[:, None] - moves[:, :, None] * moves[:, None] + 1e-6 * np.eye(d)
        return mass[:, 0] / n, model[1] + moves, covariances, likelihood / n

    start = rough.sizes / n, rough.centers, np.tile(np.eye(d) * rough.inertia / (n * d), (k, 1, 1)), -np.inf
    model = mr.iterate(step, start, max_iter=500, until=lambda old, new: new[3] - old[3] < 1e-9, name="EM")
    np.savetxt(
        sys.stdout, np.column_stack(model[:2]), "%.8g", header=f"weight, mean; log-likelihood {model[3]:.8f}"
    )


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
