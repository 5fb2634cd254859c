"""Numbering the vertices of a graph from 0, on the workers. The driver sees the ids, but no edge."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.io.graphs.base import Links
from mpimr.io.graphs.text import both_ways
from mpimr.io.reader import DistinctKeys, SecondPass

_MULTIPLIER = 0x9E3779B97F4A7C15


def renumbering_pass(distinct_keys: DistinctKeys, name: str, undirected: bool, weighted: bool) -> SecondPass:
    """Find a graph's distinct ids, and return the pass that replaces each id by its position among them."""
    positions: Any
    if True in distinct_keys(_has_names, False):
        names = sorted(distinct_keys(_names, False))
        ids = np.array(names, np.dtypes.StringDType())
        positions = {vertex: position for position, vertex in enumerate(names)}
    else:
        ids = distinct_keys(_numbers, True).astype(np.uint64)
        positions = _IdIndex(ids) if len(ids) < 2**31 else None
    if not 0 < len(ids) < 2**31:
        raise InputError(f"{name}: the graph has {len(ids)} vertices; there must be 1 to 2^31 - 1")
    ids.flags.writeable = False
    return SecondPass(partial(_renumber, undirected, weighted), positions, ids)


class _IdIndex:
    """Finds the positions of ids among sorted ones: in a plain table if they are close, or by hashing."""

    def __init__(self, ids: NDArray[np.uint64]) -> None:
        waiting = np.arange(len(ids), dtype=np.int32)
        if not len(ids) or ids[-1] < 4 * len(ids) + 1000:
            self._ids, self._table = None, np.zeros(int(ids.max(initial=0)) + 1, np.int32)
            self._table[ids] = waiting
            return
        self._ids, self._table = ids, np.full(4 << len(ids).bit_length() - 1, -1, np.int32)
        slots = self._home_slot(ids)
        while len(waiting):  # each id takes the first free slot from its home slot on
            free = self._table[slots] < 0
            self._table[slots[free]] = waiting[free]
            left = self._table[slots] != waiting
            waiting, slots = waiting[left], (slots[left] + 1) % len(self._table)

    def find(self, keys: NDArray[Any]) -> NDArray[np.int32]:
        if self._ids is None:
            return self._table.take(keys)
        slots = self._home_slot(keys)
        found = self._table.take(slots)
        wrong = np.flatnonzero(self._ids.take(found) != keys)
        while len(wrong):
            slots[wrong] += 1
            found[wrong] = self._table.take(slots[wrong], mode="wrap")
            if (found[wrong] < 0).any():
                raise InputError("the graph changed while the run was reading it")
            wrong = wrong[self._ids.take(found[wrong]) != keys[wrong]]
        return found

    def _home_slot(self, keys: NDArray[Any]) -> NDArray[np.int64]:
        mixed = keys.astype(np.uint64)
        for _ in range(2):
            mixed ^= mixed >> 32
            mixed *= _MULTIPLIER
        mixed >>= 65 - len(self._table).bit_length()
        return mixed.view(np.int64)


def _has_names(links: Links) -> dict[bool, int]:
    return {links.names is not None: 0}


def _names(links: Links) -> dict[str, int]:
    return dict.fromkeys([] if links.names is None else links.names.tolist(), 0)


def _numbers(links: Links) -> Iterator[tuple[NDArray[Any], int]]:
    for ids in links.sources, links.targets, links.lone:
        yield ids.astype(np.uint64), 0


def _renumber(undirected: bool, weighted: bool, links: Links, index: Any) -> tuple[NDArray[Any], ...]:
    links = both_ways(links) if undirected else links
    if links.names is None:
        arrays = [index.find(ids) for ids in (links.sources, links.targets)]
    else:
        positions = np.fromiter(map(index.__getitem__, links.names.tolist()), np.int32, len(links.names))
        arrays = [positions.take(ids) for ids in (links.sources, links.targets)]
    for array in arrays:
        array.flags.writeable = False  # so that it is kept without a copy
    return (*arrays, np.empty(0) if links.weights is None else links.weights) if weighted else tuple(arrays)
