"""``mpimr.apps.pagerank``: reading its arguments, and the power iteration.

A page's *outflow* is its number of edges out, or the sum of their weights; a *dangling* page has none. Its
*contribution* is its rank divided by its outflow, or the rank itself if it is dangling.
"""

import math
import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._errors import argument, check_tolerance, whole_number
from mpimr.apps import _plots
from mpimr.apps._inputs import is_paths
from mpimr.apps._pagerank import pictures
from mpimr.apps._pagerank.adjacency import Adjacency, Array, PageBlock, build_adjacency


@dataclass(frozen=True, eq=False)
class PageRankResult:
    """The ranks that ``pagerank`` found.

    Attributes
    ----------
    ids : ndarray of shape (pages,)
        The id of each page, sorted: unsigned 64-bit numbers, or names.
    ranks : ndarray of shape (pages,)
        The rank of each id. They add up to 1.
    iterations : int
        The number of steps.
    converged : bool
        Whether the run met ``tol`` within ``max_iter`` steps.
    links : int
        The number of distinct links. A link in both directions counts as two.
    dangling : int
        The number of pages without a link out.
    sources : list of str
        The files that the graph was read from.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     result = mpimr.apps.pagerank(mr, [[5, 7], [7, 5], [7, 9]])
    >>> result.ids.tolist(), result.links, result.dangling
    ([5, 7, 9], 3, 1)
    """

    ids: NDArray[Any]
    ranks: NDArray[np.float64]
    iterations: int
    converged: bool
    links: int
    dangling: int
    sources: list[str]

    def top(self, count: int) -> NDArray[np.intp]:
        """Find the pages with the highest ranks.

        Parameters
        ----------
        count : int
            The most pages to return.

        Returns
        -------
        ndarray of int
            Their positions in ``ids`` and ``ranks``: highest first, and equals in the order of their ids.

        Examples
        --------
        >>> import mpimr
        >>> with mpimr.start(workers=0, quiet=True) as mr:
        ...     result = mpimr.apps.pagerank(mr, [[5, 7], [7, 5], [9, 7]])
        >>> result.ids[result.top(2)].tolist()
        [7, 5]
        """
        count = min(count, len(self.ranks))
        best = np.flatnonzero(self.ranks >= np.partition(self.ranks, -count)[-count])
        return best[np.argsort(-self.ranks[best], kind="stable")][:count]


class _PageRankState(NamedTuple):
    """The state of the loop. Another numbering of the pages would be another form of it: see ``_STATES``."""

    contributions: "mpimr.Variable"  # in the order of Adjacency.order
    dangling: float  # the sum of the ranks of the dangling pages
    change: float  # the sum of the absolute changes of the ranks in the last step


_STATES = {"replicated ranks": _PageRankState}  # for Driver.job


