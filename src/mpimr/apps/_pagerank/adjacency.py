"""Turning edges in any order into blocks of pages, each with the edges that lead to it.

A block is small enough for its sums to stay in the cache, and its edges are sorted by source, so the ranks
are read in order. Pages are renumbered so that those with many edges out share cache lines.

While it is shuffled, an edge is one 64-bit *key*: 16 bits for its target's block, 32 for its source, and 16
for its target's position in the block. ``cuts`` has the first page of each block, and then the page count.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._runs import run_starts

Array = NDArray[Any]

_PAGE_COST = 4  # the work of a step for one page, in edges
_EDGES_PER_BLOCK = 1 << 20
_MAX_BLOCK_PAGES = 1 << 16
_MAX_BALANCED_BLOCKS = 1 << 15  # as many again may be cut to keep blocks within _MAX_BLOCK_PAGES
_OUT_EDGE = 2**32  # one sum counts a page's edges out in its high 32 bits, and those in in its low 32
_LOOKUP_BITS = 14


class PageBlock(NamedTuple):
    """Consecutive pages, and the edges that lead to them. The fields are the kernel's first arguments."""

    first: int  # the number of its first page
    segments: Array  # the high bits of the source are h for the edges from segments[h] to segments[h + 1]
    edges: Array  # the low 32 bits of each key
    weights: Array | None
    outflow: Array = np.empty(0)  # each page's number of edges out, or the sum of their weights


class Adjacency(NamedTuple):
    """A graph as a data set of ``PageBlock``, with its pages renumbered."""

    blocks: "mpimr.Dataset"
    order: Array  # the old number of each page
    outflow: Array  # of each page
    edges: int  # the number of distinct ones


def build_adjacency(edges: "mpimr.Dataset", pages: int, partitions: int | None, release: bool) -> Adjacency:
    """With ``release``, ``edges`` is freed as soon as it can be. Large arrays here are deleted early too."""
    linked_pages, degrees = edges.map_reduce(_degrees, mpimr.SUM, pages, as_arrays=True)
    outgoing, incoming = np.zeros((2, pages), np.int64)
    outgoing[linked_pages], incoming[linked_pages] = np.divmod(degrees, _OUT_EDGE)
    # By falling bit length of the degree, which a radix sort does quickly.
    order = (-np.frexp(outgoing)[1]).astype(np.int8).argsort(kind="stable").astype(np.int32)
    new_numbers = np.empty(pages, np.uint32)
    new_numbers[order] = np.arange(pages)
    cuts = _cut_into_blocks((incoming[order] + _PAGE_COST).cumsum(), partitions)
    del linked_pages, degrees, outgoing, incoming

    keys = edges.map_reduce(
        _as_keys,
        None,
        (new_numbers, cuts),
        partitions=len(cuts) - 1,
        partitioner=_block_of_key,
        keep=True,
        as_arrays=True,
    )
    del new_numbers
    if release:
        edges.release()
    without_outflow = keys.map(_as_block, cuts, keep=True)
    keys.release()
    sources, sums = without_outflow.map_reduce(_outflow, mpimr.SUM, as_arrays=True)
    outflow = np.zeros(pages)
    outflow[sources] = sums
    if not ((outflow < 1e290) & ((outflow > 1e-290) | (outflow == 0))).all():
        raise mpimr.InputError("rescale the weights: their sums overflow or vanish")
    blocks = without_outflow.map(_with_outflow, scatter=np.split(outflow, cuts[1:-1]), keep=True)
    del sources, sums
    without_outflow.release()
    return Adjacency(blocks, order, outflow, blocks.fold(_edge_count))


