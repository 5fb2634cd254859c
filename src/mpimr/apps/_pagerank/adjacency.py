"""From links in any order to blocks of pages, each with the links that lead to it.

A block is small enough for its sums to stay in the cache, and its links are sorted by source, so the
ranks are read in order. Pages are renumbered so that those with many links out share cache lines.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._runs import run_starts

Array = NDArray[Any]

_PAGE_COST = 4  # in links, for a step
_LINKS_A_BLOCK = 1 << 20
_MOST_PAGES = 1 << 16  # in a block
_MOST_BLOCKS = 1 << 15  # that are cut for balance; as many again may be for size


class Block(NamedTuple):
    first: int  # page
    # A link is 32 bits: the low 16 of its source, above its target's place in the block. The source's
    # high bits are h for the links from stretches[h] to stretches[h + 1].
    stretches: Array
    links: Array
    weights: Array | None
    outflow: Array = np.empty(0)  # each page's number of links out, or the sum of their weights


class Adjacency(NamedTuple):
    blocks: "mpimr.Dataset"
    order: Array  # the page at each new number
    outflow: Array  # by new number
    links: int


def adjacency(links: "mpimr.Dataset", pages: int, partitions: int | None, release: bool) -> Adjacency:
    """With ``release``, ``links`` is freed as soon as it can be."""
    ends, packed = links.map_reduce(_degrees, mpimr.SUM, pages, as_arrays=True)
    outgoing, incoming = np.zeros((2, pages), np.int64)
    outgoing[ends], incoming[ends] = np.divmod(packed, 2**32)
    order = (-np.frexp(outgoing)[1]).astype(np.int8).argsort(kind="stable").astype(np.int32)
    numbers = np.empty(pages, np.uint32)
    numbers[order] = np.arange(pages)
    cuts = _cuts((incoming[order] + _PAGE_COST).cumsum(), partitions)
    del ends, packed, outgoing, incoming

    pairs = links.map_reduce(
        _as_keys,
        None,
        (numbers, cuts),
        partitions=len(cuts) - 1,
        partitioner=_block_of,
        keep=True,
        as_arrays=True,
    )
    del numbers
    if release:
        links.release()
    lists = pairs.map(_as_block, cuts, keep=True)
    pairs.release()
    starts, sums = lists.map_reduce(_outflow, mpimr.SUM, as_arrays=True)
    outflow = np.zeros(pages)
    outflow[starts] = sums
    if not ((outflow < 1e290) & ((outflow > 1e-290) | (outflow == 0))).all():
        raise mpimr.InputError("rescale the weights: their sums overflow or vanish")
    blocks = lists.map(_with_outflow, scatter=np.split(outflow, cuts[1:-1]), keep=True)
    del starts, sums
    lists.release()
    return Adjacency(blocks, order, outflow, blocks.fold(_link_count))


def _cuts(costs: Array, partitions: int | None) -> Array:
    """Each block's first page, and the count. Blocks cost alike, unless that makes one too long."""
    least = max(int(costs[-1]) // _LINKS_A_BLOCK, len(costs) * 5 // 4 // _MOST_PAGES)
    count = min(partitions or 1 << max(least.bit_length(), 3), _MOST_BLOCKS)
    even = np.unique([0, *costs.searchsorted(np.arange(1, count) * (costs[-1] / count)).tolist(), len(costs)])
    return np.array([*(first for a, b in pairwise(even) for first in range(a, b, _MOST_PAGES)), len(costs)])


def _degrees(links: Any, pages: int) -> Iterator[tuple[Array, int]]:
    arrays = (
        isinstance(links, tuple) and len(links) in (2, 3) and all(isinstance(a, np.ndarray) for a in links)
    )
    if not (
        arrays
        and all(a.shape == (len(links[0]),) for a in links)
        and {links[0].dtype.kind, links[1].dtype.kind} <= set("iu")
    ):
        raise mpimr.InputError(
            "pagerank needs partitions of (sources, targets), whole numbers, and perhaps weights"
        )
    if len(links[0]) and not all(ends.min() >= 0 and ends.max() < pages for ends in links[:2]):
        raise mpimr.InputError(f"the links must be between the pages 0 to {pages - 1}")
    if len(links) > 2 and not (links[2] >= 0).all():
        raise mpimr.InputError("the weights of links must not be negative or NaN")
    yield links[0], 2**32
    yield links[1], 1


def _as_keys(links: tuple[Array, ...], given: tuple[Array, Array]) -> tuple[Array, Array]:
    """A link is one key of 16, 32 and 16 bits: its target's block, its source, and its target's place."""
    numbers, cuts = given
    targets = numbers.take(links[1])
    blocks = _blocks(cuts, targets)
    keys = blocks.astype(np.uint64) << 32
    keys |= numbers.take(links[0])
    keys <<= 16
    keys |= targets - cuts.astype(np.uint32).take(blocks)
    return keys, links[2].astype(float, copy=False) if len(links) > 2 else np.empty((len(keys), 0))


def _blocks(cuts: Array, pages: Array) -> Array:
    """A table by the high bits settles most pages, many times faster than a search."""
    shift = max(int(cuts[-1]).bit_length() - 14, 0)
    blocks = (cuts.searchsorted(np.arange(1 << 14) << shift, "right") - 1).take(pages >> shift)
    late = np.flatnonzero(pages >= cuts.take(blocks + 1))
    blocks[late] = cuts.searchsorted(pages[late], "right") - 1
    return blocks


def _block_of(keys: Any, _: int) -> Any:
    return keys >> 48


def _as_block(pairs: tuple[Array, Array], cuts: Array) -> Block:
    keys, values, index = pairs[0].astype(np.uint64, copy=False), pairs[1], mpimr.task().index
    new = np.ones(len(keys), bool)
    new[1:] = keys[1:] != keys[:-1]
    weights = np.add.reduceat(values.astype(float), np.flatnonzero(new)) if values.ndim == 1 else None
    keys = keys if new.all() else keys[new]
    stretches = keys.searchsorted((np.arange((cuts[-1] >> 16) + 2, dtype=np.uint64) << 32) + (index << 48))
    links = keys.astype(np.uint32)
    links.flags.writeable = False  # so that it is kept without a copy
    return Block(int(cuts[index]), stretches, links, weights)


def _outflow(block: Block) -> tuple[Array, Array]:
    high = np.arange(len(block.stretches) - 1, dtype=np.uint32).repeat(np.diff(block.stretches))
    sources = high << 16 | block.links >> 16
    firsts = run_starts(sources)
    if block.weights is None:
        return sources[firsts], np.diff(firsts, append=len(sources))
    return sources[firsts], np.add.reduceat(block.weights, firsts)


def _with_outflow(block: Block, outflow: Array) -> Block:
    return block._replace(outflow=outflow)


def _link_count(block: Block) -> int:
    return len(block.links)