def pagerank(
    mr: "mpimr.Driver",
    graph: Any,
    *,
    damping: float = 0.85,
    max_iter: int = 1000,
    tol: float = 1e-9,
    personalize: Mapping[Any, float] | Iterable[Any] | _plots.PathLike | None = None,
    partitions: int | None = None,
    plot: _plots.PathLike | None = None,
) -> PageRankResult:
    """Rank the pages of a graph by PageRank, as LDBC Graphalytics defines it.

    A link that repeats counts once, unless links have weights, which then add up.

    Parameters
    ----------
    mr : Driver
        The driver of the run.
    graph : path, reader, array or Dataset
        Paths, a reader from ``mpimr.io.graph``, an array with a row of source, target and perhaps weight
        for each link, or a data set whose partitions are tuples of such columns.
    damping : float, default 0.85
        The probability that the random surfer follows a link, instead of jumping.
    max_iter : int, default 1000
        The most steps.
    tol : float, default 1e-9
        The run ends when the absolute changes of the ranks add up to at most this.
    personalize : iterable, dict or path, optional
        The pages that the surfer jumps to: ids, a dict of weights by id, or a file of either. By default
        it jumps to all pages alike.
    partitions : int, optional
        The least number of blocks to cut the pages into.
    plot : path, optional
        A picture of the ranks to draw.

    Returns
    -------
    PageRankResult
        The ids and their ranks.

    Raises
    ------
    InputError
        If an argument or the graph is unusable.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     result = mpimr.apps.pagerank(mr, [[0, 1], [1, 0], [2, 0]])
    >>> result.ranks.round(3).tolist()
    [0.486, 0.464, 0.05]
    """
    max_iter = whole_number("max_iter", max_iter, 0)
    partitions = None if partitions is None else whole_number("partitions", partitions, 1)
    if not 0 <= damping <= 1:
        raise mpimr.InputError(f"{argument('damping')} must lie from 0 to 1, not at {damping}")
    check_tolerance(tol)
    _plots.check(plot)
    edges, ids = _cached_edges(mr, graph)
    sources = edges.sources
    weight_files = [os.fspath(personalize)] if isinstance(personalize, str | os.PathLike) else []
    _plots.check(plot, sources + weight_files)
    bias = None if personalize is None else _jump_probabilities(personalize, ids)

    with mr.job("pagerank", {"graph": edges}, states=_STATES):
        adjacency = build_adjacency(edges, len(ids), partitions, release=edges is not graph)
        bias = None if bias is None else bias[adjacency.order]
        ranks = np.empty(len(ids))
        ranks[adjacency.order] = _iterate(mr, adjacency, bias, float(damping), max_iter, tol, partitions)
    loop = mr.last_loop
    assert loop is not None
    if tol and max_iter and not loop.converged:
        mr.warn(f"the ranks still changed by {loop.history[-1]:.2g} in the last of {max_iter} iterations")
    dangling = int((adjacency.outflow == 0).sum())
    result = PageRankResult(ids, ranks, loop.iterations, loop.converged, adjacency.edges, dangling, sources)
    if plot is not None:
        pictures.draw(plot, ids, ranks, result.top(pictures.MAX_BARS), result.links)
    return result


def _iterate(
    mr: "mpimr.Driver",
    adjacency: Adjacency,
    bias: Array | None,
    damping: float,
    max_iter: int,
    tol: float,
    partitions: int | None,
) -> Array:
    """Return the ranks. They and ``bias``, the probabilities of jumps, are in the order of ``adjacency``."""
    pages, outflow = len(adjacency.order), adjacency.outflow
    divisors = np.where(outflow > 0, outflow, 1)
    first_pages = adjacency.blocks.map(attrgetter("first"))
    biases = [None] * len(first_pages) if bias is None else np.split(bias, first_pages[1:])
    blocks = adjacency.blocks.map(_with_bias, scatter=biases, keep=True)
    new_contributions = partial(_new_contributions, damping)

    def step(state: _PageRankState) -> _PageRankState:
        # From a dangling page, the surfer always jumps.
        teleport = (1 - damping + damping * state.dangling) / (pages if bias is None else 1)
        contributions, (change, dangling) = blocks.allgather(
            new_contributions, (state.contributions, teleport)
        )
        return _PageRankState(contributions, dangling, change)

    def change(state: _PageRankState) -> float:
        return state.change

    def first_state() -> _PageRankState:
        return _PageRankState(
            mr.variable(1 / pages / divisors), float((outflow == 0).sum()) / pages, math.inf
        )

    last = mr.iterate(
        step,
        first_state,
        max_iter=max_iter,
        until=lambda _, new: new.change <= tol,
        metric=change,
        name="pagerank",
        params={"damping": damping, "tol": tol, "personalize": bias, "partitions": partitions},
    )
    ranks: Array = last.contributions.collect() * divisors
    return ranks


def _with_bias(block: PageBlock, bias: Array | None) -> tuple[PageBlock, Array | None]:
    return block, bias


