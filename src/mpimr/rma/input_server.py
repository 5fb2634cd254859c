"""The master: it reads the input, and decides what lies where in each worker's input pool.

Most of a region is a shelf, for whole lots that stay as long as the worker holds on to them. The
rest is a chute: what finds no room on the shelf goes through it in parts, which are copied out at
once. So input of any size gets through, however full the shelf is.
"""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from mpimr import protocol
from mpimr.comm.transport import DriverTransport
from mpimr.driver.dispatcher import Dispatcher
from mpimr.driver.input_server import InputServer
from mpimr.driver.partition_map import PartitionMap
from mpimr.io.nodes import holders
from mpimr.io.reader import Piece, Plan
from mpimr.ops.load.sources import snapshot
from mpimr.rma import messages
from mpimr.rma.allocator import FirstFitAllocator
from mpimr.rma.messages import Delivery, Fed, Label, Shape
from mpimr.serialize.envelope import empty_buffer
from mpimr.serialize.payload import Payload, copy_payload, deserialize, serialize
from mpimr.trace.meter import UNCOUNTED
from mpimr.worker.partition import outline

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools

# Deliveries that a worker may have waiting. Many more, and MPI would make the driver wait to send one.
_MOST_AHEAD = 16
_BATCH_BYTES = 1 << 20
_CHUTE_PARTS = 4


class _Lot(NamedTuple):
    worker: int
    shape: Shape
    space: FirstFitAllocator | None  # None if it is in the driver's own memory
    offset: int | None


class _Offer(NamedTuple):
    pieces: Sequence[Piece]
    resident: bool


@dataclass
class _Region:
    shelf: FirstFitAllocator
    chute: FirstFitAllocator
    work: Iterator[bool] | None = None  # on the last order
    sent: int = 0
    waiting: deque[bool] = field(default_factory=deque)  # deliveries not yet taken: whether on the shelf
    # Deliveries whose writing has begun, each with what completes it.
    ready: deque[tuple[Delivery, Callable[[], None]]] = field(default_factory=deque)

    def has_room(self, near: bool) -> bool:
        """Whether to prepare another delivery. To another host, they go in batches."""
        if near:
            return len(self.waiting) + len(self.ready) < _MOST_AHEAD
        return len(self.ready) < _MOST_AHEAD and sum(own.size for own, _ in self.ready) < _BATCH_BYTES

    def will_free(self) -> bool:
        """Whether room on the shelf may come back as the worker goes on."""
        return any(self.waiting) or any(own.on_shelf for own, _ in self.ready)


