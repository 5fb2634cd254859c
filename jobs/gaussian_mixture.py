"""A Gaussian mixture by expectation-maximisation: python jobs/gaussian_mixture.py data/blobs.csv 12"""

import sys

import numpy as np

import mpimr


def expect(points, model):
    """The E step: each component's sums of memberships, offsets and their products; and the likelihood."""
    weights, means, covariances, _ = model
    offsets = points - means[:, None]  # component, point, coordinate
    squares = (offsets @ np.linalg.inv(covariances) * offsets).sum(axis=2)
    logs = np.log(weights)[:, None] - (squares + np.linalg.slogdet(2 * np.pi * covariances)[1][:, None]) / 2
    log_likelihoods = np.logaddexp.reduce(logs)
    memberships = np.exp(logs - log_likelihoods)[:, :, None]
    weighted = memberships * offsets
    return memberships.sum(axis=1), weighted.sum(axis=1), weighted.mT @ offsets, log_likelihoods.sum()


def converged(old, new):
    return new[-1] - old[-1] < 1e-9  # the gain in the mean log-likelihood


def main(mr):
    points, k = mr.cache(mpimr.io.table(sys.argv[1])), int(sys.argv[2])
    n, d = points.shape
    clusters = mpimr.apps.kmeans(mr, points, k)

    def step(model):
        """The M step. A model is weights, means, covariances and the mean log-likelihood."""
        _, means, _, _ = model
        mass, first_moments, second_moments, log_likelihood = points.fold(expect, broadcast=model)
        moves = first_moments / mass
        covariances = second_moments / mass[:, None] - moves[:, :, None] * moves[:, None] + 1e-6 * np.eye(d)
        return mass[:, 0] / n, means + moves, covariances, log_likelihood / n

    spheres = np.tile(np.eye(d) * clusters.inertia / (n * d), (k, 1, 1))
    start = clusters.sizes / n, clusters.centers, spheres, -np.inf
    weights, means, _, log_likelihood = mr.iterate(step, start, max_iter=500, until=converged, name="EM")
    header = f"weight, mean; log-likelihood {log_likelihood:.8f}"
    np.savetxt(sys.stdout, np.column_stack([weights, means]), "%.8g", header=header)


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
