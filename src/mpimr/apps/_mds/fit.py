"""``mpimr.apps.mds``."""

import math
import os
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpimr
from mpimr._errors import check_tolerance, whole_number
from mpimr._resources import require_spread
from mpimr.apps import _plots
from mpimr.apps._blocks import only_value, own_reducer
from mpimr.apps._inputs import cached_points, given_start, name_of
from mpimr.apps._mds import pictures, smacof, triangle, weighted
from mpimr.apps._mds.triangle import Array, Block, Items
from mpimr.apps._plots import PathLike


@dataclass(frozen=True, eq=False)
class MDSResult:
    """The map that ``mds`` found."""

    coordinates: NDArray[np.float64]
    """One row for each item."""
    names: list[str]
    stress: float
    """Over all pairs, the weighted sum of the squared errors of the distances between these coordinates."""
    relative_stress: float
    """Kruskal's stress-1: the root of ``stress`` over the sum of the map's squared distances."""
    iterations: int
    converged: bool

    def plot(self, path: PathLike, clusters: ArrayLike | PathLike | None = None) -> None:
        """Draw the map. ``clusters``, or a file of that name, has a number or a name for each item."""
        _plots.check(path)
        labels = _clusters(clusters, len(self.names))
        pictures.draw(path, self.coordinates, self.names, self.relative_stress, labels)


def mds(
    mr: "mpimr.Driver",
    distances: Any,
    dims: int = 2,
    *,
    points: bool = False,
    weights: Any = None,
    init: ArrayLike | PathLike | None = None,
    max_iter: int = 300,
    tol: float = 1e-6,
    seed: int = 0,
    partitions: int | None = None,
    plot: PathLike | None = None,
    clusters: ArrayLike | PathLike | None = None,
) -> MDSResult:
    """Place items in ``dims`` dimensions so that their distances fit ``distances``, by SMACOF.

    ``distances`` and ``weights`` are each a path, a reader, an array, an ``ArrayHandle``, a ``Dataset`` of
    blocks of rows, or a result of ``swg``. NaN marks a missing distance. With ``points``, the input is a
    table of points, and their Euclidean distances are fitted.

    The start is ``init`` (a row for each item, or a file of them), or else classical scaling, found from
    ``seed``. The run ends when the stress falls by less than ``tol`` times the sum of the map's squared
    distances. ``partitions`` is the number of blocks that the matrix is held in. ``plot`` names a picture
    to draw, coloured by ``clusters``. Raises ``InputError``.
    """
    dims, max_iter = whole_number("dims", dims, 1), whole_number("max_iter", max_iter, 0)
    seed = whole_number("seed", seed, 0)
    partitions = None if partitions is None else whole_number("partitions", partitions, 1)
    check_tolerance(tol)
    _plots.check(plot)
    if points:
        data = cached_points(mr, distances)
        table = _as_table(data)
        rows = data.input_rows().tolist() if data.dropped_rows else range(len(table))
        items = Items(name_of(data), list(map(str, rows)))
    else:
        data, first_rows, items = _matrix(mr, distances, "the distances")
    _plots.check(plot, data.sources)
    count = len(items.names)
    labels = _clusters(clusters, count)
    _check_memory(mr, data, items, weights is not None)
    start = None if init is None else _given_start(init, count, dims)
    cuts = triangle.cuts_for(count, partitions)
    matrix = None if weights is None else _matrix(mr, weights, "the weights")
    inputs = {"distances": data, "points": bool(points), "weights": matrix and matrix[0]}
    with mr.job("mds", inputs, states={"map": smacof.State}):
        if points:
            blocks = triangle.of_points(mr, table, cuts)
        else:
            blocks = triangle.folded(mr, data, first_rows, items, cuts, "distances")
        del data, inputs

        missing = blocks.fold(_known) < count * (count - 1) // 2
        blocks, degrees = _weighted(mr, blocks, matrix, missing, items, cuts)
        classical = partial(smacof.classical_start, blocks, count, dims, seed, missing or weights is not None)
        params = {
            "dims": dims,
            "init": start,
            "seed": seed if start is None else None,
            "tol": tol,
            "partitions": partitions,
        }
        state = smacof.smacof(
            mr,
            blocks,
            (count, dims),
            classical if start is None else start.copy,
            degrees,
            max_iter,
            tol,
            params,
        )
    assert mr.last_loop is not None
    if not math.isfinite(state.stress):
        raise mpimr.InputError(f"{items.source}: rescale the values: their squares overflow")
    relative = math.sqrt(state.stress / state.spread) if state.spread else float(state.stress > 0)
    result = MDSResult(
        state.coordinates, list(items.names), state.stress, relative, state.steps, mr.last_loop.converged
    )
    if plot is not None:
        result.plot(plot, labels)
    return result


