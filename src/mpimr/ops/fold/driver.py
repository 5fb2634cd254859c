"""The driver's side of ``fold``: two collectives a round, once the form of the result is agreed."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mpimr import protocol
from mpimr.comm.transport import Message
from mpimr.driver.partition_map import PartitionMap
from mpimr.ops.fold.layout import CHANGED, Layout
from mpimr.ops.fold.schema import Accumulator, Op, Schema, unify
from mpimr.ops.fold.tree import Tree, merge_dense
from mpimr.serialize.payload import Payload, deserialize_writable, serialize

_MOST_AGREEMENTS = 256


class FoldDriver:
    """Runs the folds over one data set, and remembers the layout that each kind of fold has."""

    def __init__(self, held: PartitionMap) -> None:
        self._held = held
        self._rounds = held.rounds
        self._dataset = held.number
        self._kinds: dict[tuple[Any, Op], int] = {}
        self._agreements: dict[tuple[Any, Op], tuple[int, Layout]] = {}

    def reduce(self, fn: Callable[..., Any], payloads: list[Payload], op: Op, wrapped: Any = None) -> Any:
        # By code, not by function: a closure that is new in each round still returns the same form.
        inner = fn if wrapped is None else wrapped  # of a function that serves many
        inner = inner.func if type(inner) is partial else inner
        key = getattr(inner, "__code__", None) or type(inner), op
        kind, layout = self._agreements.get(key) or (None, Layout(op))
        buffer = layout.identity()
        number = self._rounds.functions.number(fn)
        arguments = self._dataset, number, self._held.all_vacant, op._value_, kind
        self._rounds.reduce(protocol.FOLD, arguments, payloads, buffer, self._held.dealer())
        if buffer.item(CHANGED) > 0:
            return self._agree(key, op)
        return layout.decode(buffer)

    def _agree(self, key: tuple[Any, Op], op: Op) -> Any:
        """Find the form that holds every worker's result, and reduce the results, which they kept."""
        replies = self._rounds.ask(protocol.DESCRIBE, (), [])
        first = min(partition for partition, _ in replies if partition is not None)
        form = self._merge(replies, lambda ours, theirs: unify(theirs, ours, f"partition {first}"))
        if len(self._kinds) == _MOST_AGREEMENTS and key not in self._kinds:
            self._kinds.clear()
            self._agreements.clear()
        kind = self._kinds.setdefault(key, len(self._kinds))
        self._agreements.pop(key, None)  # until it is certain that the workers have the new one
        layout = Layout(op, form)
        buffer = layout.identity()
        self._rounds.reduce(protocol.AGREE, (self._dataset, op.value, kind), [serialize(form)], buffer)
        self._agreements[key] = kind, layout
        return layout.decode(buffer)

    def combine(self, fn: Callable[..., Any], payloads: list[Payload], op: Callable[[Any, Any], Any]) -> Any:
        """Fold with the user's own operation, which MPI cannot apply: the driver merges the last step."""
        number = self._rounds.functions.number
        replies = self._held.ask(protocol.COMBINE, (number(fn), self._held.all_vacant, number(op)), payloads)
        return self._merge(replies, op)

    def _merge(self, replies: list[Message], merge: Callable[[Any, Any], Any]) -> Any:
        """Merge one value from each worker that has one. Each reply's head is its first partition."""
        order = sorted((first, worker) for worker, (first, _) in enumerate(replies) if first is not None)
        total = None
        for partition, worker in order:
            with self._held.blaming(partition):
                value = deserialize_writable(replies[worker][1][0])
                total = value if partition == order[0][0] else merge(total, value)
        return total


class ReproducibleFoldDriver(FoldDriver):
    """Merges in the order of a ``Tree``, so that no result depends on where the partitions are."""

    _last: tuple[Op, Schema, Layout] | None = None

    def reduce(self, fn: Callable[..., Any], payloads: list[Payload], op: Op, wrapped: Any = None) -> Any:
        tally = self._grow(fn, payloads, op._value_, partial(merge_dense, op))
        if type(tally) is not Accumulator:
            return tally
        if self._last is None or self._last[:2] != (op, tally.form):
            self._last = op, tally.form, Layout(op, tally.form)
        layout = self._last[2]  # which gives each leaf its own type again
        with self._held.blaming(tally.first or 0):
            return layout.decode(layout.encode(tally.totals, *layout.workspace(tally.form)))

    def combine(self, fn: Callable[..., Any], payloads: list[Payload], op: Callable[[Any, Any], Any]) -> Any:
        return self._grow(fn, payloads, self._rounds.functions.number(op), lambda a, b: op(a[1], b[1]))

    def _grow(
        self, fn: Callable[..., Any], payloads: list[Payload], op: Any, merge: Callable[..., Any]
    ) -> Any:
        arguments, tree = (self._rounds.functions.number(fn), self._held.all_vacant, op), Tree(merge)
        replies = self._held.ask(protocol.BRANCH, arguments, payloads)
        try:
            return tree.grown(replies).result()
        except (Exception, SystemExit):
            with self._held.blaming(tree.latest):
                raise
