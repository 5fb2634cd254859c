"""Lloyd's algorithm: label each point with its nearest center, then move each center to its mean."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpimr
from mpimr.apps._kmeans.labeller import Frame, frame_of, labeller
from mpimr.apps._kmeans.space import Array, Space


class Solution(NamedTuple):
    centers: Array  # float64, whatever the points are
    sizes: Array
    inertia: float
    loop: "mpimr.Loop"


class _State(NamedTuple):
    centers: Array
    sizes: Array  # a column


STATES = {"centers": _State}  # for Driver.job


def lloyd(
    mr: "mpimr.Driver",
    data: "mpimr.Dataset",
    space: Space,
    start: Callable[[], Array],
    max_iter: int,
    tol: float,
    params: dict[str, Any],
) -> Solution:
    """``params`` say what decides the start, which a resumed run does not find again."""
    frame, width = frame_of(space), len(space.origin)
    cluster_sums = partial(_sums, frame)
    limit = tol * space.scatter / (space.rows * width)  # relative to the mean variance, as in scikit-learn
    shifted = bool(space.origin.any())

    def step(state: _State) -> _State:
        """The driver's share of a round, during which the workers wait: it is kept to few operations."""
        table = data.fold(cluster_sums, state.centers)
        sums, sizes = table[:, :width], table[:, width : width + 1]
        if np.count_nonzero(sizes) == len(sizes):
            means = sums / sizes
        else:
            means = _means_with_empty(table[:, : width + 1], data, space, state.centers)
        if shifted:
            means += space.origin
        if space.dtype != means.dtype:
            means[:] = means.astype(space.dtype)
        return _State(means, sizes)

    def settled(old: _State, new: _State) -> bool:
        moves = new.centers - old.centers
        return bool(np.vdot(moves, moves) <= limit)

    def inertia(state: _State) -> float:
        """From the identity total = within + between: free, and exact enough to watch."""
        offsets = state.centers - space.mean
        return max(space.scatter - float(np.vdot(offsets * state.sizes, offsets)), 0.0)

    def first() -> _State:
        centers = start().astype(space.dtype).astype(np.float64)
        return _State(centers, np.zeros((len(centers), 1)))

    centers, _ = mr.iterate(
        step,
        first,
        max_iter=max_iter,
        until=settled,
        metric=inertia,
        name="k-means",
        params=params | {"tol": tol},
    )
    assert mr.last_loop is not None
    sizes, exact = data.fold(partial(_score, frame), centers)
    return Solution(centers, sizes, exact, mr.last_loop)


def label_rows(
    given: "mpimr.Dataset", data: "mpimr.Dataset", space: Space, centers: Array
) -> dict[str, "mpimr.Dataset"]:
    """Return the data set of ``labels``, and that of their input ``rows`` if some of those were dropped."""
    results = {"labels": data.map(partial(_labels, frame_of(space)), centers, keep=True)}
    if given.dropped_rows and (rows := given.input_rows().dataset) is not None:
        results["rows"] = rows
    return results


def _sums(frame: Frame, partition: Any, centers: Array) -> Array:
    state, points = labeller(frame, partition)
    return state.assign(points, centers, True)


def _score(frame: Frame, partition: Any, centers: Array) -> tuple[Array, float]:
    state, points = labeller(frame, partition)
    inertia = float(state.distances(points, centers).sum())
    return np.bincount(state.labels, minlength=len(centers)), inertia


def _labels(frame: Frame, partition: Any, centers: Array) -> Array:
    state, points = labeller(frame, partition)
    state.assign(points, centers)
    del mpimr.task().scratch[type(state)]  # the labels are copied when they are kept, so this bounds the peak
    return state.labels


def _means_with_empty(sums: Array, data: "mpimr.Dataset", space: Space, centers: Array) -> Array:
    """First move the points that lie farthest from their centers into the empty clusters, one into each.

    ``sums`` has the sizes as its last column. A cluster that stays empty lands on the largest one.
    """
    empty = np.flatnonzero(sums[:, -1] == 0)
    far = data.fold(
        partial(_farthest, frame_of(space), len(empty)),
        (centers, space.first_rows),
        op=partial(_keep_farthest, len(empty)),
    )
    for cluster, (distance, _, label, *point) in zip(empty, far, strict=True):
        # The mean of copies of one point misses it by rounding. Moving such a point would go on for ever.
        if distance > np.sum((2.0**-40 * np.abs(point - space.origin) + 2.0**-51 * np.abs(point)) ** 2):
            sums[cluster] = [*(point - space.origin), 1]
            sums[int(label)] -= sums[cluster]
    sizes = sums[:, -1]
    means: Array = sums[:, :-1] / np.maximum(sizes, 1)[:, None]
    means[sizes == 0] = means[sizes.argmax()]
    return means


def _farthest(frame: Frame, count: int, partition: Any, given: tuple[Array, Array]) -> Array:
    """Rows of squared distance, row number, label and coordinates."""
    centers, first_rows = given
    state, points = labeller(frame, partition)
    distances = state.distances(points, centers)
    rows = np.argsort(-distances, kind="stable")[:count]
    return np.column_stack(
        [distances[rows], first_rows[mpimr.task().index] + rows, state.labels[rows], points[rows]]
    )


def _keep_farthest(count: int, a: Array, b: Array) -> Array:
    both = np.concatenate([a, b])
    return both[np.lexsort((both[:, 1], -both[:, 0]))[:count]]
