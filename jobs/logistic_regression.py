"""Logistic regression by Newton's method: python jobs/logistic_regression.py data/outcomes.csv recovered"""

import sys

import numpy as np

import mpimr


def with_intercept(partition):
    features, outcomes = partition
    return np.column_stack([np.ones(len(features)), features]), outcomes


def derivatives(partition, weights):
    """The gradient and the Hessian of the negative log-likelihood, over one partition."""
    features, outcomes = partition
    probability = 0.5 + 0.5 * np.tanh(features @ weights / 2)  # the logistic function, without overflow
    return features.T @ (probability - outcomes), (features.T * (probability * (1 - probability))) @ features


def main(mr):
    data = mr.cache(mpimr.io.table(sys.argv[1], target=sys.argv[2]), load=with_intercept)

    def step(weights):
        gradient, hessian = data.fold(derivatives, broadcast=weights)
        return weights - np.linalg.lstsq(hessian, gradient)[0]

    weights = mr.iterate(step, np.zeros(data.shape[1] + 1), max_iter=50, until=np.allclose, name="Newton")
    for name, weight in zip(["intercept", *data.columns], weights, strict=True):
        print(f"{name:12} {weight:.8f}")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
