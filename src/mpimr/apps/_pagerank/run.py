"""``mpimr.apps.pagerank``."""

import math
import os
from bisect import bisect_left
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._errors import check_tolerance, whole_number
from mpimr.apps import _plots
from mpimr.apps._inputs import is_paths
from mpimr.apps._pagerank import pictures
from mpimr.apps._pagerank.adjacency import Adjacency, Array, Block, adjacency


@dataclass(frozen=True, eq=False)
class PageRankResult:
    """What ``pagerank`` found."""

    ids: NDArray[Any]
    """Sorted: unsigned 64-bit numbers, or names."""
    ranks: NDArray[np.float64]
    """One for each id. They add up to 1."""
    iterations: int
    converged: bool
    links: int
    """The number of distinct links, each way counting as one."""
    dangling: int
    """The number of pages without a link out."""
    sources: list[str]
    """The files that the graph was read from."""

    def top(self, count: int) -> NDArray[np.intp]:
        """The positions of the highest ranks, highest first, and among equals in the order of the ids."""
        count = min(count, len(self.ranks))
        best = np.flatnonzero(self.ranks >= np.partition(self.ranks, -count)[-count])
        return best[np.argsort(-self.ranks[best], kind="stable")][:count]


class _State(NamedTuple):
    shares: "mpimr.Variable"
    dangling: float
    change: float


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
    """Rank the pages of ``graph``, as LDBC Graphalytics defines it.

    ``graph`` is paths, a reader from ``mpimr.io.graph``, an array with a row of source, target and perhaps
    weight for each link, or a ``Dataset`` of such columns. A link that repeats counts once, unless links
    have weights, which add up. The run ends when the ranks' changes add up to at most ``tol``.

    The surfer jumps to any page, or with ``personalize`` to those: ids, a dict of weights by id, or a file
    of either. ``partitions`` is the least number of blocks of pages. ``plot`` names a picture to draw. Raises
    ``InputError``.
    """
    max_iter = whole_number("max_iter", max_iter, 0)
    partitions = None if partitions is None else whole_number("partitions", partitions, 1)
    if not 0 <= damping <= 1:
        raise mpimr.InputError(f"damping must lie from 0 to 1, not at {damping}")
    check_tolerance(tol)
    _plots.check(plot)
    links, ids = _links(mr, graph)
    _plots.check(plot, [*links.sources, *[personalize] * isinstance(personalize, str | os.PathLike)])  # type: ignore[list-item]
    bias = None if personalize is None else _bias(personalize, ids)
    with mr.job("pagerank", {"graph": links}, states={"replicated ranks": _State}):
        web = adjacency(links, len(ids), partitions, release=links is not graph)
        ranks = np.empty(len(ids))
        ranks[web.order] = _iterate(
            mr, web, None if bias is None else bias[web.order], float(damping), max_iter, tol, partitions
        )
    loop = mr.last_loop
    assert loop is not None
    if tol and max_iter and not loop.converged:
        mr.note(
            f"warning: the ranks still changed by {loop.history[-1]:.2g} in the last of {max_iter} iterations"
        )
    dangling = int((web.outflow == 0).sum())
    result = PageRankResult(ids, ranks, loop.iterations, loop.converged, web.links, dangling, links.sources)
    if plot is not None:
        pictures.draw(plot, ids, ranks, result.top(pictures.MOST_BARS), web.links)
    return result


def _iterate(
    mr: "mpimr.Driver",
    web: Adjacency,
    bias: Array | None,
    damping: float,
    max_iter: int,
    tol: float,
    partitions: int | None,
) -> Array:
    pages, divisors = len(web.order), np.where(web.outflow > 0, web.outflow, 1)
    cuts = web.blocks.map(_first)[1:]
    blocks = web.blocks.map(
        _with_bias,
        scatter=[None] * web.blocks.partitions if bias is None else np.split(bias, cuts),
        keep=True,
    )
    pull = partial(_pull, damping)

    def step(state: _State) -> _State:
        """The rank of all dangling pages is one number, which jumps as the surfer does."""
        jump = (1 - damping + damping * state.dangling) / (pages if bias is None else 1)
        shares, (change, dangling) = blocks.allgather(pull, (state.shares, jump))
        return _State(shares, dangling, change)

    def change(state: _State) -> float:
        return state.change

    def first() -> _State:
        return _State(mr.variable(1 / pages / divisors), float((web.outflow == 0).sum()) / pages, math.inf)

    last = mr.iterate(
        step,
        first,
        max_iter=max_iter,
        until=lambda _, new: new.change <= tol,
        metric=change,
        name="pagerank",
        params={"damping": damping, "tol": tol, "personalize": bias, "partitions": partitions},
    )
    ranks: Array = last.shares.collect() * divisors
    return ranks


