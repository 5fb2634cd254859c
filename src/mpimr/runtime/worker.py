"""A worker: it holds partitions, and answers each of the driver's commands."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple

from numpy.typing import NDArray

from mpimr.runtime import commands, dense
from mpimr.runtime.commands import News
from mpimr.runtime.dense import Layout
from mpimr.runtime.failure import Failure
from mpimr.runtime.forms import Form, Op, Tally
from mpimr.runtime.functions import Shelf
from mpimr.runtime.partition import Partition, map_arrays, outline
from mpimr.runtime.task import Task, running
from mpimr.transport.link import Message, WorkerLink
from mpimr.transport.parcel import Parcel, detach, pack, unpack, unpack_own

# Between partitions, look this often for word that the round has failed elsewhere.
_CANCEL_CHECK_SECONDS = 0.02


class _CancelledError(Exception):
    """The driver no longer needs this round."""


class _Agreement(NamedTuple):
    layout: Layout
    usual: Form  # of this worker's own result when the layout was agreed on
    buffer: NDArray[Any]
    views: list[NDArray[Any] | None]


_NO_AGREEMENT = {op.value: _Agreement(Layout(op), None, *Layout(op).workspace(None)) for op in Op}


@dataclass
class _Share:
    """A worker's part of one data set."""

    partitions: dict[int, Partition] = field(default_factory=dict)
    agreements: dict[int, _Agreement] = field(default_factory=dict)  # for each kind of fold


