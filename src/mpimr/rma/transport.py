"""The link under a share scheme: all that tasks produce goes through the pools.

Commands, broadcast values and short notices remain ordinary messages.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray

from mpimr.comm.communicators import Communicators
from mpimr.comm.mpi import MpiDriver, MpiWorker
from mpimr.comm.transport import Message
from mpimr.comm.waiting import wait
from mpimr.rma import ring
from mpimr.rma.pools import Pools
from mpimr.serialize.payload import Payload, nbytes

# The heads of the notices of a reply, and of a worker's part in a reduction.
_REPLY, _DENSE = "pooled reply", "pooled reduction"


class RmaDriver(MpiDriver):
    def __init__(self, comm: MPI.Intracomm, groups: Communicators, pools: Pools) -> None:
        super().__init__(comm, groups)
        self._pool, self._meter = pools.output, pools.meter
        self._replies: deque[tuple[int, Message]] = deque()
        self._unreduced: dict[int, ring.Notice] = {}

    def broadcast(self, head: Any, payloads: list[Payload]) -> None:
        with self._meter("sync"):
            super().broadcast(head, payloads)
        self._count(range(self.workers), payloads)

    def send(self, worker: int, head: Any, payloads: list[Payload]) -> None:
        with self._meter("sync"):
            super().send(worker, head, payloads)
        self._count([worker], payloads)

    def start_reduce(self, dense: NDArray[Any]) -> Callable[[], bool]:
        combine = np.add if dense.dtype == np.float64 else np.maximum
        turn = 0  # in the order of the workers, so that a sum does not depend on who was first

        def finished() -> bool:
            nonlocal turn
            self._listen()
            while turn in self._unreduced:
                _, ((_, (buffer,)),) = ring.read(self._pool, turn, self._unreduced.pop(turn), self._meter)
                with self._meter("compute"), np.errstate(all="ignore"):
                    combine(dense, np.frombuffer(buffer, dense.dtype), out=dense)
                turn += 1
            return turn == self.workers

        return finished

    def poll(self) -> tuple[int, Message] | None:
        if not self._replies:
            self._listen()
        return self._replies.popleft() if self._replies else None

    def _listen(self) -> None:
        while self._arrived(MPI.ANY_SOURCE):
            with self._meter("sync"):
                worker, message = self._status.Get_source() - 1, self._receive()
                kind, notice = message[0]
            if kind == _DENSE:
                self._unreduced[worker] = notice
                continue
            if kind == _REPLY:
                with self._meter("output_read"):
                    message = ring.read(self._pool, worker, notice, self._meter)
            self._replies.append((worker, message))

    def _count(self, workers: Iterable[int], payloads: list[Payload]) -> None:
        if size := sum(map(nbytes, payloads)):
            for worker in workers:
                self._meter.crossed[0, worker + 1] += size


class RmaWorker(MpiWorker):
    """A reply with parcels must be the last of its command: the next command shows that it was read."""

    def __init__(self, comm: MPI.Intracomm, groups: Communicators, pools: Pools) -> None:
        super().__init__(comm, groups)
        self.parent, self.children = 0, ()  # each has its own part of the output pool
        self._pools, self._meter = pools, pools.meter
        self._output = ring.Writer(pools.output, self.rank - 1, pools.meter)
        self._intermediate = ring.Writer(pools.intermediate, self.rank - 1, pools.meter)

    def receive_own(self) -> Message:
        with self._meter("idle"):
            return super().receive_own()

    def reply(self, head: Any, payloads: list[Payload]) -> None:
        if payloads:
            self._hand_in(_REPLY, (head, payloads))
        else:
            with self._meter("sync"):
                self._send(0, head, [])

    def reduce(self, dense: NDArray[Any]) -> None:
        self._hand_in(_DENSE, (None, [(None, [dense.view(np.uint8).data])]))

    def _hand_in(self, kind: str, message: Message) -> None:
        self.reply((kind, self._output.begin(message)), [])
        self._output.finish(until_read=False)

    def exchange(self, outgoing: Callable[[int], Iterable[Message]]) -> Iterator[Message]:
        """Under master share no intermediate data stays with a worker, not even that for itself."""
        workers, me = self._comm.Get_size() - 1, self.rank - 1
        for step in range(0 if self._pools.on_master else 1, workers):
            target, source = (me + step) % workers, (me - step) % workers
            yield from self._trade(target, iter(outgoing(target)), source)

    def _trade(self, target: int, messages: Iterator[Message], source: int) -> Iterator[Message]:
        """Write and read in lockstep. ``None`` for a notice ends each direction."""
        writer, pool = self._intermediate, self._pools.intermediate
        sending = receiving = True
        while sending or receiving:
            requests = []
            if sending:
                message = next(messages, None)
                requests = self._post(target + 1, message and writer.begin(message), [])
                sending = message is not None
            if receiving:
                with self._meter("idle"):
                    while not self._arrived(source + 1):  # the target may be reading already
                        wait(lambda: self._arrived(source + 1) or writer.step())
                    notice, _ = self._receive()
                if receiving := notice is not None:
                    arrival = ring.read(pool, source, notice, self._meter, writer.step)
            if sending:
                writer.finish(until_read=True)
            with self._meter("idle"):
                self._complete(requests)
            if receiving:
                yield arrival