def _first(block: Block) -> int:
    return block.first


def _with_bias(block: Block, bias: Array | None) -> tuple[Block, Array | None]:
    return block, bias


def _pull(
    damping: float, own: tuple[Block, Array | None], given: tuple[Array, float]
) -> tuple[Array, tuple[float, float]]:
    from mpimr.apps._pagerank.kernels import step  # which loads numba, and the driver has no use for that

    (block, bias), (shares, jump) = own, given
    scratch = mpimr.task().scratch
    out = scratch["shares"] if scratch else scratch.setdefault("shares", np.empty(len(block.outflow)))
    totals = step(block.weights is not None, bias is not None)(*block, shares, damping, jump, bias, out)
    sent = out.view()
    sent.flags.writeable = False  # so that it is not copied twice
    return sent, totals


def _links(mr: "mpimr.Driver", graph: Any) -> tuple["mpimr.Dataset", Array]:
    listed = isinstance(graph, list | tuple)
    if is_paths(graph):
        graph = mpimr.io.graph(graph)
    elif listed or hasattr(graph, "__array__"):
        if {"source", "target"} <= set(names := list(getattr(graph, "columns", ()))):  # of a data frame
            graph = graph[["source", "target", *["weight"] * ("weight" in names)]]
        rows = np.asarray(graph)
        if (
            rows.ndim == 2
            and rows.dtype.kind == "f"
            and (rows[:, :2] >= 2 ** (np.finfo(rows.dtype).nmant + 1)).any()
        ):
            raise mpimr.InputError(
                "ids this large are not exact as floats; give mpimr.io.graph a file of them"
            )
        whole = (
            rows.ndim == 2
            and rows.dtype.kind in "iuf"
            and ((rows[:, :2] >= 0) & (rows[:, :2] % 1 == 0)).all()
        )
        if not whole or rows.shape[1] not in (2, 3) or not len(rows):
            raise mpimr.InputError(
                "an array of links has rows of two whole numbers from 0, and perhaps a weight"
            )
        ids = np.unique(rows[:, :2]).astype(np.uint64)
        return mr.cache(rows, partial(_columns, ids), quiet=True), ids
    links = graph if isinstance(graph, mpimr.Dataset) else mr.cache(graph)
    if links.ids is not None:
        return links, links.ids
    return links, np.arange(links.fold(_highest, op=mpimr.MAX) + 1, dtype=np.uint64)


def _columns(ids: Array, rows: Array) -> tuple[Array, ...]:
    return *(ids.searchsorted(ends.astype(np.uint64)).astype(np.int32) for ends in rows.T[:2]), *rows.T[2:]


def _highest(links: Any) -> int:
    if not isinstance(links, tuple):
        raise mpimr.InputError("pagerank needs partitions of (sources, targets); mpimr.io.graph reads them")
    if (highest := int(max(np.max(ends, initial=0) for ends in links[:2]))) >= 2**31 - 1:
        raise mpimr.InputError(f"a data set of links numbers its pages from 0, so {highest} is too high")
    return highest


def _bias(given: Any, ids: Array) -> Array:
    named = ids.dtype.kind == "T"
    if isinstance(given, str | os.PathLike):
        given = mpimr.io.vertex_weights(given, names=named)
    if not hasattr(given, "items"):
        given = dict.fromkeys(given if isinstance(given, Iterable) else [given], 1)
    bias = np.zeros(len(ids))
    for page, weight in given.items():
        text = str(page)
        key = text if named else np.uint64(text) if text.isdecimal() and int(text) < 2**64 else None
        at = len(ids) if key is None else bisect_left(ids, key)
        if at == len(ids) or ids[at] != key:
            raise mpimr.InputError(
                f"the ranks cannot be personalised to {page!r:.60}: the graph has no such page"
            )
        bias[at] += weight
    if not ((bias >= 0).all() and 0 < bias.sum() < math.inf):
        raise mpimr.InputError("the weights to personalise by must be finite, not negative, and not all zero")
    return bias / bias.sum()  # type: ignore[no-any-return]
