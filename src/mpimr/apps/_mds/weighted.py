"""Weights for the distances, and the step of SMACOF that they need.

That step solves a system with the Laplacian of the weights, by conjugate gradients from the present map.
Each of their iterations lowers SMACOF's quadratic, so it is safe to stop early. An item's *degree* is its sum
of weights. A *search* is the solution so far, its residual and the next direction, stacked. The *solver* is
a data set of one partition, the degrees, whose worker updates the search.
"""

import numpy as np

import mpimr
from mpimr.apps._blocks import block_partitioner, only_value
from mpimr.apps._mds import triangle
from mpimr.apps._mds.triangle import COLUMN_STEP, Array, Items, SquareMatrix, TriangleBlock

_MAX_ITERATIONS, _RELATIVE_RESIDUAL = 100, 1e-3


def add_weights(
    mr: "mpimr.Driver", blocks: "mpimr.Dataset", weights: SquareMatrix | None, items: Items, cuts: list[int]
) -> tuple["mpimr.Dataset", Array | None]:
    """Return the blocks with ``weights``, by default 1 for each known distance; and the degrees.

    A single item has no distances, so its degree is ``None``.
    """
    if weights is None:
        blocks = blocks.map(_with_unit_weights, keep=True)
    else:
        joined = triangle.from_matrix(mr, weights, cuts, "weights").map_reduce(
            _keyed_by_block, _with_weights, partitioner=block_partitioner, reducers=blocks, keep=True
        )
        blocks = joined.map(only_value, keep=True)
    if len(items.names) == 1:
        return blocks, None
    degrees = blocks.fold(_times_weights, np.ones((len(items.names), 1)))
    if not degrees.all():
        name = items.names[int(degrees.argmin())]
        raise mpimr.InputError(
            f"{items.source}: {name!r:.60} has no known distance with a weight, so it has no place"
        )
    return blocks, degrees


def solve(
    blocks: "mpimr.Dataset", solver: "mpimr.Dataset", axes: "mpimr.Variable", transformed: "mpimr.Variable"
) -> "mpimr.Variable":
    """Return the next map, from the present one and its Guttman transform."""
    product, _ = blocks.allreduce(_map_times_weights, axes)
    search, first_residual = solver.allgather(_first_search, (axes, transformed, product))
    residual = first_residual  # its squared norm, preconditioned by the degrees
    for _ in range(_MAX_ITERATIONS):
        if residual <= _RELATIVE_RESIDUAL**2 * first_residual:
            break
        product, _ = blocks.allreduce(_direction_times_weights, search)
        search, residual = solver.allgather(_next_search, (search, product))
    next_axes, _ = solver.allgather(_centered_solution, search)
    return next_axes


def _keyed_by_block(block: TriangleBlock) -> dict[int, Array]:
    return {mpimr.task().index: block.cells}


def _with_weights(_: int, values: list[Array], block: TriangleBlock) -> TriangleBlock:
    (weights,) = values
    is_used = (block.cells >= 0) & (weights > 0)
    cells = np.where(is_used, block.cells, block.cells.dtype.type(triangle.NO_VALUE))
    return TriangleBlock(block.first, cells, np.where(is_used, weights, 0).astype(cells.dtype))


def _with_unit_weights(block: TriangleBlock) -> TriangleBlock:
    return block._replace(weights=(block.cells >= 0).astype(block.cells.dtype))


def _times_weights(block: TriangleBlock, vectors: Array) -> Array:
    assert block.weights is not None
    return triangle.symmetric_product(block.first, block.weights, vectors, lambda weights, _: weights)


def _map_times_weights(block: TriangleBlock, axes: Array) -> Array:
    return _times_weights(block, axes[:, :-COLUMN_STEP].T.copy())


def _direction_times_weights(block: TriangleBlock, search: Array) -> Array:
    _, _, direction = search
    return _times_weights(block, direction)


def _first_search(degrees: Array, broadcast: tuple[Array, Array, Array]) -> tuple[Array, float]:
    axes, transformed, product = broadcast
    solution = axes[:, :-COLUMN_STEP].T
    residual = transformed[:, :-COLUMN_STEP].T * len(degrees) - (degrees * solution - product)
    return np.stack([solution, residual, residual / degrees]), float(np.vdot(residual, residual / degrees))


def _next_search(degrees: Array, broadcast: tuple[Array, Array]) -> tuple[Array, float]:
    search, product = broadcast
    solution, residual, direction = search
    image, old_norm = degrees * direction - product, np.vdot(residual, residual / degrees)
    if (curvature := np.vdot(direction, image)) <= 0:
        return search, 0.0
    length = old_norm / curvature
    solution, residual = solution + length * direction, residual - length * image
    norm = float(np.vdot(residual, residual / degrees))
    return np.stack([solution, residual, residual / degrees + norm / old_norm * direction]), norm


def _centered_solution(_: Array, search: Array) -> Array:
    solution = search[0]
    return np.pad((solution - solution.mean(axis=0)).T, [(0, 0), (0, COLUMN_STEP)]).copy()