class WindowInputServer(InputServer):
    active = True

    def __init__(self, rounds: Dispatcher, transport: DriverTransport, pools: "Pools") -> None:
        self._rounds, self._link, self._pools = rounds, transport, pools
        self._pool, self._meter = pools.input, pools.meter
        size = self._pool.size
        cut = messages.aligned(size - max(size // 8, min(size // 2, 1 << 20)))
        self._regions = [
            _Region(FirstFitAllocator(0, cut), FirstFitAllocator(cut, size)) for _ in range(transport.workers)
        ]
        self._busy: dict[int, _Region] = {}
        self._offers: dict[int, _Offer] = {}
        self._tickets: dict[int, dict[int, int]] = {}  # by data set and partition
        self._lots: dict[int, _Lot] = {}
        self._overflow: dict[int, Payload] = {}  # by ticket
        self._numbers = itertools.count()

    def offer(self, dataset: int, plan: Plan, resident: bool) -> Sequence[Any]:
        """Workers still read what is on their own disks, and streams, in which the driver cannot jump."""
        if plan.sequential or any(holders(piece.source) for piece in plan.pieces):
            return plan.pieces
        pieces = plan.pieces if resident else list(map(snapshot, plan.pieces))
        self._offers[dataset], self._tickets[dataset] = _Offer(pieces, resident), {}
        return [Fed(dataset, piece.source) for piece in pieces]

    def stow(self, held: PartitionMap) -> str | None:
        self._offers.pop(held.number, None)
        tickets, refusal = {}, None
        for (own, overflow, refused), payloads in held.ask(protocol.STOW, (), []):
            tickets.update(own)
            self._overflow.update(zip(overflow, payloads, strict=True))
            refusal = refusal or refused
        self._tickets[held.number] = tickets
        return refusal and f"warning: partitions that cannot be moved stay outside the pool: {refusal}"

    def fetch(self, held: PartitionMap, wanted: range) -> list[Any] | None:
        tickets = self._tickets.get(held.number, {})
        if not self._rounds.at_rest or not all(index in tickets for index in wanted):
            return None
        partitions = []
        for index in wanted:
            worker, shape, _, offset = self._lots[tickets[index]]
            if offset is None:
                payload = copy_payload(self._overflow[tickets[index]])
            else:
                payload = shape.payload(whole := empty_buffer(shape.size))
                self._pool.read(worker, [(offset, whole)])
            with held.blaming(index):
                partitions.append(messages.unwrap(payload))
        return partitions

    def forget(self, datasets: list[int]) -> None:
        for dataset in datasets:
            self._offers.pop(dataset, None)
            self._tickets.pop(dataset, None)

    def hear(self, worker: int, request: Any) -> None:
        kind, details, taken, freed = request
        region = self._regions[worker]
        while len(region.waiting) > region.sent - taken:
            region.waiting.popleft()
        self._take_back(freed)
        if kind == messages.ORDER:
            region.work, self._busy[worker] = self._serve(worker, *details), region
        elif kind == messages.ENOUGH:
            region.work = None
            while region.ready:
                delivery, finish = region.ready.popleft()
                finish()
                self._take_back([delivery.ticket] * (delivery.ticket >= 0))
            self._busy.pop(worker, None)
            self._link.send(worker, None, [])
        elif kind == messages.ROOM:
            self._link.send(worker, [self._reserve(worker, shape) for shape in details], [])
        self.streaming = bool(self._busy)

    def feed(self) -> bool:
        fed = False
        for worker, region in list(self._busy.items()):
            with self._meter(UNCOUNTED):
                if region.work is not None and region.has_room(self._pool.is_near(worker)):
                    if (stepped := next(region.work, None)) is None:
                        region.work = None
                    fed |= bool(stepped)
                fed |= self._dispatch(worker, region)
            if region.work is None and not region.ready:
                del self._busy[worker]
        self.streaming = bool(self._busy)
        return fed

    def timing(self, part: str) -> AbstractContextManager[None]:
        return self._meter(part)

    def readings(self, at_start: bool) -> list[Any]:
        before = self._meter.read()
        workers = [head for head, _ in self._rounds.ask(protocol.METER, (), [])]
        return [(self._meter.read() if at_start else before, self._pools.allocated()), *workers]

    def _serve(self, worker: int, dataset: int, indices: list[int]) -> Iterator[bool]:
        """Work through an order. Yields True after each delivery, and False to wait for room."""
        region = self._regions[worker]
        for index in indices:
            try:
                label, payload = self._obtain(dataset, index)
            except Exception as error:  # the task raises it, as if the worker had read the piece
                yield self._prepare(worker, Delivery(_portable(error)))
                continue
            shape, kept = label.shape, label.outline is not None
            while (offset := region.shelf.take(shape.size)) is None and not kept and region.will_free():
                yield False
            if offset is not None:
                ticket = self._issue(_Lot(worker, shape, region.shelf, offset))
                placed = shape.place(payload, offset, 0, shape.size)
                yield self._prepare(worker, Delivery(label, ticket, offset), placed)
            elif kept and self._pools.on_master:
                self._tickets[dataset][index] = ticket = self._issue(_Lot(worker, shape, None, None))
                self._overflow[ticket] = copy_payload(payload)
                yield self._prepare(worker, Delivery(label, ticket))
            else:
                yield from self._pour(worker, label, payload)

    def _obtain(self, dataset: int, index: int) -> tuple[Label, Payload]:
        if (ticket := self._tickets[dataset].get(index)) is not None:
            return Label(self._lots[ticket].shape), self._overflow[ticket]
        pieces, resident = self._offers[dataset]
        with self._meter("read"):
            value, rows, dropped = pieces[index].read()
        with self._meter("input_write"):
            payload = messages.wrap(value)
            return Label(Shape.of(payload), rows, dropped, outline(value) if resident else None), payload

    def _pour(self, worker: int, label: Label, payload: Payload) -> Iterator[bool]:
        chute, shape = self._regions[worker].chute, label.shape
        most = messages.aligned(chute.size // _CHUTE_PARTS)
        for start in range(0, max(shape.size, 1), most):
            size = min(most, shape.size - start)
            while (offset := chute.take(size)) is None:
                yield False
            placed = shape.place(payload, offset, start, start + size)
            ticket = self._issue(_Lot(worker, shape, chute, offset))
            yield self._prepare(worker, Delivery(None if start else label, ticket, offset, size), placed)

    def _reserve(self, worker: int, shape: Shape) -> tuple[int, int | None]:
        offset = (shelf := self._regions[worker].shelf).take(shape.size)
        return self._issue(_Lot(worker, shape, shelf, offset)), offset

    def _issue(self, lot: _Lot) -> int:
        self._lots[ticket := next(self._numbers)] = lot
        return ticket

    def _prepare(self, worker: int, delivery: Delivery, placed: Iterable[Any] = ()) -> bool:
        self._regions[worker].ready.append((delivery, self._pool.start_writing(worker, placed)))
        return True

    def _dispatch(self, worker: int, region: _Region) -> bool:
        """Never wait for a worker that is in a task, as a long message or a flush to another host would."""
        ready = region.ready
        if not ready or (region.waiting and not (ready[0][0].is_short and self._pool.is_near(worker))):
            return False
        batch = [ready.popleft()]
        while ready and ready[0][0].is_short:
            batch.append(ready.popleft())
        for _, finish in batch:  # all of them, before the first notice sets the worker to work
            finish()
        for delivery, _ in batch:
            region.sent += 1
            region.waiting.append(delivery.on_shelf)
            self._link.send(worker, delivery, [])
        return True

    def _take_back(self, tickets: list[int]) -> None:
        for ticket in tickets:
            _, _, space, offset = self._lots.pop(ticket)
            self._overflow.pop(ticket, None)
            if space is not None and offset is not None:
                space.give_back(offset)


def _portable(error: Exception) -> Payload:
    try:
        deserialize(payload := copy_payload(serialize(error)))
    except Exception:
        return copy_payload(serialize(RuntimeError(f"{type(error).__name__}: {error}")))
    return payload
