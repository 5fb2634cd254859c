"""The labels and margins that k-means keeps beside each partition, from round to round."""

from typing import Any

import numpy as np

import mpimr
from mpimr.apps._kmeans.space import Array, Space, as_points

# What workers need to know of all the points: their dtype, the origin that sums are taken from, their mean,
# and the scale for screening. It is a plain tuple, which is cheap to bind to a task.
Frame = tuple[str, Array, Array, float]


def frame_of(space: Space) -> Frame:
    """Return the part of ``space`` that workers need."""
    return space.dtype.str, space.origin, space.mean, space.scale


class Labeller:
    """Labels the points of one partition with their nearest centers.

    It remembers the previous centers and each point's margin (see ``kernels``). That saves time, and never
    changes a label.
    """

    def __init__(self, frame: Frame, count: int) -> None:
        from mpimr.apps._kmeans.kernels import kernels  # loads numba, which the driver never needs

        dtype, self._origin, self._mean, self._scale = frame
        self.dtype = np.dtype(dtype)
        self._kernels = kernels(self.dtype)
        self._centers: Array | None = None
        self._margins = np.zeros(count, np.float32)
        self.labels = np.zeros(count, np.int32)

    def assign(self, points: Array, centers: Array, summing: bool = False) -> Array:
        """Update ``labels``. With ``summing``, return a row for each cluster.

        The row has the sum of ``x - origin`` over the cluster's points, then their number, then padding.
        """
        previous = self._centers
        if previous is None or len(previous) != len(centers):
            previous = centers
            self._margins[:] = self.labels[:] = 0
        self._centers = centers
        return self._kernels.assign(
            points,
            centers,
            previous,
            self._origin,
            self._mean,
            self._scale,
            self.labels,
            self._margins,
            summing,
        )

    def distances(self, points: Array, centers: Array) -> Array:
        """Update ``labels``, and return each point's squared distance to its center."""
        self.assign(points, centers)
        return self._kernels.distances(points, centers, self.labels)


def labeller(frame: Frame, partition: Any) -> tuple[Labeller, Array]:
    """Return the labeller in the current task's scratch, and the partition as a contiguous 2-D array."""
    scratch = mpimr.task().scratch
    state = scratch.get(Labeller)
    if state is None:
        state = scratch[Labeller] = Labeller(frame, len(partition))
    _, origin, _, _ = frame
    shape = len(state.labels), len(origin)
    points = as_points(partition, state.dtype) if len(partition) else np.empty((0, len(origin)), state.dtype)
    if points.shape != shape:  # the kernels check no bounds
        raise mpimr.InputError(
            f"partition {mpimr.task().index} changed its shape from {shape} to {points.shape}"
        )
    return state, points
