"""From links in any order to blocks of pages, each with the lists of the pages that link to them.

Pages are renumbered so that those with many links out, whose ranks are read most, share cache lines.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr

Array = NDArray[Any]

_PAGE_COST = 4  # in links, for a step
_LINKS_A_BLOCK = 1 << 20


class Block(NamedTuple):
    first: int  # page
    counts: Array  # of links to each page
    sources: Array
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
    # Among pages that are read about as often, those with as many links in go together: then the
    # processor can foresee where each list ends.
    order = (
        (np.minimum(incoming, 1023) - (np.frexp(outgoing)[1] << 10)).astype(np.int32).argsort(kind="stable")
    )
    numbers = np.empty(pages, np.uint32)
    numbers[order] = np.arange(pages)
    costs = (incoming[order] + _PAGE_COST).cumsum()
    count = partitions or 1 << min(int(costs[-1] // _LINKS_A_BLOCK).bit_length() + 1, 12)
    cuts = np.unique([0, *costs.searchsorted(np.arange(1, count) * costs[-1] / count).tolist(), pages])
    del ends, packed, outgoing, incoming, costs

    bounds = cuts[1:-1].astype(np.uint64) << 32
    pairs = links.map_reduce(
        _by_target,
        None,
        numbers,
        partitions=len(cuts) - 1,
        partitioner=partial(_block_of, bounds),
        keep=True,
        as_arrays=True,
    )
    if release:
        links.release()
    lists = pairs.map(_as_block, cuts, keep=True)
    pairs.release()
    starts, sums = lists.map_reduce(_outflow, mpimr.SUM, as_arrays=True)
    outflow = np.zeros(pages)
    outflow[starts] = sums
    if not np.isfinite(outflow).all():
        raise mpimr.InputError("rescale the weights: their sums overflow")
    blocks = lists.map(_with_outflow, scatter=np.split(outflow, cuts[1:-1]), keep=True)
    lists.release()
    return Adjacency(blocks, order.astype(np.int32), outflow, blocks.fold(_link_count))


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


def _by_target(links: tuple[Array, ...], numbers: Array) -> tuple[Array, Array]:
    """A link is one key, its target above its source, so sorting orders both."""
    keys = numbers.take(links[1]).astype(np.uint64)
    keys <<= 32
    keys |= numbers.take(links[0])
    return keys, links[2].astype(float, copy=False) if len(links) > 2 else np.empty((len(keys), 0))


def _block_of(bounds: Array, keys: Any, _: int) -> Any:
    return bounds.searchsorted(np.asarray(keys, np.uint64), "right")


def _as_block(pairs: tuple[Array, Array], cuts: Array) -> Block:
    keys, values = pairs[0].astype(np.uint64, copy=False), pairs[1]
    first, stop = cuts[mpimr.task().index :][:2].tolist()
    new = np.ones(len(keys), bool)
    new[1:] = keys[1:] != keys[:-1]
    weights = np.add.reduceat(values.astype(float), np.flatnonzero(new)) if values.ndim == 1 else None
    keys = keys if new.all() else keys[new]
    counts = np.diff(keys.searchsorted(np.arange(first, stop + 1, dtype=np.uint64) << 32)).astype(np.int32)
    sources = keys.astype(np.uint32)
    sources.flags.writeable = False  # so that it is kept without a copy
    return Block(first, counts, sources, weights)


def _outflow(block: Block) -> tuple[Array, Any]:
    return block.sources, 1.0 if block.weights is None else block.weights


def _with_outflow(block: Block, outflow: Array) -> Block:
    return block._replace(outflow=outflow)


def _link_count(block: Block) -> int:
    return len(block.sources)
