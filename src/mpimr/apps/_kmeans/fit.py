"""``mpimr.apps.kmeans``."""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpimr
from mpimr._errors import check_tolerance, whole_number
from mpimr.apps import _plots
from mpimr.apps._inputs import cached_points, given_start, name_of
from mpimr.apps._kmeans import lloyd, pictures
from mpimr.apps._kmeans.seeding import seed_centers
from mpimr.apps._kmeans.space import Array, as_points, check_k, survey
from mpimr.apps._plots import PathLike


@dataclass(frozen=True, eq=False)
class KMeansResult:
    """What ``kmeans`` found."""

    centers: NDArray[Any]
    """One row for each cluster, in the precision of the points."""
    labels: "mpimr.ArrayHandle"
    """Each point's nearest center, in input order. They stay on the workers until they are used."""
    inertia: float
    """The sum of squared distances from the points to their centers."""
    iterations: int
    converged: bool
    sizes: NDArray[np.int64]
    """The number of points in each cluster."""
    rows: "mpimr.ArrayHandle | None"
    """Each label's input row, if rows with missing values were dropped."""


def kmeans(
    mr: "mpimr.Driver",
    points: Any,
    k: int,
    *,
    init: ArrayLike | PathLike | None = None,
    max_iter: int = 300,
    tol: float = 1e-4,
    seed: int = 0,
    n_init: int = 1,
    plot: PathLike | None = None,
) -> KMeansResult:
    """Cluster the rows of ``points`` into ``k`` clusters by Lloyd's algorithm.

    ``points`` is a path, a reader, an array, or a ``Dataset`` of 2-D arrays. The start is ``init``
    (``k`` rows, or a file of them), or else the best of ``n_init`` runs from k-means|| with ``seed``.
    A run ends when the centers' squared moves add up to at most ``tol`` times the mean variance of
    the columns. Ties go to the lowest index. An empty cluster takes the point that is farthest from
    its center. ``plot`` names a picture to draw. Raises ``InputError``.
    """
    k, max_iter = whole_number("k", k, 1), whole_number("max_iter", max_iter, 0)
    seed, n_init = whole_number("seed", seed, 0), whole_number("n_init", n_init, 1)
    check_tolerance(tol)
    if init is not None and n_init > 1:
        raise mpimr.InputError("n_init repeats the random start, so it cannot be used with init")
    _plots.check(plot)
    given = cached_points(mr, points)
    _plots.check(plot, given.sources)
    if given.shape:  # known without a round, before any kernel is loaded
        check_k(k, given.shape[0], given)
    start, init_name = (None, "") if init is None else _given_start(init, k, given.columns)
    space = survey(given)
    check_k(k, space.rows, given)
    if start is not None and start.shape[1] != len(space.origin):
        raise mpimr.InputError(
            f"{init_name} has {start.shape[1]} columns, but {name_of(given)} has {len(space.origin)}"
        )

    with mr.job("kmeans", {"points": given}, states=lloyd.STATES) as results:
        # A data set of our own converts the points once, if need be, and takes its scratch with it.
        data = given.map(as_points, space.dtype, keep=True) if given.resident else given
        params = {"k": k, "init": start, "seed": seed if start is None else None}
        runs = (
            lloyd.lloyd(mr, data, space, partial(_start, start, data, space, k, own), max_iter, tol, params)
            for own in np.random.SeedSequence(seed).spawn(n_init)
        )
        best = min(runs, key=lambda run: run.inertia)
        results.update(lloyd.label_rows(given, data, space, best.centers))
    if not best.sizes.all():
        empty = int((best.sizes == 0).sum())
        mr.note(
            f"warning: {empty} of the {k} clusters ended empty; there may be fewer than {k} distinct points"
        )
    if plot is not None:
        pictures.draw(plot, data, space, best, given.columns)
    labels, rows = results["labels"].as_array(), results["rows"].as_array() if "rows" in results else None
    centers = best.centers.astype(space.dtype)
    outcome = best.inertia, best.loop.iterations, best.loop.converged, best.sizes
    return KMeansResult(centers, labels, *outcome, rows)


def _start(given: Array | None, *seeding: Any) -> Array:
    return seed_centers(*seeding) if given is None else given


def _given_start(init: Any, k: int, columns: list[str] | None) -> tuple[Array, str]:
    start, name = given_start(init, partial(_read_start, columns))
    start = start[:, None] if start.ndim == 1 else start
    if start.ndim != 2 or len(start) != k:
        raise mpimr.InputError(f"{name} must have k = {k} rows, but has the shape {start.shape}")
    return start, name


def _read_start(columns: list[str] | None, path: PathLike) -> Any:
    """By name where the file has the names of the points' columns, and else by position."""
    if columns and not all(map(str.isdecimal, columns)):
        with suppress(mpimr.InputError):
            return mpimr.io.table(path, columns=columns).read()
    return mpimr.io.table(path).read()
