"""The exceptions that mpimr raises, shared by every layer."""

import operator
import re
from collections.abc import Callable
from typing import Any

from mpimr._text import printable


# Marks an argument within a message: its name, and the value that is suggested for it.
_ARGUMENT = re.compile("\ue000([^\ue001]*)\ue001([^\ue002]*)\ue002")
_MAX_MESSAGE_CHARACTERS = 1900


def argument(name: str, value: object = None) -> str:
    """Mark an argument in the message of an ``InputError``, so that the command line can name its option.

    ``argument("max_iter")`` is shown as ``max_iter`` or ``--max-iter``, and ``argument("errors", "replace")``
    as ``errors="replace"`` or ``--errors replace``.
    """
    shown = "" if value is None else f'"{value}"' if isinstance(value, str) else repr(value)
    return f"\ue000{name}\ue001{shown}\ue002"


def as_keyword(name: str, value: str) -> str:
    """Spell a marked argument as in Python."""
    return f"{name}={value}" if value else name


def spell_arguments(template: str, spell: Callable[[str, str], str] = as_keyword) -> str:
    """Return a message in which ``spell(name, value)`` stands for each marked argument."""
    return printable(_ARGUMENT.sub(lambda marked: spell(*marked.groups()), template))


class InputError(ValueError):
    """An input file or an argument is unusable. The message is one line: where, and why."""

    __module__ = "mpimr"

    def __init__(self, message: str = "") -> None:
        template = message._template if isinstance(message, InputError) else str(message)
        if len(template) > _MAX_MESSAGE_CHARACTERS:  # it may hold paths and names of any length
            template = f"{template[:1200]} ... {template[-600:]}"
        self._template: str = template
        super().__init__(spell_arguments(template))


class MpimrWarning(UserWarning):
    """The category of mpimr's warnings."""

    __module__ = "mpimr"


class LaunchError(RuntimeError):
    """The ranks could not be started, or ended without finishing the run."""

    __module__ = "mpimr"


class RankLostError(LaunchError):
    """A rank died or is stuck, so starting again may help. ``suspect`` names a task that may be the cause."""

    def __init__(self, message: str, suspect: str | None = None) -> None:
        super().__init__(message)
        self.suspect = suspect


SUSPENDED_STATUS = 75  # EX_TEMPFAIL


class Suspended(SystemExit):
    """Ends a run that was warned of its time limit, once it has saved its state."""

    def __init__(self) -> None:
        super().__init__(SUSPENDED_STATUS)


class DiskError(OSError):
    """A worker's disk let mpimr down. No user code is at fault, so the driver raises a plain ``OSError``."""


class TaskError(RuntimeError):
    """User code failed on a worker. The exception's traceback continues into that code.

    ``partition`` is the index of the partition and ``source`` its file; either is ``None`` where
    there is none. ``remote_traceback`` is the text that the worker on ``rank`` would have printed.
    """

    __module__ = "mpimr"

    def __init__(
        self,
        message: str,
        partition: int | None = None,
        source: str | None = None,
        rank: int = 0,
        remote_traceback: str = "",
    ) -> None:
        super().__init__(message)
        self.partition = partition
        self.source = source
        self.rank = rank
        self.remote_traceback = remote_traceback


def whole_number(name: str, value: Any, least: int) -> int:
    """Return the argument ``name`` as an ``int``, or raise ``InputError``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{argument(name)} must be a whole number of at least {least}, not {value!r}")
    return operator.index(value)


def check_tolerance(tol: float) -> None:
    if not 0 <= tol < float("inf"):
        raise InputError(f"{argument('tol')} must be zero or a positive number, not {tol}")


def byte_count(name: str, value: Any) -> int:
    """Return the argument ``name``, a number of bytes or a text such as ``"200MB"``, as an ``int``."""
    found = re.fullmatch(r"(\d+\.?\d*(?:e\+?\d\d?)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    count = float(found[1]) * (1024 if found[3] else 1000) ** " kmgt".index(found[2] or " ") if found else 0
    if count < 1000:  # a bare 200 was surely meant as megabytes
        raise InputError(
            f"{argument(name)} must be a size of at least 1kB, such as 200MB or 4GiB, not {value!r}"
        )
    return int(count)
