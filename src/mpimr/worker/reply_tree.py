"""Passing replies up a binary tree of workers, so that the driver hears from two, however many there are."""

import copy
from collections.abc import Callable
from contextlib import suppress

from mpimr.comm.transport import WorkerTransport
from mpimr.protocol import Replies, Reply
from mpimr.serialize.payload import copy_payload, nbytes

# Larger replies go straight to the driver: copying them at each level would cost more than their message.
_MAX_RELAYED_BYTES = 64 << 10


def send_reply(
    transport: WorkerTransport, reply: Reply | None, merge: Callable[[list[Reply]], Reply] | None
) -> None:
    """Answer a command, together with this worker's children. ``None`` says that it failed here."""
    replies = Replies(1, reply is None, {} if reply is None else {transport.worker: reply})
    if transport.parent == 0 and not transport.children:
        transport.send_to(0, *replies.to_message())
        return
    if merge is None:
        replies = _send_directly_if_large(transport, replies)
    for child in transport.children:
        replies.add_message(*transport.receive_from(child))
    if merge is None:
        replies = _send_directly_if_large(transport, replies)
    elif len(replies.by_worker) > 1 and not replies.failed:
        # If merging fails here, it will fail on the driver too, which knows which partition to name.
        with suppress(Exception, SystemExit):
            merged = merge([_copy(reply) for reply in replies.by_worker.values()])
            replies.by_worker = {min(replies.by_worker): merged}
    if transport.parent or replies.workers:
        transport.send_to(transport.parent, *replies.to_message())


def _send_directly_if_large(transport: WorkerTransport, replies: Replies) -> Replies:
    """Return what is left to pass up the tree."""
    size = sum(nbytes(payload) for reply in replies.by_worker.values() for payload in reply.payloads)
    if size <= _MAX_RELAYED_BYTES:
        return replies
    transport.send_to(0, *replies.to_message())
    return Replies()


def _copy(reply: Reply) -> Reply:
    """A merge may change its inputs in place, and then fail."""
    duplicate = copy.copy(reply)
    duplicate.payloads = [copy_payload(payload) for payload in reply.payloads]
    return duplicate
