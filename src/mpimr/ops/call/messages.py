"""The command of ``on_workers``."""

from dataclasses import dataclass

from mpimr.protocol import Command, Reply


@dataclass
class Call(Command[Reply]):
    """Call a function without arguments. The reply's one payload is its result."""

    function: int
