"""A worker's side of ``fold``."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mpimr.comm.transport import Message
from mpimr.ops.fold.layout import CHANGED, FAILED, Layout
from mpimr.ops.fold.schema import Accumulator, Op, Schema
from mpimr.ops.fold.tree import Tree, merge_dense
from mpimr.serialize.payload import Payload, copy_payload, deserialize, deserialize_writable
from mpimr.worker.partition import Partition, map_arrays
from mpimr.worker.state import LocalPartitions, WorkerState, serialize_result
from mpimr.worker.task import running


class _Agreement(NamedTuple):
    layout: Layout
    usual: Schema  # of this worker's own result when the layout was agreed on
    buffer: NDArray[Any]
    views: list[NDArray[Any] | None]


_NO_AGREEMENT = {op.value: _Agreement(Layout(op), None, *Layout(op).workspace(None)) for op in Op}
_SKIPPED = object()


class FoldWorker:
    def __init__(self, desk: WorkerState) -> None:
        self._desk = desk
        self._unsent = Accumulator(Op.SUM)  # a result that waits for an agreement

    def _feed(
        self,
        add: Callable[[Any, int], None],
        payloads: list[Payload],
        share: LocalPartitions,
        fn: int,
        all_vacant: bool,
    ) -> None:
        """Apply a fold's function. A partition without rows adds nothing, unless no partition has any."""
        shared = (deserialize(payloads[0]),) if payloads else ()
        get = self._desk.shelf.get
        if self._desk.team is None:  # as below, but in the fewest steps
            for partition in self._desk.tasks(share):
                if all_vacant or not partition.task._vacant:
                    add(get(fn)(partition.get(), *shared), partition.task.index)
            return
        for partition, result in self._folded(payloads, share, fn, all_vacant):
            if result is not _SKIPPED:
                add(result, partition.task.index)

    def _folded(
        self, payloads: list[Payload], share: LocalPartitions, fn: int, all_vacant: bool
    ) -> Iterator[tuple[Partition, Any]]:
        shared, get = [deserialize(payload) for payload in payloads], self._desk.shelf.get
        return self._desk.run(
            share, lambda own: get(fn)(own.get(), *shared) if all_vacant or not own.task._vacant else _SKIPPED
        )

    def fold(
        self, payloads: list[Payload], dataset: int, fn: int, all_vacant: bool, op: str, kind: int | None
    ) -> None:
        share = self._desk.shares[dataset]
        layout, usual, buffer, views = _NO_AGREEMENT[op] if kind is None else share.agreements[kind]
        tally = Accumulator(layout.op, usual, views)
        try:
            self._feed(tally.add, payloads, share, fn, all_vacant)
            steady = kind is not None and tally.form == usual
            buffer = layout.encode(tally.totals, buffer, views) if steady else layout.flag(CHANGED)
        except BaseException as error:
            self._desk.report(error)
            buffer = layout.flag(FAILED)
        running.task = None
        self._unsent = tally
        self._desk.conclude()
        self._desk.transport.reduce(buffer)

    def describe(self, payloads: list[Payload]) -> Message:
        return self._unsent.first, [serialize_result(self._unsent.form)]

    def agree(self, payloads: list[Payload], dataset: int, op: str, kind: int) -> None:
        tally, self._unsent = self._unsent, Accumulator(Op.SUM)
        layout = Layout(Op(op), deserialize(payloads[0]))
        buffer, views = layout.workspace(tally.form)
        self._desk.shares[dataset].agreements[kind] = _Agreement(layout, tally.form, buffer, views)
        try:
            layout.encode(tally.totals, buffer, views)
        except OverflowError as error:
            self._desk.report(error)
            buffer = layout.flag(FAILED)
        self._desk.transport.reduce(buffer)

    def combine(self, payloads: list[Payload], dataset: int, fn: int, all_vacant: bool, op: int) -> Message:
        first, total = None, None

        def add(result: Any, index: int) -> None:
            nonlocal first, total
            if first is None:
                first, total = (
                    index,
                    deserialize_writable(copy_payload(serialize_result(result))),
                )  # op may change it
            else:
                total = self._desk.shelf.get(op)(total, map_arrays(lambda array: array.copy("K"), result))

        def merge(replies: list[Message]) -> Message:
            found = sorted((reply for reply in replies if reply[0] is not None), key=lambda reply: reply[0])
            values = [deserialize_writable(own[0]) for _, own in found]
            return (
                (found[0][0], [serialize_result(reduce(self._desk.shelf.get(op), values))])
                if found
                else replies[0]
            )

        self._feed(add, payloads, self._desk.shares[dataset], fn, all_vacant)
        self._desk.merge = merge
        return first, [serialize_result(total)]

    def branch(self, payloads: list[Payload], dataset: int, fn: int, all_vacant: bool, op: Any) -> Message:
        get, plain = self._desk.shelf.get, isinstance(op, str)  # else it is the number of a function
        op = Op(op) if plain else op
        joining = partial(merge_dense, op) if plain else lambda a, b: get(op)(a[1], b[1])
        tree = Tree(joining)
        for partition, result in self._folded(payloads, self._desk.shares[dataset], fn, all_vacant):
            index = partition.task.index
            if result is _SKIPPED:
                tree.add((0, index), None)
            elif plain:
                tree.add_result(op, index, result)
            else:  # op may change what it is given
                tree.add((0, index), (index, deserialize_writable(copy_payload(serialize_result(result)))))
        self._desk.merge = lambda replies: _branches(Tree(joining).grown(replies))
        return _branches(tree)


def _branches(tree: Tree) -> Message:
    heads = [(node, total and total[0]) for node, total in tree.nodes.items()]
    return heads, [serialize_result(total and total[1]) for total in tree.nodes.values()]
