"""A worker's side of the input pool: ordering partitions, and getting at their bytes."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from mpimr import protocol
from mpimr.comm.transport import WorkerTransport
from mpimr.rma import messages
from mpimr.rma.messages import Delivery, Label, Shape
from mpimr.serialize.envelope import empty_buffer
from mpimr.serialize.payload import Payload, deserialize_writable

if TYPE_CHECKING:
    from mpimr.rma.pools import Pools

# While deliveries are under way, a request must be short enough to be sent without being awaited.
_MOST_FREED = 128


class Allocation:
    """A claim on room in the pool or, without an offset, on a parcel that the driver keeps.

    The driver gets it back when nothing refers to it any more, not even an array that lies there.
    """

    __slots__ = ("_freed", "offset", "shape", "ticket")

    def __init__(self, ticket: int, offset: int | None, shape: Shape, freed: list[int]) -> None:
        self.ticket, self.offset, self.shape, self._freed = ticket, offset, shape, freed

    def __del__(self) -> None:
        self._freed.append(self.ticket)


class WindowInputClient:
    def __init__(self, transport: WorkerTransport, pools: "Pools") -> None:
        self._link, self._pool, self._me = transport, pools.input, transport.rank - 1
        self.in_place = self._pool.is_local(self._me)
        self.far = not self._pool.is_near(self._me)
        self._freed: list[int] = []
        self._taken = 0
        self._spare = empty_buffer(0)
        self._ordered: deque[int] = deque()
        self._dataset = -1  # of the order
        self._early: deque[tuple[Allocation, memoryview, Callable[[], None]]] = deque()

    def take(
        self, dataset: int, index: int, later: Callable[[], Iterable[int]]
    ) -> tuple[Label, Allocation | Any]:
        """Have the driver deliver a partition: a lot, or else its value. Those ``later`` are ordered too."""
        if dataset != self._dataset or index not in self._ordered:
            self._cancel()
            self._dataset, self._ordered = dataset, deque([index, *later()])
            self._ask(messages.ORDER, (dataset, list(self._ordered)))
        else:
            self._ask(messages.RECEIPT)
        while True:
            label, goods = self._receive()
            if self._ordered.popleft() == index:
                break
            del goods  # of a task that was skipped
            self._ask(messages.RECEIPT)
        if not isinstance(label, Label):
            raise deserialize_writable(label)
        return label, goods if isinstance(goods, Allocation) else messages.unwrap(label.shape.payload(goods))

    def open(self, lot: Allocation, following: Allocation | None = None) -> Any:
        """The value in a lot: in place, or by ``Get``. Meanwhile the ``following`` one is on its way."""
        assert lot.offset is not None
        if self.in_place:
            return messages.unwrap(
                lot.shape.payload(self._pool.view(self._me, lot.offset, lot.shape.size, lot))
            )
        while self._early and self._early[0][0] is not lot:
            self._early.popleft()[2]()
        _, whole, finish = self._early.popleft() if self._early else self._start(lot)
        if following is not None:
            self._early.append(self._start(following))
        finish()
        return messages.unwrap(lot.shape.payload(whole))

    def put(self, payloads: list[Payload]) -> list[Allocation]:
        """Write parcels to the pool, as far as there is room."""
        shapes = list(map(Shape.of, payloads))
        self._ask(messages.ROOM, shapes)
        places, _ = self._link.receive_own()
        made = [
            Allocation(ticket, offset, shape, self._freed)
            for (ticket, offset), shape in zip(places, shapes, strict=True)
        ]
        runs = (
            run
            for lot, payload in zip(made, payloads, strict=True)
            if lot.offset is not None
            for run in lot.shape.place(payload, lot.offset, 0, lot.shape.size)
        )
        self._pool.write(self._me, runs)
        return made

    def close_order(self) -> None:
        """Leave nothing under way, and give back what is no longer needed."""
        while self._early:
            self._early.popleft()[2]()
        self._cancel()
        if self._freed:
            self._ask(messages.RECEIPT, everything=True)

    def _start(self, lot: Allocation) -> tuple[Allocation, memoryview, Callable[[], None]]:
        assert lot.offset is not None
        if lot.shape.has_arrays or self.far:
            whole = empty_buffer(lot.shape.size)
        else:  # the value will be a copy, and two new buffers a task would make the heap grow and shrink
            self._spare = (
                self._spare if lot.shape.size <= len(self._spare) else empty_buffer(2 * lot.shape.size)
            )
            whole = self._spare[: lot.shape.size]
        return lot, whole, self._pool.start_reading(self._me, [(lot.offset, whole)])

    def _receive(self) -> tuple[Any, Any]:
        """A label with a lot, or with the bytes that came in parts; or an error."""
        label, ticket, offset, part = self._next()
        if not isinstance(label, Label):
            return label, None
        if part is None:
            return label, Allocation(ticket, offset, label.shape, self._freed)
        whole, done = empty_buffer(label.shape.size), 0
        while True:
            assert offset is not None
            assert part is not None
            self._pool.read(self._me, [(offset, whole[done : done + part])])
            self._freed.insert(0, ticket)
            done += part
            if done == len(whole):
                return label, whole
            self._ask(messages.RECEIPT)
            _, ticket, offset, part = self._next()

    def _next(self) -> Delivery:
        delivery: Delivery = self._link.receive_own()[0]
        self._taken += delivery is not None
        return delivery

    def _cancel(self) -> None:
        if self._ordered:
            self._ordered.clear()
            self._ask(messages.ENOUGH)
            while (delivery := self._next()) is not None:
                if delivery.ticket >= 0:
                    self._freed.append(delivery.ticket)

    def _ask(self, kind: str, details: Any = None, everything: bool = False) -> None:
        count = len(self._freed) if everything or kind in (messages.ORDER, messages.ROOM) else _MOST_FREED
        freed = self._freed[:count]
        del self._freed[: len(freed)]
        self._link.reply((protocol.SUPPLY, (kind, details, self._taken, freed)), [])
