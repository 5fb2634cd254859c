"""Principal component analysis: a round for the mean, a round for the covariance, and its eigenvectors."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._errors import argument, whole_number
from mpimr._resources import require_here, require_spread, usable_cores
from mpimr.apps import _plots, _rows
from mpimr.apps._inputs import cached_points, name_of
from mpimr.apps._rows import Array

_MAX_COLUMNS = 20_000  # a covariance of 3.2 GB
_GRADED_RATIO = 1e3  # columns whose variances differ by more are put in order for LAPACK
_MIN_COLUMNS_FOR_THREADS = 500
_MAX_BARS = 50
_MAX_RANGE, _MIN_RANGE = 1e140, 1e-140  # of a column's range, whose square must be a float


@dataclass(frozen=True, eq=False)
class PCAResult:
    """The principal components that `pca` found.

    Attributes
    ----------
    mean : ndarray of shape (columns,)
        The mean of each column.
    covariance : ndarray of shape (columns, columns)
        The covariance of the columns, with the divisor ``rows - 1``.
    components : ndarray of shape (components, columns)
        A unit vector in each row, from the greatest variance down. Its entry of largest size is positive.
    explained_variance : ndarray of shape (components,)
        The variance of the points along each component.
    explained_variance_ratio : ndarray of shape (components,)
        Each of those variances, divided by the total variance of all columns.
    rows : int
        The number of points.

    Examples
    --------
    Project points onto their first component:

    >>> import numpy as np
    >>> import mpimr
    >>> points = np.array([[0, 0], [3, 4], [6, 8]])
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     result = mpimr.apps.pca(mr, points, 1)
    >>> ((points - result.mean) @ result.components[0]).round(6).tolist()
    [-5.0, 0.0, 5.0]
    """

    mean: NDArray[np.float64]
    covariance: NDArray[np.float64]
    components: NDArray[np.float64]
    explained_variance: NDArray[np.float64]
    explained_variance_ratio: NDArray[np.float64]
    rows: int


def pca(
    mr: "mpimr.Driver", points: Any, components: int | None = None, *, plot: _plots.PathLike | None = None
) -> PCAResult:
    """Find the principal components of some points.

    The components are the eigenvectors of the covariance matrix. All sums are in float64.

    Parameters
    ----------
    mr : Driver
        The driver of the run.
    points : path, list of paths, reader, array_like or Dataset
        A table with a row for each point, and at most 20,000 columns. The partitions of a `Dataset` must be
        2-D arrays.
    components : int, optional
        How many components to keep. By default, as many as there are rows or columns, whichever is fewer.
    plot : path, optional
        A picture to draw of the first two components and the explained variance: ``.png``, ``.pdf``,
        ``.svg`` or ``.jpg``.

    Returns
    -------
    PCAResult
        The mean, the covariance, the components and their variances.

    Raises
    ------
    InputError
        If there are fewer than two points, a value is not a finite real number, ``components`` is too
        large, or the covariance would not fit in memory.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     result = mpimr.apps.pca(mr, [[0, 0], [3, 4], [6, 8]], 1)
    >>> result.components.round(6), result.explained_variance.round(6)
    (array([[0.6, 0.8]]), array([25.]))
    """
    components = None if components is None else whole_number("components", components, 1)
    _plots.check(plot)
    data = cached_points(mr, points, tall=True)
    _plots.check(plot, data.sources)
    extent = _rows.survey(data, _extent)
    rows, columns = extent.rows, len(extent.mean)
    _check_memory(mr, name_of(data), columns)
    _check_extent(name_of(data), extent, components)

    sums, covariance = data.fold(_moments, extent.mean)
    # The mean was rounded, so the centred sums are not quite zero. Correcting for them loses nothing.
    if (sums * sums / rows > 2.0**-60 * covariance.diagonal()).any():
        covariance -= np.outer(sums, sums / rows)
    covariance /= rows - 1
    with _on_idle_cores(mr) if columns >= _MIN_COLUMNS_FOR_THREADS else nullcontext():
        values, vectors = _eigenpairs(covariance)

    count = components or min(rows, columns)
    variances, axes = np.maximum(values[::-1][:count], 0), vectors.T[::-1][:count]
    axes = axes if count == columns else axes.copy()  # a view would keep all the eigenvectors in memory
    axes *= np.where(axes.max(axis=1) >= -axes.min(axis=1), 1.0, -1.0)[:, None]
    ratios = variances / (np.trace(covariance) or 1)
    result = PCAResult(extent.mean + sums / rows, covariance, axes, variances, ratios, rows)
    if plot is not None:
        _draw(plot, np.concatenate(data.map(_projected, (result.mean, axes[:2], rows))), ratios, rows)
    return result


def _eigenpairs(covariance: Array) -> tuple[Array, Array]:
    """Return ``eigh``. LAPACK finds small eigenvalues beside huge ones only if huge columns come first."""
    variances = covariance.diagonal()
    if variances.max() <= _GRADED_RATIO * variances.min(where=variances > 0, initial=np.inf):
        return np.linalg.eigh(covariance)
    order = np.argsort(-variances)
    values, vectors = np.linalg.eigh(covariance[np.ix_(order, order)])
    return values, vectors[order.argsort()]


def _check_memory(mr: "mpimr.Driver", name: str, columns: int) -> None:
    advice = f"choose fewer with the table's {argument('columns')}"
    if columns > _MAX_COLUMNS:
        raise mpimr.InputError(
            f"{name}: has {columns:,} columns, above the limit of {_MAX_COLUMNS:,} for PCA; {advice}"
        )
    subject, size = f"{name}: the covariance of {columns:,} columns", 8 * columns**2
    require_here(4 * size, subject, advice)  # with its eigenvectors, and LAPACK's work
    advice += f", or use fewer workers with more {argument('threads')}"
    require_spread(mr, 0, subject, advice, each=2 * size)


def _check_extent(name: str, extent: _rows.Extent, components: int | None) -> None:
    rows, columns = extent.rows, len(extent.mean)
    half_range = (extent.high / 2 - extent.low / 2).max()  # the range itself could overflow
    if rows < 2:
        raise mpimr.InputError(f"{name}: a covariance needs at least 2 rows")
    limit = min(rows, columns)
    if components is not None and components > limit:
        raise mpimr.InputError(
            f"{name}: {rows} x {columns} values have at most {limit} components, not {components}"
        )
    if half_range > _MAX_RANGE or 0 < half_range < _MIN_RANGE:
        raise mpimr.InputError(f"{name}: rescale the values: their squares overflow or vanish")


def _extent(partition: Any) -> _rows.Extent | None:
    return _rows.extent_of(_rows.as_reals(partition, "PCA"))


def _centred(partition: Any, mean: Array) -> Array:
    centred: Array = _rows.as_reals(partition, "PCA").reshape(-1, len(mean)) - mean
    return centred


def _moments(partition: Any, mean: Array) -> tuple[Array, Array]:
    """Return the sum of a partition's centred rows, and the sum of their outer products."""
    centred = _centred(partition, mean)
    return np.ones(len(centred)) @ centred, centred.T @ centred


