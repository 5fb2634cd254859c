"""The arguments of ``run``: their defaults from the environment, and their checks."""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mpimr._errors import InputError, byte_count, whole_number

Hosts = tuple[tuple[str, int], ...]  # each host's name, with its number of workers

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}


@dataclass(frozen=True)
class Settings:
    workers: int | None = None
    threads: int = 1
    hosts: tuple[tuple[str, int], ...] | None = None  # each with its number of workers
    memory: int | None = None  # for each worker's shuffles
    share: str | None = None
    pool_size: int | None = None
    checkpoint: str | None = None
    checkpoint_every: int | float | None = None  # iterations, or seconds
    fault_tolerant: bool = False
    relaunches: int = 3
    round_timeout: float | None = None
    reproducible: bool = False
    trace: str | None = None
    quiet: bool = False
    interactive: bool = False  # whether a cancelled round breaks off its tasks

    @property
    def recovers_in_place(self) -> bool:
        """If MPI can. Windows do not survive a loss."""
        return self.fault_tolerant and self.share is None


def variable(name: str) -> str:
    return f"MPIMR_{name.upper()}"


def resolve_settings(given: Mapping[str, Any], only: Container[str] | None = None) -> Settings:
    """What is ``None`` or ``False`` is taken from the environment. Raises ``InputError``."""
    found = {}
    for name, check in _CHECKS.items():
        if only is not None and name not in only:
            continue
        if given.get(name) is not None and not (given[name] is False and check is _switch):
            found[name] = check(name, given[name])
        elif text := os.environ.get(variable(name)):
            found[name] = check(
                variable(name), int(text) if text.isdecimal() and check is not _path else text
            )
    if given.get("workers") is not None and given.get("hosts") is None:
        found.pop("hosts", None)
    settings = Settings(**found)
    if given.get("pool_size") is not None and settings.share is None:
        raise InputError("a pool size needs a share scheme: add --share (share=) master or worker")
    if settings.threads > 1 and settings.share is not None:
        raise InputError(
            "a share scheme hands a worker one task at a time, so it takes no --threads (threads=)"
        )
    if given.get("checkpoint_every") is not None and not (settings.checkpoint or settings.fault_tolerant):
        raise InputError("--checkpoint-every needs a folder: add --checkpoint (checkpoint=)")
    if given.get("hosts") is not None and given.get("workers") is not None:
        raise InputError("give workers or hosts, not both: a host is named with its workers, as in node1:4")
    return settings


def _share(name: str, value: Any) -> str:
    if value not in ("master", "worker"):
        raise InputError(f"{name} must be 'master' or 'worker', not {value!r}")
    return str(value)


def _path(name: str, value: Any) -> str:
    if not (isinstance(value, str | os.PathLike) and os.fspath(value)):
        raise InputError(f"{name} must be a path, not {value!r}")
    return os.path.expanduser(os.fspath(value))


def _switch(name: str, value: Any) -> bool:
    if value not in (0, 1):
        raise InputError(f"{name} must be {'0 or 1' if name.isupper() else 'True or False'}, not {value!r}")
    return bool(value)


def _duration(name: str, value: Any) -> float:
    found = re.fullmatch(r"(\d*\.?\d+(?:e-?\d+)?) *(s|m|min|h)?", str(value).strip())
    if not found or not float(found[1]):
        raise InputError(f"{name} must be a time, such as 30s, 5m or 1h, not {value!r}")
    return float(found[1]) * _SECONDS[found[2] or "s"]


def _interval(name: str, value: Any) -> int | float:
    if isinstance(value, str) and value.strip()[-1:].isalpha():
        return _duration(name, value)
    if not (str(value).isdecimal() and int(value)):
        raise InputError(f"{name} must be a number of iterations, or a time such as '30s', not {value!r}")
    return int(value)


def _hosts(name: str, value: Any) -> tuple[tuple[str, int], ...]:
    counts: dict[str, int] = {}
    items = value.split(",") if isinstance(value, str) else value if isinstance(value, Sequence) else ()
    for item in items or [""]:
        if not (found := re.fullmatch(r"(\w[\w.-]*)(?::([1-9]\d*))?", str(item).strip())):
            raise InputError(
                f"{name} must list hosts with their workers, as in node1:4,node2:4, not {value!r}"
            )
        counts[found[1]] = counts.get(found[1], 0) + int(found[2] or 1)
    return tuple(counts.items())


def _count(name: str, value: Any) -> int:
    return whole_number(name, value, 0)


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "workers": _count,
    "threads": lambda name, value: whole_number(name, value, 1),
    "hosts": _hosts,
    "memory": byte_count,
    "share": _share,
    "pool_size": byte_count,
    "checkpoint": _path,
    "checkpoint_every": _interval,
    "fault_tolerant": _switch,
    "relaunches": _count,
    "round_timeout": _duration,
    "reproducible": _switch,
    "trace": _path,
    "quiet": _switch,
}
