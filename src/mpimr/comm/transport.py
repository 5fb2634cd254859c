"""What the runtime asks of a transport: the driver's end and a worker's end of one link.

Workers are numbered from 0. A dense buffer is either float64, and summed, or int64, and reduced to
its maximum.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from mpimr.serialize.payload import Payload

# The head is built of plain values, so that it can be read even where a parcel cannot be unpacked.
Message = tuple[Any, list[Payload]]


@dataclass(slots=True)
class Traffic:
    messages: int = 0
    sent: int = 0  # bytes
    received: int = 0

    def take(self) -> tuple[int, int, int]:
        counts = self.messages, self.sent, self.received
        self.messages = self.sent = self.received = 0
        return counts


class Collectives(Protocol):
    """Collectives of the workers alone. All of them must make the same calls."""

    def maximum(self, values: NDArray[np.int64]) -> None:
        """In place."""

    def total(self, own: NDArray[Any]) -> NDArray[Any]:
        """Return the sum of flat arrays, which may be ``own``, changed."""

    def joined(
        self, own: Mapping[int, NDArray[np.uint8]], sizes: Sequence[int], owners: Sequence[int]
    ) -> NDArray[np.uint8]:
        """Return all pieces in order. Each has a size, and a worker that has it."""

    def shed(self) -> None:
        """Give back spare memory. This one is no collective."""


class DriverTransport(Protocol):
    workers: int

    def count(self, traffic: Traffic | None) -> None:
        """From now on add this rank's traffic to that; or with ``None``, cease to."""

    def broadcast(self, head: Any, payloads: list[Payload]) -> None:
        """Send one command to every worker."""

    def send(self, worker: int, head: Any, payloads: list[Payload]) -> None:
        """Send one worker its own part of the command just broadcast."""

    def start_reduce(self, dense: NDArray[Any]) -> Callable[[], bool]:
        """Begin to combine the workers' buffers into ``dense``. Poll the result until it is true."""

    def poll(self) -> tuple[int, Message] | None:
        """Return a worker's number and its next reply, if any has arrived."""

    def cancel(self, after: int) -> None:
        """Tell every worker to skip the partitions above ``after``. At most once a round."""


class WorkerTransport(Protocol):
    rank: int
    collectives: Collectives
    parent: int
    """The rank to which this one passes replies, with those of the ranks ``children``."""
    children: Sequence[int]

    def count(self, traffic: Traffic | None) -> None:
        """As the driver's."""

    def send_to(self, rank: int, head: Any, payloads: list[Payload]) -> None: ...

    def receive_from(self, rank: int) -> Message: ...

    def exchange(self, outgoing: Callable[[int], Iterable[Message]]) -> Iterator[Message]:
        """Send each other worker its ``outgoing`` messages, and yield those sent here.

        All workers call this together, and must run it to its end. One message each way is in flight
        at a time. No head may be ``None``. A link may also pass this worker's own messages back to it.
        """

    def receive_own(self) -> Message:
        """Wait for what the driver sent to this worker alone."""

    def reply(self, head: Any, payloads: list[Payload]) -> None:
        """Send a message to the driver. Replies arrive in the order in which they were sent."""

    def reduce(self, dense: NDArray[Any]) -> None:
        """Contribute to the driver's reduction."""

    def cancelled_after(self) -> int | None:
        """Return the argument of the driver's ``cancel``, once it has arrived."""

    def is_loss(self, error: BaseException) -> bool:
        """Whether an exception is the link's own, and says that some rank has died."""

    def clear_cancel(self) -> None:
        """Wait for a cancellation that is known to have been sent, and forget it."""
