"""``mpimr.apps.anneal``: Rose's mass-constrained deterministic annealing."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._errors import whole_number
from mpimr.apps import _plots
from mpimr.apps._inputs import cached_points
from mpimr.apps._kmeans import lloyd, pictures
from mpimr.apps._kmeans.space import Array, Space, as_points, check_k, survey

_MOST_SWEEPS = 60  # at one temperature
_SETTLED = 1e-5  # squared moves, as a share of the temperature
_COLDEST = 1e-14  # as a share of the first temperature


@dataclass(frozen=True, eq=False)
class AnnealResult:
    """What ``anneal`` found."""

    centers: NDArray[Any]
    labels: "mpimr.ArrayHandle"
    """Each point's nearest center, in input order. They stay on the workers until they are used."""
    inertia: float
    iterations: int
    """The number of steps of cooling and of merging."""
    converged: bool
    """Whether the closing k-means reached a fixed point."""
    sizes: NDArray[np.int64]
    rows: "mpimr.ArrayHandle | None"
    """Each label's input row, if rows with missing values were dropped."""
    temperatures: NDArray[np.float64]
    """That of each step, in squared units of the points."""
    clusters: NDArray[np.int64]
    """The number of clusters after each step."""


class _State(NamedTuple):
    """In coordinates that are centered, and scaled to within 1."""

    temperature: float
    centers: Array
    masses: Array  # which add up to 1
    axes: Array  # each cluster's longest, found by one step of power iteration in each sweep
    variances: Array  # along those


class _Cooling(NamedTuple):
    clusters: _State
    is_cooling: bool  # or else merging
    schedule: tuple[tuple[float, int], ...]  # the temperature and the number of clusters after each step


def anneal(
    mr: "mpimr.Driver", points: Any, k: int, *, cooling: float = 0.9, plot: _plots.PathLike | None = None
) -> AnnealResult:
    """Cluster the rows of ``points`` into ``k`` clusters, by annealing that ends in k-means.

    ``points`` is as for ``kmeans``. There is no random start: one cluster splits into more as the
    temperature falls, by the factor ``cooling`` in each step. Half as many again as ``k`` may form, and
    the closest are then merged. ``plot`` names a picture to draw. Raises
    ``InputError``.
    """
    k = whole_number("k", k, 1)
    if not 0 < cooling < 1:
        raise mpimr.InputError(f"cooling must lie between 0 and 1, not at {cooling}")
    _plots.check(plot)
    given = cached_points(mr, points)
    _plots.check(plot, given.sources)
    space = survey(given)
    check_k(k, space.rows, given)
    states = {"soft clusters": _State, "annealing": _Cooling, **lloyd.STATES}
    with mr.job("anneal", {"points": given}, states=states) as results:
        data = given.map(as_points, space.dtype, keep=True) if given.resident else given

        state, schedule = _cool(mr, data, space, k, cooling)
        start = state.centers[np.arange(k) % len(state.centers)] / space.scale + space.mean
        best = lloyd.lloyd(mr, data, space, start.copy, max_iter=1000, tol=0, params={})
        results.update(lloyd.label_rows(given, data, space, best.centers))
    if not best.sizes.all():
        mr.note(f"warning: some of the {k} clusters ended empty; there may be fewer than {k} distinct points")
    temperatures, counts = np.array(schedule).reshape(-1, 2).T
    temperatures /= space.scale**2
    if plot is not None:
        pictures.draw(plot, data, space, best, given.columns, partial(_draw_schedule, temperatures, counts))
    labels, rows = results["labels"].as_array(), results["rows"].as_array() if "rows" in results else None
    outcome = (
        best.inertia,
        len(schedule),
        best.loop.converged,
        best.sizes,
        rows,
    )
    return AnnealResult(best.centers.astype(space.dtype), labels, *outcome, temperatures, counts.astype(int))