def _cut_into_blocks(cumulative_costs: Array, partitions: int | None) -> Array:
    """Return cuts between blocks of about equal cost, and more where a block would have too many pages."""
    pages, total = len(cumulative_costs), cumulative_costs[-1]
    min_blocks = max(int(total) // _EDGES_PER_BLOCK, pages * 5 // 4 // _MAX_BLOCK_PAGES)
    count = min(partitions or 1 << max(min_blocks.bit_length(), 3), _MAX_BALANCED_BLOCKS)
    even = np.unique(
        [0, *cumulative_costs.searchsorted(np.arange(1, count) * (total / count)).tolist(), pages]
    )
    return np.array([*(first for a, b in pairwise(even) for first in range(a, b, _MAX_BLOCK_PAGES)), pages])


def _degrees(edges: Any, pages: int) -> Iterator[tuple[Array, int]]:
    """Check a partition, and count its edges for their sources and their targets."""
    if not (
        isinstance(edges, tuple)
        and len(edges) in (2, 3)
        and all(isinstance(column, np.ndarray) for column in edges)
        and all(column.shape == (len(edges[0]),) for column in edges)
        and all(ends.dtype.kind in "iu" for ends in edges[:2])
    ):
        raise mpimr.InputError(
            "pagerank needs partitions of (sources, targets), whole numbers, and perhaps weights"
        )
    sources, targets, *weights = edges
    if len(sources) and not all(ends.min() >= 0 and ends.max() < pages for ends in (sources, targets)):
        raise mpimr.InputError(f"the links must be between the pages 0 to {pages - 1}")
    if weights and not (weights[0] >= 0).all():
        raise mpimr.InputError("the weights of links must not be negative or NaN")
    yield sources, _OUT_EDGE
    yield targets, 1


def _as_keys(edges: tuple[Array, ...], broadcast: tuple[Array, Array]) -> tuple[Array, Array]:
    """Return each edge's key, and its weight or an empty row."""
    (sources, targets, *weights), (new_numbers, cuts) = edges, broadcast
    targets = new_numbers.take(targets)
    blocks = _blocks_of_pages(cuts, targets)
    keys = blocks.astype(np.uint64) << 32
    keys |= new_numbers.take(sources)
    keys <<= 16
    keys |= targets - cuts.astype(np.uint32).take(blocks)
    return keys, weights[0].astype(float, copy=False) if weights else np.empty((len(keys), 0))


def _blocks_of_pages(cuts: Array, pages: Array) -> Array:
    """A table by the high bits of a page finds most blocks, many times faster than a search."""
    shift = max(int(cuts[-1]).bit_length() - _LOOKUP_BITS, 0)
    table = cuts.searchsorted(np.arange(1 << _LOOKUP_BITS) << shift, "right") - 1
    blocks = table.take(pages >> shift)
    missed = np.flatnonzero(pages >= cuts.take(blocks + 1))
    blocks[missed] = cuts.searchsorted(pages[missed], "right") - 1
    return blocks


def _block_of_key(keys: Any, _: int) -> Any:
    return keys >> 48


def _as_block(pairs: tuple[Array, Array], cuts: Array) -> PageBlock:
    """Make a block of sorted keys and their values. Edges that repeat become one."""
    keys, values, index = pairs[0].astype(np.uint64, copy=False), pairs[1], mpimr.task().index
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    weights = np.add.reduceat(values.astype(float), np.flatnonzero(is_first)) if values.ndim == 1 else None
    keys = keys if is_first.all() else keys[is_first]
    high_bits = np.arange((cuts[-1] >> 16) + 2, dtype=np.uint64)
    segments = keys.searchsorted((high_bits << 32) + (index << 48))
    edges = keys.astype(np.uint32)
    edges.flags.writeable = False  # so that it is kept without a copy
    return PageBlock(int(cuts[index]), segments, edges, weights)


def _outflow(block: PageBlock) -> tuple[Array, Array]:
    """Return the sources of a block's edges, and the outflow of each into this block."""
    high_bits = np.arange(len(block.segments) - 1, dtype=np.uint32).repeat(np.diff(block.segments))
    sources = high_bits << 16 | block.edges >> 16
    firsts = run_starts(sources)
    if block.weights is None:
        return sources[firsts], np.diff(firsts, append=len(sources))
    return sources[firsts], np.add.reduceat(block.weights, firsts)


def _with_outflow(block: PageBlock, outflow: Array) -> PageBlock:
    return block._replace(outflow=outflow)


def _edge_count(block: PageBlock) -> int:
    return len(block.edges)
