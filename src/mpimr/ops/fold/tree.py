"""A fold whose order of operations depends on the partitions alone.

Results are merged in pairs, by a binary tree over the indices of the partitions. A worker merges as
far as its own partitions allow, and the driver does the rest.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr.comm.transport import Message
from mpimr.ops.fold.schema import SUM, Accumulator, Op
from mpimr.serialize.payload import deserialize_writable

_FLOAT = np.dtype(np.float64)

# A node is (level, position). It covers the partitions from position << level, 1 << level of them.
Node = tuple[int, int]
# Its first partition that gave a result, and the total; or None if none did.
Total = tuple[int, Any] | None


class Tree:
    """``merge`` is given two totals, and returns the value of their union."""

    def __init__(self, merge: Callable[[Any, Any], Any]) -> None:
        self._merge = merge
        self.nodes: dict[Node, Total] = {}
        self.latest = 0  # the first partition of the node that came last in a reply

    def grown(self, replies: list[Message]) -> "Tree":
        """Add the nodes of other trees."""
        for heads, values in replies:
            for (node, first), value in zip(heads, values, strict=True):
                self.latest = first or 0
                self.add(node, None if first is None else (first, deserialize_writable(value)))
        return self

    def add(self, node: Node, total: Total) -> None:
        level, position = node
        while (level, position ^ 1) in self.nodes:
            sibling = self.nodes.pop((level, position ^ 1))
            total = self._joined(sibling, total) if position & 1 else self._joined(total, sibling)
            level, position = level + 1, position >> 1
        self.nodes[level, position] = total

    def add_result(self, op: Op, partition: int, result: Any) -> None:
        """The commonest result, float64 to sum, is a total as it is. Others become a ``Accumulator``."""
        if not (op is SUM and type(result) is np.ndarray and result.dtype == _FLOAT and result.ndim):
            self.add((0, partition), (partition, _tallied(op, partition, result)))
            return
        nodes, level, position, first = self.nodes, 0, partition, partition
        while position & 1 and (left := nodes.get((level, position - 1))):  # what add would do, but sooner
            if type(total := left[1]) is not np.ndarray or total.shape != result.shape:
                break
            del nodes[level, position - 1]
            total += result
            level, position, first, result = level + 1, position >> 1, left[0], total
        self.add((level, position), (first, result if level else result.copy()))

    def result(self) -> Any:
        """Once all partitions are in."""
        total = None
        for node in sorted(self.nodes):  # the smallest comes last in the input
            total = self._joined(self.nodes[node], total)
        assert total is not None
        return total[1]

    def _joined(self, left: Total, right: Total) -> Total:
        return left or right if left is None or right is None else (left[0], self._merge(left, right))


def merge_dense(op: Op, left: tuple[int, Any], right: tuple[int, Any]) -> Any:
    a, b = left[1], right[1]
    if type(a) is type(b) is np.ndarray and a.shape == b.shape:
        return np.add(a, b, out=a)
    return _tallied(op, *left).absorb(_tallied(op, *right))


def _tallied(op: Op, partition: int, total: Any) -> Accumulator:
    if type(total) is Accumulator:
        return total
    tally = Accumulator(op)
    tally.add(total, partition)
    return tally
