"""The driver's side of ``fold``. ``messages.py`` describes its rounds."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from mpimr.driver.partition_map import PartitionMap
from mpimr.ops.fold.accumulator import Accumulator
from mpimr.ops.fold.layout import CHANGED_SLOT, BufferLayout
from mpimr.ops.fold.messages import AdoptSchema, DescribeResult, Fold, FoldByMerging
from mpimr.ops.fold.partials import PartialResults
from mpimr.ops.fold.schema import Schema, unify
from mpimr.ops.reductions import Op
from mpimr.serialize.payload import Payload, deserialize_writable, serialize

_MAX_LAYOUTS = 256

# Folds with the same key are expected to give the same schema: the function's code, and the op.
_LayoutKey = tuple[Any, Op]


class FoldDriver:
    """Runs the folds over one data set, and remembers the layout negotiated for each kind of fold."""

    def __init__(self, data: PartitionMap) -> None:
        self._data, self._dispatcher = data, data.dispatcher
        self._layout_ids: dict[_LayoutKey, int] = {}
        self._negotiated: dict[_LayoutKey, tuple[Fold, BufferLayout]] = {}  # with a command to send again
        self._last_merged: tuple[Op, Schema, BufferLayout] | None = None

    def fold(
        self,
        fn: Callable[..., Any],
        broadcast: list[Payload],
        op: Op | Callable[[Any, Any], Any],
        wrapped: Callable[..., Any] | None = None,
    ) -> Any:
        """Return the total. ``wrapped`` is the user's function inside ``fn``, if that is only a wrapper."""
        data, dispatcher = self._data, self._dispatcher
        if type(op) is not Op or dispatcher.reproducible:
            return self._fold_by_merging(fn, broadcast, op)
        # The layout is looked up by the user's code, and not by the function object, because a closure that
        # is new in each round still returns the same schema.
        inner = fn if wrapped is None else wrapped
        inner = inner.func if type(inner) is partial else inner
        key = getattr(inner, "__code__", None) or type(inner), op
        function = dispatcher.functions.id_of(fn)
        command, layout = self._negotiated.get(key) or (None, BufferLayout(op))
        if command is None or command.function != function:
            layout_id = None if command is None else command.layout
            command = Fold(data.id, function, op.value, layout_id, skip_empty=not data.all_empty)
        buffer = layout.new_buffer()
        dispatcher.reduce(command, broadcast, buffer, data.task_assigner() if data.queue else None)
        if buffer.item(CHANGED_SLOT) > 0:
            return self._negotiate(key, op, command)
        return layout.decode(buffer)

    def _negotiate(self, key: _LayoutKey, op: Op, command: Fold) -> Any:
        """Find the schema that holds every worker's total, and reduce the totals that they kept."""
        schema = self._common_schema()
        if len(self._layout_ids) == _MAX_LAYOUTS and key not in self._layout_ids:
            self._layout_ids.clear()
            self._negotiated.clear()
        layout_id = self._layout_ids.setdefault(key, len(self._layout_ids))
        self._negotiated.pop(key, None)  # until it is certain that the workers have the new one
        layout = BufferLayout(op, schema)
        buffer = layout.new_buffer()
        self._dispatcher.reduce(AdoptSchema(self._data.id, op.value, layout_id), [serialize(schema)], buffer)
        self._negotiated[key] = replace(command, layout=layout_id), layout
        return layout.decode(buffer)

    def _common_schema(self) -> Schema:
        replies = self._dispatcher.ask(DescribeResult())
        schemas = {reply.first_partition: reply for reply in replies if reply.first_partition is not None}
        first, common = min(schemas), None
        for partition in sorted(schemas):
            with self._data.reporting_as_task(partition):
                schema = deserialize_writable(*schemas[partition].payloads)
                common = schema if partition == first else unify(schema, common, f"partition {first}")
        return common

    def _fold_by_merging(
        self, fn: Callable[..., Any], broadcast: list[Payload], op: Op | Callable[[Any, Any], Any]
    ) -> Any:
        data, functions, fixed_order = self._data, self._dispatcher.functions, self._dispatcher.reproducible
        op_id = op._value_ if isinstance(op, Op) else functions.id_of(op)
        command = FoldByMerging(data.id, functions.id_of(fn), op_id, fixed_order, not data.all_empty)
        replies, partials = data.ask(command, broadcast), PartialResults(op, fixed_order)
        try:
            partials.add_replies(replies)
            total = partials.total()
            return self._narrowed(op, total) if isinstance(op, Op) and type(total) is Accumulator else total
        except (Exception, SystemExit):
            with data.reporting_as_task(partials.current_partition):
                raise

    def _narrowed(self, op: Op, total: Accumulator) -> Any:
        """Cast each leaf back from 64 bits to its own type, exactly as after a reduction by MPI."""
        if self._last_merged is None or self._last_merged[:2] != (op, total.schema):
            self._last_merged = op, total.schema, BufferLayout(op, total.schema)
        *_, layout = self._last_merged
        return layout.decode(layout.encode(total.totals, *layout.workspace(total.schema)))
