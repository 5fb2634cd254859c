"""Replies climb a tree of workers, so that the driver hears from two, however many there are."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from mpimr import protocol
from mpimr.comm.transport import Message, WorkerTransport
from mpimr.serialize.payload import Payload, copy_payload, nbytes

# More than this goes straight to the driver: copying it at each level would cost more than its message.
_MOST_BYTES = 64 << 10

Merge = Callable[[list[Message]], Message]


class Bundle(NamedTuple):
    """The replies of some workers. Merged replies stand under the first of theirs."""

    workers: int
    failed: bool
    replies: dict[int, Message]

    def joined(self, other: "Bundle") -> "Bundle":
        return Bundle(self.workers + other.workers, self.failed or other.failed, self.replies | other.replies)

    def message(self) -> Message:
        entries = [(worker, head, len(payloads)) for worker, (head, payloads) in self.replies.items()]
        payloads = [payload for _, own in self.replies.values() for payload in own]
        return (protocol.DONE, (self.workers, self.failed, entries)), payloads

    @classmethod
    def of(cls, summary: Any, payloads: list[Payload]) -> "Bundle":
        (workers, failed, entries), replies, start = summary, {}, 0
        for worker, head, count in entries:
            replies[worker] = head, payloads[start : start + count]
            start += count
        return cls(workers, failed, replies)


def hand_in(transport: WorkerTransport, reply: Message | None, merge: Merge | None) -> None:
    """Answer a command; with ``None``, say that it failed."""
    bundle = Bundle(1, reply is None, {} if reply is None else {max(transport.rank - 1, 0): reply})
    if transport.parent == 0 and not transport.children:
        transport.reply(*bundle.message())
        return
    bundle = bundle if merge else _lightened(transport, bundle)
    for child in transport.children:
        (_, summary), payloads = transport.receive_from(child)
        bundle = bundle.joined(Bundle.of(summary, payloads))
    if merge and len(bundle.replies) > 1 and not bundle.failed:
        # If this fails, the driver will fail at it too, and it knows which partition to blame.
        with suppress(Exception, SystemExit):
            copies = [(head, list(map(copy_payload, payloads))) for head, payloads in bundle.replies.values()]
            bundle = bundle._replace(replies={min(bundle.replies): merge(copies)})
    bundle = bundle if merge else _lightened(transport, bundle)
    if transport.parent or bundle.workers:
        transport.send_to(transport.parent, *bundle.message())


def _lightened(transport: WorkerTransport, bundle: Bundle) -> Bundle:
    if sum(nbytes(payload) for _, payloads in bundle.replies.values() for payload in payloads) <= _MOST_BYTES:
        return bundle
    transport.reply(*bundle.message())
    return Bundle(0, False, {})
