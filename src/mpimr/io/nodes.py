"""Host names, and the paths of files that lie on the local disks of particular hosts."""

import os
import socket
from typing import Any, Self

Copies = tuple[tuple[str, str], ...]  # (host, path there), the first replica first


def this_host() -> str:
    """Return the name by which partition files know this host."""
    return os.environ.get("MPIMR_HOST") or socket.gethostname()


def same_host(one: str, other: str) -> bool:
    """Tell whether two host names agree, where either may lack its domain."""
    one, other = f"{one.lower()}.", f"{other.lower()}."
    return one.startswith(other) or other.startswith(one)


class NodePath(str):
    """The path of a file that has copies on some hosts. Wherever it is unpickled, it names the copy there."""

    copies: Copies

    def __new__(cls, copies: Copies) -> Self:
        here = this_host()
        _, first_path = copies[0]
        self = super().__new__(
            cls, next((path for host, path in copies if same_host(host, here)), first_path)
        )
        self.copies = copies
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return NodePath, (self.copies,)


def holders(path: str | None) -> tuple[str, ...] | None:
    """Return the hosts that can read ``path``, or ``None`` if all can."""
    return tuple(host for host, _ in path.copies) if isinstance(path, NodePath) else None
