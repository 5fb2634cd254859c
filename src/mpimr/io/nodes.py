"""Files that lie on the local disks of particular hosts."""

import os
import socket
from typing import Any, Self

Copies = tuple[tuple[str, str], ...]  # (host, path there), the first replica first


def this_host() -> str:
    return os.environ.get("MPIMR_HOST") or socket.gethostname()


def same_host(one: str, other: str) -> bool:
    """Whether two names agree, where either may lack its domain."""
    one, other = f"{one.lower()}.", f"{other.lower()}."
    return one.startswith(other) or other.startswith(one)


class NodePath(str):
    """The path of a file that has copies on some hosts. Wherever it is unpickled, it names the copy there."""

    copies: Copies

    def __new__(cls, copies: Copies) -> Self:
        here = this_host()
        self = super().__new__(cls, next((p for host, p in copies if same_host(host, here)), copies[0][1]))
        self.copies = copies
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return NodePath, (self.copies,)


def holders(path: str | None) -> tuple[str, ...] | None:
    """The hosts that can read ``path``; ``None`` if all can."""
    return tuple(host for host, _ in path.copies) if isinstance(path, NodePath) else None
