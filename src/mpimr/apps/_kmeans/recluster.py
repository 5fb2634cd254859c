"""Clustering a few weighted candidates on the driver: greedy k-means++, then Lloyd's steps."""

import math

import numpy as np

from mpimr.apps._kmeans.space import Array

_MAX_TRIES = 8
_WORK_FOR_TRIES = 3e6  # in products of candidates, clusters and coordinates: about 0.1 s
_LLOYD_STEPS = 10
_BLOCK_CELLS = 1 << 20  # distances that are held at a time


def recluster(candidates: Array, weights: Array, k: int, rng: np.random.Generator) -> Array:
    """Return ``k`` centers: the best of several tries, as far as those are cheap."""
    median = np.median(candidates, axis=0)  # distances come from dot products, which need small norms
    points = candidates - median
    tries = int(min(max(_WORK_FOR_TRIES / (points.size * k), 1), _MAX_TRIES))
    solutions = [_refine(points, weights, _kmeans_plus_plus(points, weights, k, rng)) for _ in range(tries)]
    costs = np.array([cost for cost, _ in solutions])
    # Tries often reach one optimum in different orders, and rounding should not choose among them.
    _, centers = solutions[int(np.argmax(costs <= costs.min() * (1 + 1e-9)))]
    centers += median
    return centers


def _squared_distances(a: Array, b: Array, b_norms: Array) -> Array:
    distances: Array = (-2 * a) @ b.T
    distances += _squared_norms(a)[:, None]
    distances += b_norms
    return np.maximum(distances, 0, out=distances)


def _squared_norms(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)  # type: ignore[no-any-return]


def _kmeans_plus_plus(points: Array, weights: Array, k: int, rng: np.random.Generator) -> Array:
    """Choose each center as the best of a few points, drawn by weighted squared distance."""
    norms = _squared_norms(points)
    nearest = np.full(len(points), np.inf)
    chances = weights.astype(np.float64)
    chosen: list[int] = []
    for _ in range(k):
        cumulative = chances.cumsum()
        draws = rng.random(2 + int(math.log(k)) if chosen else 1) * cumulative[-1]
        drawn = np.minimum(cumulative.searchsorted(draws, side="right"), len(points) - 1)
        outcomes = np.minimum(_squared_distances(points[drawn], points, norms), nearest)
        best = (outcomes @ weights).argmin()
        chosen.append(drawn[best])
        nearest = outcomes[best]
        chances = nearest * weights
    return points[chosen]


def _refine(points: Array, weights: Array, centers: Array) -> tuple[float, Array]:
    """Take some of Lloyd's steps from ``centers``, in place. Returns the weighted inertia and the centers."""
    blocks = np.array_split(points, math.ceil(len(points) * len(centers) / _BLOCK_CELLS))
    labels = np.full(len(points), -1)
    for _ in range(_LLOYD_STEPS):
        norms, previous = _squared_norms(centers), labels
        labels = np.concatenate(
            [_squared_distances(block, centers, norms).argmin(axis=1) for block in blocks]
        )
        if np.array_equal(labels, previous):
            break
        sums, mass = np.zeros_like(centers), np.bincount(labels, weights, len(centers))[:, None]
        np.add.at(sums, labels, points * weights[:, None])
        np.divide(sums, mass, out=centers, where=mass > 0)
    return float(_squared_norms(points - centers[labels]) @ weights), centers
