"""The reduce side: group one reducer's segments by key, and reduce each group."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import numpy as np

from mpimr.ops.fold.schema import Op
from mpimr.ops.shuffle import aggregation, arrays, segments
from mpimr.ops.shuffle.keys import ordered
from mpimr.ops.shuffle.results import Reduced, as_dict, joined
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import EVERY_REDUCER, Entries, Segment
from mpimr.ops.shuffle.store import Store
from mpimr.worker.partition import ATOMS

_MOST_PARTS = 4096


@dataclass(frozen=True)
class Reducer:
    reduce: Callable[..., Any] | Op | None
    static: tuple[Any, ...]  # the reducer's own data, if it has any
    budget: int
    as_arrays: bool

    def run(self, store: Store, index: int) -> Reduced:
        """Input that is too large for the budget is first cut by key into parts on disk."""
        labels = store.labels(index) + store.labels(EVERY_REDUCER)
        forms = [label.signature for label in labels if label.signature is not None]
        whole = len(forms) == len(labels) > 0 and arrays.joinable(forms)
        inflow = heapq.merge(
            store.take(index), store.take(EVERY_REDUCER, keep=True), key=lambda segment: segment[0].partition
        )
        reduce = self._of_arrays if whole else self._of_objects
        weight = sum(label.weight for label in labels)
        if weight <= self.budget:
            return reduce(inflow)
        router = Router(min(-(-2 * weight // self.budget), _MOST_PARTS), second=True)
        with closing(Store(0)) as parts:
            for segment in inflow:
                parts.add(_recut(router, segment))
            results = [reduce(parts.take(part)) for part in sorted(parts.weights())]
        if all(isinstance(result, tuple) for result in results):
            return joined(results)  # type: ignore[arg-type]
        merged = {key: value for result in results for key, value in as_dict(result).items()}
        return {key: merged[key] for key in ordered(merged)}

    def _of_arrays(self, inflow: Iterable[Segment]) -> Reduced:
        batch = arrays.join([segments.open_arrays(*segment) for segment in inflow])
        if isinstance(self.reduce, Op):
            return aggregation.totals_of(self.reduce, batch)
        batch = arrays.sort(*batch)
        return batch if self.reduce is None and self.as_arrays else self._apply(arrays.groups(*batch))

    def _of_objects(self, inflow: Iterable[Segment]) -> Reduced:
        keys, lists, partitions = list[Any](), list[list[Any]](), [np.empty(0, np.int64)]
        for entries in map(_as_entries, inflow):
            keys += entries.keys
            lists += entries.values if entries.grouped else [[value] for value in entries.values]
            partitions.append(entries.partitions)
        groups: dict[Any, list[Any]] = {}
        for at in np.concatenate(partitions).argsort(kind="stable").tolist():
            if (held := groups.setdefault(keys[at], lists[at])) is not lists[at]:
                held += lists[at]
        del keys, lists
        return self._apply((key, groups.pop(key)) for key in ordered(groups))

    def _apply(self, groups: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
        reduce, static, result = self.reduce, self.static, {}
        if reduce is None:
            return dict(groups)
        for key, values in groups:
            try:
                value = (
                    aggregation.total_of(reduce, values)
                    if isinstance(reduce, Op)
                    else reduce(key, values, *static)
                )
            except Exception as error:
                error.add_note(f"  while reducing the key {key!r:.200}")
                raise
            # A copy, also because a view would keep all of the reducer's input alive.
            result[key] = value if type(value) in ATOMS else arrays.copied(value)
        return result


def _as_entries(segment: Segment) -> Entries:
    label, blob = segment
    if label.signature is None:
        return segments.open_entries(blob)
    groups = dict(arrays.groups(*arrays.sort(*segments.open_arrays(label, blob))))
    lists = list(map(arrays.as_list, groups.values()))
    return Entries(list(groups), lists, np.full(len(groups), label.partition), grouped=True)


def _recut(router: Router, segment: Segment) -> Iterator[Segment]:
    label, blob = segment
    if label.signature is None:
        return segments.cut_entries(router, segments.open_entries(blob), label.weight)
    return segments.cut_arrays(router, label.partition, *segments.open_arrays(label, blob))
