"""The state that k-means keeps beside each partition, from round to round."""

from typing import Any

import numpy as np

import mpimr
from mpimr.apps._kmeans.space import Array, Space, as_points

# The part of a Space that workers need. A tuple of arrays and numbers is cheap to bind to a task.
Frame = tuple[str, Array, Array, float]


def frame_of(space: Space) -> Frame:
    return space.dtype.str, space.origin, space.mean, space.scale


class Labeller:
    """Labels one partition's points. What it remembers saves time, and never changes an answer."""

    def __init__(self, frame: Frame, count: int) -> None:
        from mpimr.apps._kmeans.kernels import kernels  # numba: the driver never needs it

        dtype, self._frame = frame[0], frame[1:]
        self.dtype = np.dtype(dtype)
        self._kernels = kernels(self.dtype)
        self._centers: Array | None = None
        self._margins = np.zeros(count, np.float32)
        self.labels = np.zeros(count, np.int32)

    def assign(self, points: Array, centers: Array, summing: bool = False) -> Array:
        """Update ``labels``. With ``summing``, return rows of sums from the origin, then sizes."""
        previous = self._centers
        if previous is None or len(previous) != len(centers):
            previous = centers
            self._margins[:] = self.labels[:] = 0
        self._centers = centers
        state = self.labels, self._margins
        return self._kernels.assign(points, centers, previous, *self._frame, *state, summing)

    def distances(self, points: Array, centers: Array) -> Array:
        """Update ``labels``, and return each point's squared distance to its center."""
        self.assign(points, centers)
        return self._kernels.distances(points, centers, self.labels)


def labeller(frame: Frame, partition: Any) -> tuple[Labeller, Array]:
    """The current task's labeller, and its partition as points."""
    scratch = mpimr.task().scratch
    kept = scratch.get(Labeller)
    if kept is None:
        kept = scratch[Labeller] = Labeller(frame, len(partition))
    shape = len(kept.labels), len(frame[1])
    points = as_points(partition, kept.dtype) if len(partition) else np.empty((0, shape[1]), kept.dtype)
    if points.shape != shape:  # the kernels check no bounds
        raise mpimr.InputError(
            f"partition {mpimr.task().index} changed its shape from {shape} to {points.shape}"
        )
    return kept, points
