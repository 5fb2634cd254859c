"""Logistic regression by SciPy's L-BFGS: python jobs/lbfgs.py data/outcomes.csv recovered saved

SciPy runs the loop, so mpimr cannot save its state. It saves the result of each call of the objective
instead, in the folder `saved`. A second run replays those results, and goes on from where the first stopped.
"""

import sys

import numpy as np
from scipy.optimize import minimize

import mpimr


def loss_and_gradient(partition, weights):
    features, outcomes = partition
    scores = weights[0] + features @ weights[1:]
    errors = 0.5 + 0.5 * np.tanh(scores / 2) - outcomes  # the logistic function, without overflow
    return (np.logaddexp(0, scores) - outcomes * scores).sum(), np.append(errors.sum(), errors @ features)


def main(mr):
    data = mr.cache(mpimr.io.table(sys.argv[1], target=sys.argv[2]))
    objective = mr.checkpointed(lambda weights: data.fold(loss_and_gradient, weights), name="L-BFGS")
    best = minimize(objective, np.zeros(data.shape[1] + 1), jac=True, method="L-BFGS-B", tol=1e-14)
    for name, weight in zip(["intercept", *data.columns], best.x, strict=True):
        print(f"{name:12} {weight:.8f}")


if __name__ == "__main__":
    mpimr.run(main, checkpoint=sys.argv[3]) if len(sys.argv) == 4 else sys.exit(__doc__)