def _projected(partition: Any, broadcast: tuple[Array, Array, int]) -> Array:
    """Return a sample of a partition's rows, projected onto some components."""
    mean, axes, rows = broadcast
    projected: Array = _centred(_rows.plot_sample(partition, rows), mean) @ axes.T
    return projected


@contextmanager
def _on_idle_cores(mr: "mpimr.Driver") -> Iterator[None]:
    """Lend the driver's BLAS the cores of the workers on its host, which are waiting for it."""
    from threadpoolctl import ThreadpoolController

    threads = min(usable_cores(), mr.workers)
    if threads < 2 or mr.reproducible:
        yield
        return
    libraries = ThreadpoolController().select(user_api="blas")
    with libraries.limit(limits=threads):
        yield
    for library in libraries.lib_controllers:  # OpenBLAS's threads would spin on, beside the workers
        getattr(library.dynlib, "blas_thread_shutdown_", lambda: None)()


def _draw(path: _plots.PathLike, projected: Array, ratios: Array, rows: int) -> None:
    from matplotlib.ticker import MaxNLocator, PercentFormatter

    figure = _plots.figure(11, 4.8)
    left, right = figure.subplots(1, 2)
    names = [f"component {number} ({ratio:.1%})" for number, ratio in enumerate(ratios[:2], 1)]
    if len(names) == 2:
        left.scatter(*projected.T, s=_plots.dot_size(len(projected)), alpha=0.6, linewidths=0)
        left.set_ylabel(names[1])
    else:
        left.hist(projected[:, 0], 50)
        left.set_ylabel("rows")
    left.set(xlabel=names[0], title=f"{len(projected):,} of {rows:,} rows")
    shown = ratios[:_MAX_BARS]
    numbers = np.arange(len(shown)) + 1
    right.bar(numbers, shown, label="each")
    right.plot(numbers, shown.cumsum(), "C1.-", label="in all")
    right.set(xlabel="component", title="Explained variance")
    right.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.legend()
    _plots.save(figure, path)