def _new_contributions(
    damping: float, partition: tuple[PageBlock, Array | None], broadcast: tuple[Array, float]
) -> tuple[Array, tuple[float, float]]:
    """Return those of a block's pages, and the block's part of ``change`` and of ``dangling``."""
    from mpimr.apps._pagerank.kernels import step  # loads numba, which the driver does not need

    (block, bias), (contributions, teleport) = partition, broadcast
    scratch = mpimr.task().scratch
    if "out" not in scratch:
        scratch["out"] = np.empty(len(block.outflow))
    kernel = step(block.weights is not None, bias is not None)
    totals = kernel(*block, contributions, damping, teleport, bias, scratch["out"])
    result = scratch["out"].view()
    result.flags.writeable = False  # so that it is not copied twice
    return result, totals


def _cached_edges(mr: "mpimr.Driver", graph: Any) -> tuple["mpimr.Dataset", Array]:
    """Return a data set of (sources, targets) and perhaps weights, and the ids that its numbers stand for."""
    if is_paths(graph):
        graph = mpimr.io.graph(graph)
    elif isinstance(graph, list | tuple) or hasattr(graph, "__array__"):
        rows = _checked_rows(graph)
        ids = np.unique(rows[:, :2]).astype(np.uint64)
        return mr.cache(rows, partial(_as_columns, ids), quiet=True), ids
    edges = graph if isinstance(graph, mpimr.Dataset) else mr.cache(graph)
    if edges.ids is not None:
        return edges, edges.ids
    return edges, np.arange(edges.fold(_highest_page, op=mpimr.MAX) + 1, dtype=np.uint64)


def _checked_rows(graph: Any) -> Array:
    """Return an array or a data frame of edges as an array."""
    names = [name for name in ("source", "target", "weight") if name in list(getattr(graph, "columns", ()))]
    rows = np.asarray(graph[names] if names[:2] == ["source", "target"] else graph)
    if rows.ndim == 2 and rows.dtype.kind in "iuf":
        ends = rows[:, :2]
        if rows.dtype.kind == "f" and (ends >= 2 ** (np.finfo(rows.dtype).nmant + 1)).any():
            raise mpimr.InputError(
                "ids this large are not exact as floats; give mpimr.io.graph a file of them"
            )
        if len(rows) and rows.shape[1] in (2, 3) and ((ends >= 0) & (ends % 1 == 0)).all():
            return rows
    raise mpimr.InputError("an array of links has rows of two whole numbers from 0, and perhaps a weight")


def _as_columns(ids: Array, rows: Array) -> tuple[Array, ...]:
    sources, targets = (ids.searchsorted(ends.astype(np.uint64)).astype(np.int32) for ends in rows.T[:2])
    return sources, targets, *rows.T[2:]


def _highest_page(edges: Any) -> int:
    if not isinstance(edges, tuple):
        raise mpimr.InputError("pagerank needs partitions of (sources, targets); mpimr.io.graph reads them")
    if (highest := int(max(np.max(ends, initial=0) for ends in edges[:2]))) >= 2**31 - 1:
        raise mpimr.InputError(f"a data set of links numbers its pages from 0, so {highest} is too high")
    return highest


def _jump_probabilities(personalize: Any, ids: Array) -> Array:
    """Return, for each id, the probability that a jump leads there."""
    has_names = ids.dtype.kind == "T"
    if isinstance(personalize, str | os.PathLike):
        personalize = mpimr.io.vertex_weights(personalize, names=has_names)
    if not hasattr(personalize, "items"):
        personalize = dict.fromkeys(personalize if isinstance(personalize, Iterable) else [personalize], 1)
    weights = np.zeros(len(ids))
    for page, weight in personalize.items():
        key: Any = str(page)
        if not has_names:
            key = np.uint64(key) if key.isdecimal() and int(key) < 2**64 else None
        position = len(ids) if key is None else bisect_left(ids, key)
        if position == len(ids) or ids[position] != key:
            raise mpimr.InputError(
                f"the ranks cannot be personalised to {page!r:.60}: the graph has no such page"
            )
        weights[position] += weight
    if not ((weights >= 0).all() and 0 < weights.sum() < math.inf):
        raise mpimr.InputError("the weights to personalise by must be finite, not negative, and not all zero")
    return weights / float(weights.sum())
