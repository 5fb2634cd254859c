"""Both ends of a link in one process, for ``workers=0``."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr.comm.transport import Collectives, Message, Traffic
from mpimr.serialize.payload import Payload, copy_payload


class SingleWorkerCollectives:
    """The ``Collectives`` of the only worker."""

    def maximum(self, values: NDArray[np.int64]) -> None:
        pass

    def total(self, own: NDArray[Any]) -> NDArray[Any]:
        return own

    def joined(
        self, own: Mapping[int, NDArray[np.uint8]], sizes: Sequence[int], owners: Sequence[int]
    ) -> NDArray[np.uint8]:
        return np.concatenate([own[index] for index in sorted(own)])

    def shed(self) -> None:
        pass


class LocalTransport:
    """Runs ``handler`` on a command when the driver first waits for the answer.

    Parcels are copied, as MPI would copy them, so that driver and worker never share an array.
    """

    workers = 1
    rank = parent = 0
    children: Sequence[int] = ()
    collectives: Collectives = SingleWorkerCollectives()
    handler: Callable[[Any, list[Payload]], None]
    listener: Callable[[], None]  # told of each reply at once, as the driver cannot poll during a task

    def __init__(self) -> None:
        self._to_worker: deque[Message] = deque()
        self._to_driver: deque[Message] = deque()

    def clear(self) -> None:
        """Drop all that is under way."""
        self._to_worker.clear()
        self._to_driver.clear()

    def count(self, traffic: Traffic | None) -> None:
        """Nothing travels."""

    def send_to(self, rank: int, head: Any, payloads: list[Payload]) -> None:
        self.reply(head, payloads)

    def receive_from(self, rank: int) -> Message:
        return self.receive_own()

    def broadcast(self, head: Any, payloads: list[Payload]) -> None:
        self._to_worker.append(_copy(head, payloads))

    def send(self, worker: int, head: Any, payloads: list[Payload]) -> None:
        self._to_worker.append(_copy(head, payloads))

    def start_reduce(self, dense: NDArray[Any]) -> Callable[[], bool]:
        self._dense = dense
        return self._serve

    def poll(self) -> tuple[int, Message] | None:
        self._serve()
        return (0, self._to_driver.popleft()) if self._to_driver else None

    def cancel(self, after: int) -> None:
        """Nothing is running whenever the driver is."""

    def exchange(self, outgoing: Callable[[int], Iterable[Message]]) -> Iterator[Message]:
        return iter(())  # there is no other worker

    def receive_own(self) -> Message:
        return self._to_worker.popleft()

    def reply(self, head: Any, payloads: list[Payload]) -> None:
        self._to_driver.append(_copy(head, payloads))
        self.listener()

    def reduce(self, dense: NDArray[Any]) -> None:
        np.copyto(self._dense, dense)

    def cancelled_after(self) -> int | None:
        return None

    def is_loss(self, error: BaseException) -> bool:
        return False

    def clear_cancel(self) -> None:
        """``cancel`` sends nothing."""

    def _serve(self) -> bool:
        if self._to_worker:
            self.handler(*self._to_worker.popleft())
        return True


def _copy(head: Any, payloads: list[Payload]) -> Message:
    return head, [copy_payload(payload) for payload in payloads]
