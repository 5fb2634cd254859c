"""A worker: it holds partitions, and answers each of the driver's commands."""

import os
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from types import FrameType
from typing import Any

from mpimr import protocol
from mpimr._heap import give_back_memory, keep_temporaries
from mpimr.comm.transport import Message, WorkerTransport
from mpimr.io.nodes import this_host
from mpimr.ops.collectives.worker import VariableStore
from mpimr.ops.fold.worker import FoldWorker
from mpimr.ops.shuffle.worker import Shuffler, summed
from mpimr.protocol import ControlUpdate
from mpimr.serialize.functions import FunctionCache
from mpimr.serialize.payload import Payload, copy_payload, deserialize, deserialize_writable
from mpimr.worker.partition import Partition, outline
from mpimr.worker.reply_tree import Merge, hand_in
from mpimr.worker.state import LocalPartitions, Pulled, WorkerState, serialize_result
from mpimr.worker.task import Task, running


class Worker:
    """``memory`` is what a shuffle may use, unless the run sets a limit of its own."""

    def __init__(
        self, transport: WorkerTransport, memory: int, threads: int = 1, desk: WorkerState | None = None
    ) -> None:
        keep_temporaries()
        self._link = transport
        self._desk = desk = desk or WorkerState(transport)
        self._shares, self._shelf = desk.shares, desk.shelf
        if threads > 1:
            from mpimr.worker.threads import TaskThreads

            desk.team = TaskThreads(threads)
        self._shuffler = Shuffler(desk, memory)
        self._keeper = keeper = VariableStore(desk)
        self._summer = summer = FoldWorker(desk)
        self._questions: dict[str, Callable[..., Message]] = {
            protocol.READ: self._read,
            protocol.LOAD: self._load,
            protocol.MAP: self._map,
            protocol.FETCH: self._fetch,
            protocol.DESCRIBE: summer.describe,
            protocol.COMBINE: summer.combine,
            protocol.BRANCH: summer.branch,
            protocol.BORROW: self._borrow,
            protocol.RESUME: self._resume,
            protocol.EMIT: self._shuffler.emit,
            protocol.REDUCE: self._shuffler.reduce,
            protocol.HOLD: keeper.hold,
            protocol.SHOW: keeper.show,
            protocol.ALLGATHER: keeper.allgather,
            protocol.ALLREDUCE: keeper.allreduce,
            protocol.PARTS: keeper.hand_over,
            protocol.TRACE: self._trace,
            protocol.RECORD: self._record,
            protocol.REPORT: self._set_reporting,
            protocol.CALL: lambda payloads, fn: (None, [serialize_result(self._shelf.get(fn)())]),
            protocol.HOST: lambda payloads: (this_host(), []),
            protocol.NEWS: self._tidy,
        }

    def handle(self, head: Any, payloads: list[Payload]) -> None:
        """Carry out one command. Whatever user code does, the driver gets the answer it waits for."""
        name, arguments, news, number = head
        if VariableStore.current is not self._keeper.itself:
            VariableStore.current = self._keeper.itself
        if (recorder := self._desk.recorder) is not None:
            recorder.begin(number)
        if self._shelf.borrowed:
            self._shelf.borrowed.clear()
        if news is not None:
            payloads = self._take_in(news, payloads)
        if name == protocol.FOLD:
            self._summer.fold(payloads, *arguments)
        elif name == protocol.AGREE:
            self._summer.agree(payloads, *arguments)
        elif name == protocol.RESET:
            self._reset(*arguments)
        else:
            self._answer(name, payloads, *arguments)
        if recorder is not None:
            recorder.end()

    def break_off(self, frame: FrameType | None) -> None:
        """From a signal's handler: if the task in hand is no longer wanted, raise where it is safe to."""
        task = running.task
        if task is None or frame is None or frame.f_code in _CATCHERS:
            return
        if not any(own.f_code.co_filename.startswith(_TRANSPORT) for own, _ in traceback.walk_stack(frame)):
            self._desk.check_wanted(task)

    def relink(self, transport: WorkerTransport) -> None:
        """Go on with the workers that are left. The driver ships its functions again."""
        self._link = self._desk.transport = transport
        self._shelf = self._desk.shelf = FunctionCache()
        self._desk.own, self._desk.watched, running.task = {}, True, None
        if self._desk.recorder is not None:
            self._desk.recorder.relink(transport)

    def _take_in(self, news: ControlUpdate, payloads: list[Payload]) -> list[Payload]:
        sys.path.extend(entry for entry in news.import_path if entry not in sys.path)
        if news.folder is not None:
            with suppress(OSError):  # this host may not have it
                os.chdir(news.folder)
        for number in news.released:
            self._shares.pop(number, None)
            self._keeper.variables.pop(number, None)
        cut = len(payloads) - len(news.shipped)
        self._shelf.update(news, payloads[cut:])
        return payloads[:cut]

    def _answer(self, name: str, payloads: list[Payload], scattered: bool, *arguments: Any) -> None:
        if scattered:
            self._desk.own = dict(zip(*self._link.receive_own(), strict=True))
        reply, self._desk.merge = None, _MERGES.get(name)
        try:
            reply = self._questions[name](payloads, *arguments)
        except BaseException as error:
            self._desk.report(error)
        else:
            running.task = None
            self._desk.conclude()
        self._desk.own = {}
        hand_in(self._link, reply, self._desk.merge)

    def _read(
        self, payloads: list[Payload], dataset: int, count: int, resident: bool, tabular: bool
    ) -> Message:
        desk = self._desk
        share = self._shares[dataset] = LocalPartitions(
            {index: desk.partition(Task(index, count)) for index in desk.own}
        )
        return self._by_index(share, lambda own: own.read(desk.own_item(own), resident, tabular))

    def _by_index(self, share: LocalPartitions, call: Callable[[Partition], Any]) -> Message:
        return {partition.task.index: result for partition, result in self._desk.run(share, call)}, []

    def _load(self, payloads: list[Payload], dataset: int, load: int | None, pulled: int | None) -> Message:
        numbering = deserialize_writable(copy_payload(payloads[0]))
        if pulled is not None:
            fn = None if load is None else self._shelf.get(load)
            self._shares[dataset] = LocalPartitions(pulled=Pulled(pulled, numbering, fn))
            return {}, []
        return self._by_index(
            self._shares[dataset],
            lambda own: own.load(None if load is None else self._shelf.get(load), numbering),
        )

    def _map(self, payloads: list[Payload], dataset: int, fn: int, keep_as: int | None) -> Message:
        shared = [deserialize(payload) for payload in payloads]
        kept, outlines, indices = LocalPartitions(), {}, []
        results: list[Payload] = []

        def call(partition: Partition) -> Any:
            if results and self._desk.team is None:  # it may use the writable arrays of its last result again
                layout, buffers = results[-1]
                results[-1] = layout, [b if memoryview(b).readonly else bytes(b) for b in buffers]
            return self._desk.apply(fn, shared, partition)

        for partition, result in self._desk.run(self._shares[dataset], call):
            index = partition.task.index
            if keep_as is None:
                indices.append(index)
                results.append(
                    serialize_result(result)
                    if self._desk.team is None
                    else copy_payload(serialize_result(result))
                )
            else:
                kept.partitions[index] = partition.derive(result)
                outlines[index] = outline(result)
        if keep_as is None:
            return indices, results
        kept.partitions = dict(sorted(kept.partitions.items()))
        self._shares[keep_as] = kept
        return outlines, []

    def _fetch(self, payloads: list[Payload], dataset: int, start: int, stop: int) -> Message:
        desk, share = self._desk, self._shares[dataset]
        held = [share.partitions[index] for index in range(start, stop) if index in share.partitions]
        wanted = desk.each(held) if share.pulled is None else desk.tasks(share)
        fetched = {partition.task.index: serialize_result(partition.get()) for partition in wanted}
        return list(fetched), list(fetched.values())

    def _set_reporting(self, payloads: list[Payload], dataset: int, wanted: bool) -> Message:
        self._shares[dataset].reporting = wanted
        return None, []

    def _tidy(self, payloads: list[Payload]) -> Message:
        self._link.collectives.shed()
        give_back_memory()
        return None, []

    def _trace(self, payloads: list[Payload], *limits: int) -> Message:
        from mpimr.trace.recorder import WorkerRecorder

        self._desk.recorder = WorkerRecorder(self._link, *limits)
        return None, []

    def _record(self, payloads: list[Payload]) -> Message:
        assert self._desk.recorder is not None
        record, self._desk.recorder = self._desk.recorder.record(self._link), None
        return None, [serialize_result(record)]

    def _borrow(self, payloads: list[Payload], dataset: int, source: int) -> Message:
        share, theirs = self._shares.setdefault(dataset, LocalPartitions()), self._shares[source].partitions
        borrowed = {index: theirs[index] for index in deserialize(payloads[0]) if index in theirs}
        share.partitions = dict(sorted((share.partitions | borrowed).items()))
        return None, []

    def _resume(self, payloads: list[Payload]) -> Message:
        owners, me = deserialize(payloads[0]), self._link.rank - 1
        for number, share in list(self._shares.items()):
            if number in owners:
                share.partitions = {
                    at: own for at, own in share.partitions.items() if owners[number][at] == me
                }
            else:
                del self._shares[number]
        self._clear_scratch()
        return None, []

    def _reset(self, cancelled: bool) -> None:
        if cancelled:
            self._link.clear_cancel()
        self._clear_scratch()
        self._link.reply((protocol.CLEAN, None), [])

    def _clear_scratch(self) -> None:
        self._shuffler.abandon()
        self._keeper.clear()
        for share in self._shares.values():
            for partition in share.partitions.values():
                partition.task.scratch.clear()


def _merge_emitted(replies: list[Message]) -> Message:
    return None, [serialize_result(summed(replies))]


_MERGES: dict[str, Merge] = {
    protocol.EMIT: _merge_emitted,
    # All replies to these are alike.
    **dict.fromkeys((protocol.ALLGATHER, protocol.ALLREDUCE, protocol.HOLD, protocol.NEWS), itemgetter(0)),
}

# A task runs within these, and only what is called from them may raise.
_CATCHERS = {fn.__code__ for fn in (Worker._answer, FoldWorker.fold, WorkerState.report)}
_TRANSPORT = str(Path(__file__).parents[1] / "comm")
