"""SMACOF: each step moves to the minimum of a quadratic that lies above the stress and touches it."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import mpimr
from mpimr.apps._mds import weighted
from mpimr.apps._mds.triangle import COLUMN_STEP, Array, Block, product

_NOTHING = 1e-280  # the kernel adds a trace to each squared distance, so as never to divide by zero
_START_ROUNDS, _SPARE_COLUMNS = 5, 7


class Fitted(NamedTuple):
    coordinates: Array
    stress: float
    spread: float  # the weighted sum of the map's squared distances
    steps: int


class State(NamedTuple):
    """The maps stay on the workers, in the form that ``_as_axes`` gives."""

    axes: "mpimr.Variable"
    transformed: "mpimr.Variable"  # B(X) X / n, which is the next map if all weights are 1
    stress: float
    spread: float
    steps: int


def smacof(
    mr: "mpimr.Driver",
    blocks: "mpimr.Dataset",
    shape: tuple[int, int],
    start: Callable[[], Array],
    degrees: Array | None,
    max_iter: int,
    tol: float,
    params: dict[str, Any],
) -> Fitted:
    """``degrees`` has each item's sum of weights; ``None`` if all weights are 1."""
    count, dims = shape
    solver = None if degrees is None else mr.cache([degrees], quiet=True)
    pulls = partial(_pulls, count)

    def evaluated(axes: "mpimr.Variable", steps: int) -> State:
        transformed, totals = blocks.allreduce(pulls, axes)
        stress, spread = (0.0 if total < _NOTHING else total for total in totals)
        return State(axes, transformed, stress, spread, steps)

    def step(old: State) -> State:
        moved = (
            old.transformed if solver is None else weighted.solved(blocks, solver, old.axes, old.transformed)
        )
        new = evaluated(moved, old.steps + 1)
        # Only rounding can raise the stress, and then the map has arrived.
        return new if new.stress <= old.stress else old._replace(steps=new.steps)

    def settled(old: State, new: State) -> bool:
        fall = old.stress - new.stress
        return fall <= 0 or (new.steps > 1 and fall < tol * new.spread)

    def stress(state: State) -> float:
        return state.stress

    def first() -> State:
        return evaluated(mr.variable(_as_axes(start())), 0)

    last = mr.iterate(step, first, max_iter=max_iter, until=settled, metric=stress, name="mds", params=params)
    return Fitted(last.axes.collect()[:dims, :count].T.copy(), *last[2:])


def classical_start(blocks: "mpimr.Dataset", count: int, dims: int, seed: int, missing: bool) -> Array:
    """Torgerson's scaling, roughly, by subspace iteration. A missing distance counts as a typical one."""
    rng = np.random.default_rng(seed)
    totals, known = blocks.fold(_squares)
    filler = totals / max(known, 1) if missing else None

    def centered(vectors: Array) -> Array:
        image = blocks.fold(_times_squares, (vectors - vectors.mean(axis=0), filler))
        return (image.mean(axis=0) - image) / 2  # type: ignore[no-any-return]

    image = rng.normal(size=(count, min(dims + _SPARE_COLUMNS, count)))
    for _ in range(_START_ROUNDS):
        basis = np.linalg.qr(image)[0]
        image = centered(basis)
    values, vectors = np.linalg.eigh(basis.T @ image)
    axes = (basis @ vectors * np.sqrt(values.clip(0)))[:, ::-1][:, :dims]
    start = np.zeros((count, dims))
    start[:, : axes.shape[1]] = axes * np.where(
        axes[np.abs(axes).argmax(axis=0), range(axes.shape[1])] < 0, -1, 1
    )
    # SMACOF never leaves a subspace, so an axis that is flat must be given some thickness.
    size = np.sqrt(totals / max(known, 1))
    flat = start.std(axis=0) < 1e-6 * size
    start[:, flat] += 1e-6 * size * rng.normal(size=(count, int(flat.sum())))
    return start


def _as_axes(coordinates: Array) -> Array:
    """A row for each dimension, in threes, with room after each for a vector."""
    count, dims = coordinates.shape
    axes = np.zeros((-(-dims // 3) * 3, count + COLUMN_STEP))
    axes[:dims, :count] = coordinates.T
    return axes


def _pulls(count: int, block: Block, axes: Array) -> tuple[Array, tuple[float, float]]:
    from mpimr.apps._mds.kernels import guttman  # which loads numba, and the driver has no use for that

    sums = np.empty_like(axes)
    kernel = guttman(block.cells.dtype, block.weights is not None)
    return sums, kernel(block.cells, block.weights, block.first, axes, 1 / count, sums)


def _squares(block: Block) -> tuple[float, int]:
    known = [row[row >= 0].astype(float) for row in block.cells[:: max(len(block.cells) // 8, 1)]]
    return sum(float(row @ row) for row in known), sum(map(len, known))


def _times_squares(block: Block, given: tuple[Array, float | None]) -> Array:
    vectors, filler = given

    def squares(cells: Array, first_row: int) -> Any:
        result = np.square(cells.clip(0))
        return result if filler is None else np.triu(np.where(cells < 0, filler, result), first_row + 1)

    return product(block.first, block.cells, vectors, squares)
