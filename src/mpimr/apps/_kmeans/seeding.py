"""The start: k-means|| (Bahmani and others, 2012).

A few rounds each sample about 2k *candidates*, a point's chance being in proportion to its squared
distance from those sampled before. Each candidate is weighted by the points nearest to it, and the
driver clusters the candidates. A point's random numbers depend on its row alone, so the start is the
same however the rows are partitioned.
"""

import itertools
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpimr
from mpimr.apps._kmeans.labeller import Frame, Labeller, frame_of, labeller
from mpimr.apps._kmeans.recluster import recluster
from mpimr.apps._kmeans.space import Array, Space

_ROUNDS = 5
_OVERSAMPLING = 2
_MIN_PER_ROUND = 32  # for a small k, 2k candidates describe the data too coarsely


class _NearestCandidates(NamedTuple):
    """For each point, the nearest of the first ``seen`` candidates and its squared distance."""

    seen: int
    candidate: Array
    distance: Array


def seed_centers(data: "mpimr.Dataset", space: Space, k: int, seed: np.random.SeedSequence) -> Array:
    """Return ``k`` centers to start from."""
    frame = frame_of(space)
    rng = np.random.default_rng(seed)
    first = int(rng.integers(space.rows))
    candidates = _distinct(data.map(partial(_row, frame), (first, space.first_rows)))
    wanted = max(_OVERSAMPLING * k, _MIN_PER_ROUND)
    for rounds_done in itertools.count():
        cost = data.fold(partial(_cost, frame), candidates)
        if not cost > 0 or (rounds_done >= _ROUNDS and len(candidates) >= k):
            break
        broadcast = candidates, int(rng.integers(2**63)), wanted / cost, space.first_rows
        candidates = np.concatenate([candidates, _distinct(data.map(partial(_sample, frame), broadcast))])
    weights = data.fold(partial(_weights, frame), candidates)
    if len(candidates) <= k:  # they are all the distinct points that there are
        return candidates[np.arange(k) % len(candidates)]
    return recluster(candidates, weights, k, rng)


def _distinct(parts: list[Array]) -> Array:
    return np.unique(np.concatenate(parts).astype(np.float64), axis=0)


def _row(frame: Frame, partition: Any, broadcast: tuple[int, Array]) -> Array:
    """Return the point with a certain row number, if this partition has it, and else no rows."""
    row, first_rows = broadcast
    mpimr.task().scratch.pop(_NearestCandidates, None)  # from a start that was cut short
    _, points = labeller(frame, partition)
    position = row - first_rows[mpimr.task().index]
    return points[position : position + 1] if position >= 0 else points[:0]


def _nearest(frame: Frame, partition: Any, candidates: Array) -> _NearestCandidates:
    """Compare the points with the candidates that are new since the last round."""
    scratch = mpimr.task().scratch
    count = len(partition)
    known = scratch.get(_NearestCandidates) or _NearestCandidates(
        0, np.zeros(count, np.int32), np.full(count, np.inf)
    )
    if known.seen < len(candidates):
        state, points = labeller(frame, partition)
        distance = state.distances(points, candidates[known.seen :])
        np.copyto(known.candidate, state.labels + known.seen, where=distance < known.distance)
        np.minimum(known.distance, distance, out=known.distance)
        del scratch[Labeller]  # what it remembers is of no use for other candidates
        known = scratch[_NearestCandidates] = known._replace(seen=len(candidates))
    return known


def _cost(frame: Frame, partition: Any, candidates: Array) -> float:
    return float(_nearest(frame, partition, candidates).distance.sum())


def _sample(frame: Frame, partition: Any, broadcast: tuple[Array, int, float, Array]) -> Array:
    """Return a sample of the points, each drawn with the chance ``rate`` times its squared distance."""
    candidates, seed, rate, first_rows = broadcast
    distance = _nearest(frame, partition, candidates).distance
    bits = np.random.PCG64(seed).advance(int(first_rows[mpimr.task().index]))
    chosen = np.random.Generator(bits).random(len(distance)) < distance * rate
    return np.reshape(partition[chosen], (-1, candidates.shape[1]))


def _weights(frame: Frame, partition: Any, candidates: Array) -> Array:
    """Count the points that are nearest to each candidate. This is the last round of the start."""
    nearest = _nearest(frame, partition, candidates).candidate
    del mpimr.task().scratch[_NearestCandidates]
    return np.bincount(nearest, minlength=len(candidates))