def _matrix(mr: "mpimr.Driver", given: Any, what: str) -> tuple["mpimr.Dataset", Array | None, Items]:
    """The rows, which need not be kept; and where each partition's begin, if its task cannot tell."""
    names = None
    if isinstance(given, mpimr.apps.SWGResult):
        names, given = given.names, given.distances
        if given is None:
            raise mpimr.InputError("this result of swg went to a file; give mds that file")
    if isinstance(given, mpimr.ArrayHandle):
        given = given.dataset or given.collect()
    if isinstance(given, str | os.PathLike):
        given = mpimr.io.distances(given)
    elif isinstance(given, list | tuple) or hasattr(given, "__array__"):
        names = names or (list(map(str, given.columns)) if hasattr(given, "columns") else None)
        given = (
            np.ma.filled(np.ma.array(given, float), np.nan) if hasattr(given, "filled") else np.asarray(given)
        )
    data = given if isinstance(given, mpimr.Dataset) else mr.cache(given, resident=False)
    source, first_rows = name_of(data, what), None
    if data.shape is not None and data.shape[:1] == data.shape[1:]:  # which spares a pass over the file
        rows, widths = data.shape[0], {data.shape[0]}
    else:
        shapes = data.map(triangle.shape_of)
        rows, widths = sum(shape[0] for shape in shapes), {shape[1] for shape in shapes if shape[0]}
        first_rows = np.cumsum([0, *(shape[0] for shape in shapes)])
    if widths != {rows}:
        width = max(widths, default=0)
        last = min(rows, width)
        raise mpimr.InputError(
            f"{source}: the matrix has {rows} rows and {width} columns, so the cell in row {last}, "
            f"column {last} (counted from 0) is lacking; see --header and --columns, or "
            "for a table of points, give --points"
        )
    return data, first_rows, Items(source, names or data.columns or list(map(str, range(rows))))


def _check_memory(mr: "mpimr.Driver", data: "mpimr.Dataset", items: Items, weighted: bool) -> None:
    """Cells of unknown type are taken to be float32."""
    count, itemsize = len(items.names), 4 if data.dtype is None or data.dtype == np.float32 else 8
    require_spread(
        mr,
        count**2 * itemsize // (1 if weighted else 2),
        f"{items.source}: the distances between {count:,} items",
        "use more hosts or fewer items" + ", or input in float32" * (itemsize > 4),
    )


def _as_table(data: "mpimr.Dataset") -> Array:
    data.map(triangle.shape_of)
    table = data.as_array().collect()
    if not len(table) or not np.isfinite(table).all():
        raise mpimr.InputError(f"{name_of(data)}: there must be points, and no NaN or infinity among them")
    return table if table.dtype.char in "fd" else table.astype(float)


def _known(block: Block) -> int:
    return sum(int(np.count_nonzero(row >= 0)) for row in block.cells)


def _weighted(
    mr: "mpimr.Driver", blocks: "mpimr.Dataset", weights: Any, missing: bool, items: Items, cuts: list[int]
) -> tuple["mpimr.Dataset", Array | None]:
    """Give the blocks their weights, unless all are 1. Also returns each item's sum of them."""
    count = len(items.names)
    if weights is not None:
        data, first_rows, theirs = weights
        if len(theirs.names) != count:
            raise mpimr.InputError(
                f"{theirs.source}: has {len(theirs.names)} items, but {items.source} has {count}"
            )
        if list(theirs.names) != list(items.names) and sorted(theirs.names) == sorted(items.names):
            raise mpimr.InputError(f"{theirs.source}: has the items of {items.source}, but in another order")
        joined = triangle.folded(mr, data, first_rows, theirs, cuts, "weights").map_reduce(
            _to_own_reducer, _with_weights, partitioner=own_reducer, reducers=blocks, keep=True
        )
        blocks = joined.map(only_value, keep=True)
    elif missing:
        blocks = blocks.map(_without_missing, keep=True)
    else:
        return blocks, None
    degrees = blocks.fold(weighted.weights_times, np.ones((count, 1)))
    if count > 1 and not degrees.all():
        name = items.names[int(degrees.argmin())]
        raise mpimr.InputError(
            f"{items.source}: {name!r:.60} has no known distance with a weight, so it has no place"
        )
    return blocks, degrees if count > 1 else None


def _to_own_reducer(block: Block) -> dict[int, Array]:
    return {mpimr.task().index: block.cells}


def _with_weights(_: int, weights: list[Array], block: Block) -> Block:
    counts = (block.cells >= 0) & (weights[0] > 0)
    cells = np.where(counts, block.cells, block.cells.dtype.type(triangle.NONE))
    return Block(block.first, cells, np.where(counts, weights[0], 0).astype(cells.dtype))


def _without_missing(block: Block) -> Block:
    return block._replace(weights=(block.cells >= 0).astype(block.cells.dtype))


def _given_start(init: Any, count: int, dims: int) -> Array:
    start, name = given_start(init, lambda path: mpimr.io.table(path).read())
    if start.shape != (count, dims):
        raise mpimr.InputError(
            f"{name} must have {count} rows of {dims} finite numbers (--dims), not {start.shape}"
        )
    if count > 1 and not np.ptp(start, axis=0).any():
        raise mpimr.InputError(f"{name} has all items in one place, from which no step leads away")
    return start


def _clusters(clusters: ArrayLike | PathLike | None, count: int) -> Array | None:
    if clusters is None:
        return None
    labels = (
        _read_labels(clusters, count)
        if isinstance(clusters, str | os.PathLike)
        else np.asarray(clusters).ravel()
    )
    if len(labels) != count:
        raise mpimr.InputError(f"the clustering has {len(labels)} labels for {count} items")
    return labels


def _read_labels(path: PathLike, count: int) -> Array:
    """Those of a result, or the last field of each line, below a header if there is one."""
    content = mpimr.io.read_bytes(path)
    if content.startswith((b"\x89HDF", b"\x93NUMPY")):
        table = mpimr.io.table(path, dataset="labels" if content.startswith(b"\x89HDF") else None)
        return table.read()[:, -1]  # type: ignore[no-any-return]
    text = mpimr.io.read_text(path)
    labels = [re.split("[,;\t]", line)[-1].strip(' "') for line in text.splitlines() if line.strip()]
    labels = labels[1:] if len(labels) == count + 1 else labels
    return np.array(labels, int if all(label.isdecimal() and len(label) < 19 for label in labels) else str)
