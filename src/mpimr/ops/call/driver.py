"""The driver's side of ``on_workers``."""

from collections.abc import Callable
from typing import Any

from mpimr.driver.dispatcher import Dispatcher
from mpimr.ops.call.messages import Call
from mpimr.serialize.payload import deserialize_writable


def call_on_workers(dispatcher: Dispatcher, fn: Callable[[], Any]) -> list[Any]:
    """Return each worker's result."""
    replies = dispatcher.ask(Call(dispatcher.functions.id_of(fn)))
    return [deserialize_writable(*reply.payloads) for reply in replies]