def _cool(
    mr: "mpimr.Driver", data: "mpimr.Dataset", space: Space, k: int, cooling: float
) -> tuple[_State, list[tuple[float, int]]]:
    sums, width = partial(_sums, space.dtype, space.mean, space.scale), len(space.mean)
    # The first k to split off are often not the best k, so more may, and the closest are then merged.
    most = min(k + k // 2 + 2, space.rows)
    # Any direction does for a start, unless it is special to the data, as an axis or a diagonal may be.
    generic = np.cos(np.arange(1, width + 1) ** 2)
    generic /= np.linalg.norm(generic)

    def sweep(state: _State) -> _State:
        table = data.fold(sums, (state.centers, state.axes, np.log(state.masses), state.temperature))
        alive = table[:, 0] > 1e-6  # of a point
        masses, offsets, turned = table[alive, :1], table[alive, 1 : 1 + width], table[alive, 1 + width :]
        moves = offsets / masses
        images = turned / masses - moves * (moves * state.axes[alive]).sum(axis=1, keepdims=True)
        variances = np.linalg.norm(images, axis=1)
        axes = images + (0.001 * variances[:, None] + 1e-100) * generic
        axes /= np.linalg.norm(axes, axis=1, keepdims=True)
        return state._replace(
            centers=state.centers[alive] + moves,
            masses=masses[:, 0] / space.rows,
            axes=axes,
            variances=variances,
        )

    def settled(old: _State, new: _State) -> bool:
        return (
            old.centers.shape == new.centers.shape
            and np.square(new.centers - old.centers).sum(axis=1).max() <= _SETTLED * new.temperature
            and np.abs(new.variances - old.variances).max() <= 0.01 * new.temperature
        )

    def step(before: _Cooling) -> _Cooling:
        state, cooling_down, schedule = before
        if not schedule:  # finds the first critical temperature
            state = mr.iterate(sweep, state, max_iter=_MOST_SWEEPS, until=settled)
        if cooling_down:  # nothing happens above the next critical temperature, so it may hurry there
            temperature = max(
                min(state.temperature, 2 * state.variances.max()) * cooling, state.temperature * cooling / 2
            )
            state = _split(_with_room(state._replace(temperature=temperature), most), most)
        else:
            state = _merged(state, *_closest(state)[1:])
        state = mr.iterate(sweep, state, max_iter=_MOST_SWEEPS, until=settled)
        hard = len(state.centers) >= most and state.temperature < float(state.masses @ state.variances)
        cooling_down = cooling_down and not hard and state.temperature > _COLDEST * hottest
        return _Cooling(state, cooling_down, (*schedule, (state.temperature, len(state.centers))))

    def done(_: _Cooling, new: _Cooling) -> bool:
        return not new.is_cooling and len(new.clusters.centers) <= k

    def clusters(now: _Cooling) -> int:
        return len(now.clusters.centers)

    hottest = 2 * space.scatter * space.scale**2 / space.rows  # at or above the first critical temperature
    state = _State(hottest or 1, np.zeros((1, width)), np.ones(1), generic[None], np.zeros(1))
    cooled = _Cooling(state, True, ())
    if hottest and k > 1:
        steps = math.ceil(math.log(_COLDEST) / math.log(cooling)) + most
        params = {"k": k, "cooling": cooling}
        cooled = mr.iterate(
            step, cooled, max_iter=steps, until=done, metric=clusters, name="anneal", params=params
        )
    return cooled.clusters, list(cooled.schedule)


def _split(state: _State, most: int) -> _State:
    """A cluster parts along its longest axis when the temperature falls below twice its variance there."""
    ripe = np.flatnonzero(2 * state.variances > state.temperature)
    ripe = ripe[np.argsort(-(state.masses * state.variances)[ripe], kind="stable")]
    ripe = ripe[: most - len(state.centers)]
    if not len(ripe):
        return state
    nudges = 0.5 * np.sqrt(state.variances[ripe, None]) * state.axes[ripe]
    own = np.concatenate([np.arange(len(state.centers)), ripe])
    centers, masses, twins = state.centers[own], state.masses[own], slice(len(state.centers), None)
    centers[ripe] -= nudges
    centers[twins] += nudges
    masses[ripe] = masses[twins] = masses[ripe] / 2
    return _State(state.temperature, centers, masses, state.axes[own], state.variances[own])


def _with_room(state: _State, most: int) -> _State:
    """Once no more clusters may form, two that are close make way for a split that gains more."""
    gains = np.sort((state.masses * state.variances / 2)[2 * state.variances > state.temperature])[::-1]
    for gain in gains[most - len(state.centers) :][: len(state.centers) // 4]:
        cost, *pair = _closest(state)
        if cost >= gain:
            break
        state = _merged(state, *pair)
    return state


def _closest(state: _State) -> tuple[float, int, int]:
    """The least that a union of two clusters adds to the inertia, by Ward's rule, and which two."""
    centers, masses = state.centers, state.masses
    squares = np.square(centers).sum(axis=1)
    costs = (squares[:, None] + squares - 2 * centers @ centers.T) / (1 / masses[:, None] + 1 / masses)
    np.fill_diagonal(costs, np.inf)
    return costs.min(), *divmod(int(costs.argmin()), len(centers))


def _merged(state: _State, kept: int, lost: int) -> _State:
    centers, masses, both = state.centers.copy(), state.masses.copy(), [kept, lost]
    centers[kept], masses[kept] = np.average(centers[both], 0, masses[both]), masses[both].sum()
    return _State(state.temperature, *(np.delete(part, lost, 0) for part in (centers, masses, *state[3:])))


def _sums(dtype: np.dtype[Any], mean: Array, scale: float, partition: Any, given: tuple[Any, ...]) -> Array:
    from mpimr.apps._anneal.kernels import soft_sums  # which loads numba, and the driver has no use for that

    return soft_sums(dtype)(as_points(partition, dtype), mean, scale, *given)  # type: ignore[no-any-return]


def _draw_schedule(temperatures: Array, counts: Array, axes: Any) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.step(temperatures, counts, where="post")
    axes.set(title="Clusters as it cools", xlabel="temperature", xscale="log" if len(counts) else "linear")
    axes.invert_xaxis()
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