class Worker:
    def __init__(self, link: WorkerLink) -> None:
        self._link = link
        self._shares: dict[int, _Share] = {}
        self._shelf = Shelf()
        self._unsent = Tally(Op.SUM)  # a fold result that waits for an agreement
        self._own: dict[int, Parcel] = {}  # what the driver sent for each partition in this round
        self._questions: dict[str, Callable[..., Message]] = {
            commands.READ: self._read,
            commands.LOAD: self._load,
            commands.MAP: self._map,
            commands.FETCH: self._fetch,
            commands.DESCRIBE: self._describe,
            commands.COMBINE: self._combine,
            commands.NEWS: lambda parcels: (None, []),
        }

    def handle(self, head: Any, parcels: list[Parcel]) -> None:
        """Carry out one command. Whatever user code does, the driver gets the answer it waits for."""
        name, arguments, news = head
        if self._shelf.borrowed:
            self._shelf.borrowed.clear()
        if news is not None:
            parcels = self._take_in(news, parcels)
        if name == commands.FOLD:
            self._fold(parcels, *arguments)
        elif name == commands.AGREE:
            self._agree(parcels, *arguments)
        elif name == commands.RESET:
            self._reset(*arguments)
        else:
            self._answer(name, parcels, *arguments)

    def _take_in(self, news: News, parcels: list[Parcel]) -> list[Parcel]:
        sys.path.extend(entry for entry in news.import_path if entry not in sys.path)
        for number in news.released:
            self._shares.pop(number, None)
        cut = len(parcels) - len(news.shipped)
        self._shelf.update(news, parcels[cut:])
        return parcels[:cut]

    def _each(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        """Make each partition in turn the current task."""
        check_at = perf_counter() + _CANCEL_CHECK_SECONDS
        for partition in partitions:
            if perf_counter() > check_at:
                # Lower partitions still run, so the first failure in input order is the one reported.
                after = self._link.cancelled_after()
                if after is not None and partition.task.index > after:
                    raise _CancelledError
                check_at = perf_counter() + _CANCEL_CHECK_SECONDS
            running.task = partition.task
            yield partition

    def _report(self, error: BaseException) -> None:
        task, running.task = running.task, None
        if isinstance(error, KeyboardInterrupt) and self._link.rank == 0:
            raise error  # in one process, that is the user's Ctrl-C
        with suppress(AttributeError, OSError, ValueError):  # this rank may be ended without warning
            sys.stdout.flush()
        failure = None if isinstance(error, _CancelledError) else Failure.of(error, self._link.rank, task)
        self._link.reply((commands.FAILED, failure), [])

    def _answer(self, name: str, parcels: list[Parcel], scattered: bool, *arguments: Any) -> None:
        if scattered:
            self._own = dict(zip(*self._link.receive_own(), strict=True))
        try:
            head, results = self._questions[name](parcels, *arguments)
        except BaseException as error:
            self._report(error)
        else:
            running.task = None
            self._link.reply((commands.DONE, head), results)
        self._own = {}

    def _read(self, parcels: list[Parcel], dataset: int, count: int, resident: bool) -> Message:
        partitions = {index: Partition(Task(index, count)) for index in self._own}
        self._shares[dataset] = _Share(partitions)
        return {
            p.task.index: p.read(self._own_item(p), resident) for p in self._each(partitions.values())
        }, []

    def _load(self, parcels: list[Parcel], dataset: int, load: int | None) -> Message:
        first_rows, first_input_rows = unpack(parcels[0])
        outlines = {}
        for partition in self._each(self._shares[dataset].partitions.values()):
            task = partition.task
            if task._rows is not None:
                task.first_row = int(first_rows[task.index])
                task._first_input_row = int(first_input_rows[task.index])
            outlines[task.index] = partition.load(None if load is None else self._shelf.get(load))
        return outlines, []

    def _map(self, parcels: list[Parcel], dataset: int, fn: int, keep_as: int | None) -> Message:
        shared = [unpack(parcel) for parcel in parcels]
        kept, outlines, indices = _Share(), {}, []
        results: list[Parcel] = []
        for partition in self._each(self._shares[dataset].partitions.values()):
            if results:  # the task may use the arrays of its last result again
                results[-1] = detach(results[-1])
            index = partition.task.index
            item = [self._own_item(partition)] if self._own else []
            result = self._shelf.get(fn)(partition.get(), *item, *shared)
            if keep_as is None:
                indices.append(index)
                results.append(_pack_result(result))
            else:
                kept.partitions[index] = partition.derive(result)
                outlines[index] = outline(result)
        if keep_as is None:
            return indices, results
        self._shares[keep_as] = kept
        return outlines, []

    def _fetch(self, parcels: list[Parcel], dataset: int, start: int, stop: int) -> Message:
        partitions = self._shares[dataset].partitions
        indices = [index for index in range(start, stop) if index in partitions]
        return indices, [_pack_result(p.get()) for p in self._each(partitions[index] for index in indices)]

    def _feed(
        self, add: Callable[[Any, int], None], parcels: list[Parcel], share: _Share, fn: int, all_vacant: bool
    ) -> None:
        """Apply a fold's function. A partition without rows adds nothing, unless no partition has any."""
        shared = (unpack(parcels[0]),) if parcels else ()
        get = self._shelf.get
        for partition in self._each(share.partitions.values()):
            if all_vacant or not partition.vacant:
                add(get(fn)(partition.get(), *shared), partition.task.index)

    def _fold(
        self, parcels: list[Parcel], dataset: int, fn: int, all_vacant: bool, op: str, kind: int | None
    ) -> None:
        share = self._shares[dataset]
        layout, usual, buffer, views = _NO_AGREEMENT[op] if kind is None else share.agreements[kind]
        tally = Tally(layout.op, usual, views)
        try:
            self._feed(tally.add, parcels, share, fn, all_vacant)
            steady = kind is not None and tally.form == usual
            buffer = layout.encode(tally.totals, buffer, views) if steady else layout.flag(dense.CHANGED)
        except BaseException as error:
            self._report(error)
            buffer = layout.flag(dense.FAILED)
        running.task = None
        self._unsent = tally
        self._link.reduce(buffer)

    def _describe(self, parcels: list[Parcel]) -> Message:
        return self._unsent.first, [_pack_result(self._unsent.form)]

    def _agree(self, parcels: list[Parcel], dataset: int, op: str, kind: int) -> None:
        tally, self._unsent = self._unsent, Tally(Op.SUM)
        layout = Layout(Op(op), unpack(parcels[0]))
        buffer, views = layout.workspace(tally.form)
        self._shares[dataset].agreements[kind] = _Agreement(layout, tally.form, buffer, views)
        try:
            layout.encode(tally.totals, buffer, views)
        except OverflowError as error:
            self._report(error)
            buffer = layout.flag(dense.FAILED)
        self._link.reduce(buffer)

    def _combine(self, parcels: list[Parcel], dataset: int, fn: int, all_vacant: bool, op: int) -> Message:
        first, total = None, None

        def add(result: Any, index: int) -> None:
            nonlocal first, total
            if first is None:
                first, total = index, unpack_own(detach(_pack_result(result)))  # op may change it
            else:
                total = self._shelf.get(op)(total, map_arrays(lambda array: array.copy("K"), result))

        self._feed(add, parcels, self._shares[dataset], fn, all_vacant)
        return first, [_pack_result(total)]

    def _reset(self, cancelled: bool) -> None:
        if cancelled:
            self._link.clear_cancel()
        for share in self._shares.values():
            for partition in share.partitions.values():
                partition.task.scratch.clear()
        self._link.reply((commands.CLEAN, None), [])

    def _own_item(self, partition: Partition) -> Any:
        return unpack_own(self._own.pop(partition.task.index))


def _pack_result(result: Any) -> Parcel:
    try:
        return pack(result)
    except Exception as error:
        raise TypeError(f"the result cannot be sent to the driver: {error}") from None
