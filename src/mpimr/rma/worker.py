"""A worker whose partitions live in the input pool."""

import io
from collections.abc import Collection, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from mpimr import protocol
from mpimr.comm.transport import Message, WorkerTransport
from mpimr.io.reader import Block
from mpimr.rma import messages
from mpimr.rma.input_client import Allocation, WindowInputClient
from mpimr.rma.messages import Fed, Label
from mpimr.serialize.payload import Payload
from mpimr.serialize.pickling import accepting_classes
from mpimr.worker.event_loop import Worker
from mpimr.worker.partition import ATOMS, Outline, Partition, read_only
from mpimr.worker.state import WorkerState
from mpimr.worker.task import Task

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools

_TIED_TO_FILES = np.memmap, io.IOBase


class PooledPartition(Partition):
    """With a lot it is in the pool, and else in the worker's own memory. Only ``away`` has no value here."""

    __slots__ = ("_desk", "_outline", "_seen", "away", "dataset", "lot", "streams")

    def __init__(self, task: Task, desk: "PooledDesk") -> None:
        super().__init__(task)
        self._desk = desk
        self._outline: Outline | None = None
        self._seen = True  # whether its classes have arrived before, and may since have been replaced
        self.dataset = -1
        self.lot: Allocation | None = None
        self.away = False
        self.streams = True  # whether the driver has to deliver it for each use

    def read(self, piece: Any, resident: bool, tabular: bool) -> tuple[int | None, int]:
        if not isinstance(piece, Fed):
            self.streams = False
            return super().read(piece, resident, tabular)
        self.dataset, self.task.source = piece.dataset, piece.source and str(piece.source)
        self._seen = False
        if not resident:
            self._piece = piece  # type: ignore[assignment]
            if not tabular:
                return None, 0
        label, goods = self._desk.take(self)
        self.task._dropped = label.dropped
        if resident and isinstance(goods, Allocation):
            self._outline = label.outline
            self.move_to(goods)
        elif resident:
            self.value, self.streams = goods, False
        return label.rows, 0 if label.dropped is None else len(label.dropped)

    def load(self, load: Any, numbering: NDArray[Any] | None) -> Outline | None:
        if self.lot is not None and load is not None:
            self.value = self._bring()[1] if self.away else self.value
            self.lot, self.away, self.streams, self._seen = None, False, False, True
        outline = super().load(load, numbering)
        return self._outline if self.away else outline

    def get(self) -> Any:
        if self.away:
            value = read_only(self._bring()[1])
        else:
            value = self.value if self._piece is None else super().get()
        self._desk.in_hand = value
        return value

    def derive(self, value: Any) -> Partition:
        derived = self._desk.adopt(super().derive(value))
        if self.lot is not None and type(value) is np.ndarray and value is self._desk.in_hand:
            derived.move_to(self.lot)  # it is this partition itself, so the two share one lot
        return derived

    def move_to(self, lot: Allocation) -> None:
        pantry = self._desk.pantry
        self.away, self.streams = not pantry.in_place, lot.offset is None
        self.value = None if self.away else pantry.open(lot)
        self.lot = lot if self.away or lot.shape.has_arrays else None

    def _read_again(self) -> Block:
        if not isinstance(self._piece, Fed):
            return super()._read_again()
        label, value = self._bring()
        assert label is not None
        return Block(value, label.rows, label.dropped)

    def _bring(self) -> tuple[Label | None, Any]:
        desk = self._desk
        desk.in_hand = None  # so that its memory, which is in cache, serves again
        new, self._seen = not self._seen, True
        with accepting_classes(new):
            if self.lot is not None and not self.streams:
                return None, desk.pantry.open(self.lot, desk.next_lot() if desk.pantry.far else None)
            label, goods = desk.take(self)
            return label, desk.pantry.open(goods) if isinstance(goods, Allocation) else goods


class PooledDesk(WorkerState):
    """Knows which tasks are to come, so that their input can be on its way."""

    def __init__(self, transport: WorkerTransport, pools: "Pools") -> None:
        super().__init__(transport)
        self.pantry = WindowInputClient(transport, pools)
        self.in_hand: Any = None  # the value that the last task was given
        self._to_come: list[Any] = []  # the last first

    def partition(self, task: Task) -> PooledPartition:
        return PooledPartition(task, self)

    def adopt(self, partition: Partition) -> PooledPartition:
        if isinstance(partition, PooledPartition):
            return partition
        own = self.partition(partition.task)
        own.value, own.streams = partition.value, False
        return own

    def each(self, partitions: Iterable[Partition]) -> Iterator[Partition]:
        self._to_come = list(partitions)[::-1] if isinstance(partitions, Collection) else []
        for partition in super().each(partitions):
            del self._to_come[-1:]
            yield partition

    def take(self, partition: PooledPartition) -> tuple[Label, Any]:
        def later() -> list[int]:
            return [other.task.index for other in reversed(self._to_come) if other.streams]

        return self.pantry.take(partition.dataset, partition.task.index, later)

    def next_lot(self) -> Allocation | None:
        following = self._to_come[-1] if self._to_come else None
        return None if following is None or following.streams else following.lot

    def conclude(self) -> None:
        self.in_hand, self._to_come = None, []
        self.pantry.close_order()
        super().conclude()


class PooledWorker(Worker):
    _desk: PooledDesk

    def __init__(self, transport: WorkerTransport, memory: int, pools: "Pools") -> None:
        super().__init__(transport, memory, desk=PooledDesk(transport, pools))
        self._meter = pools.meter
        self._questions[protocol.STOW] = self._stow
        self._questions[protocol.METER] = lambda _: ((pools.meter.read(), pools.allocated()), [])

    def handle(self, head: Any, payloads: list[Payload]) -> None:
        with self._meter("reduce" if head[0] == protocol.REDUCE else "map"):
            super().handle(head, payloads)

    def _stow(self, _: list[Payload], dataset: int) -> Message:
        """Move a data set to the pool. What finds no room stays with the pool's owner."""
        share, pantry = self._shares[dataset], self._desk.pantry
        held = {index: self._desk.adopt(partition) for index, partition in share.partitions.items()}
        share.partitions.update(held)
        loose, refused = {}, None
        for index, partition in held.items():
            partition.dataset = dataset
            try:
                if partition.lot is None and (not pantry.in_place or _may_have_arrays(partition.value)):
                    payload = messages.wrap(partition.value, _TIED_TO_FILES)
                    if payload[0] is None:
                        messages.unwrap(payload)  # not all that pickles comes back
                    loose[index] = payload
            except Exception as error:
                refused = str(error)
        loose = {i: p for i, p in loose.items() if not pantry.in_place or messages.Shape.of(p).has_arrays}
        overflow = {}
        for (index, payload), lot in zip(loose.items(), pantry.put(list(loose.values())), strict=True):
            if lot.offset is not None or not pantry.in_place:
                held[index].move_to(lot)
            if held[index].streams:
                overflow[lot.ticket] = payload
        for partition in held.values():
            partition.value = read_only(partition.value) if partition.lot else partition.value
        tickets = {index: own.lot.ticket for index, own in held.items() if own.lot is not None}
        return (tickets, list(overflow), refused), list(overflow.values())


def _may_have_arrays(value: Any) -> bool:
    """Spares the pickling of a large container, only to find that nothing in it can be used in place."""
    kind = type(value)
    items = value.values() if kind is dict else value if kind in (list, tuple, set, frozenset) else [value]
    return not ATOMS.issuperset(map(type, items))
