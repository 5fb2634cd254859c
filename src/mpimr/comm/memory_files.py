"""Memory that the processes of one user on one Linux host can share.

It has no name in any file system, so nothing is left of it when they end, however they do, and the size of
``/dev/shm`` is no limit. Unlike an MPI window it outlives a dead rank, and lasts while an array refers to it.
"""

import ctypes
import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

_CLOSE_ON_EXEC = 1


class Address(NamedTuple):
    process: int
    descriptor: int
    inode: int


def _create() -> int:
    """Through the C library, since conda's builds of Python lack ``os.memfd_create``."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"mpimr", _CLOSE_ON_EXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


@contextmanager
def offered(size: int) -> Iterator[Address]:
    """Make new memory, to which processes can attach until the block ends."""
    descriptor = _create()
    try:
        os.ftruncate(descriptor, size)
        yield Address(os.getpid(), descriptor, os.fstat(descriptor).st_ino)
    finally:
        os.close(descriptor)


def attach(address: Address) -> mmap.mmap:
    """Raises ``OSError`` if it is out of reach, as from another container."""
    path = f"/proc/{address.process}/fd/{address.descriptor}"
    if os.stat(path).st_ino != address.inode or "memfd:mpimr" not in os.readlink(path):
        raise FileNotFoundError(path)
    with open(path, "r+b", buffering=0) as file:
        return mmap.mmap(file.fileno(), 0, mmap.MAP_SHARED | getattr(mmap, "MAP_POPULATE", 0))


@contextmanager
def sample() -> Iterator[Address | None]:
    """A page by which others can tell whether they can share this process's memory."""
    with ExitStack() as stack:
        address = None
        if os.environ.get("MPIMR_SHARED_MEMORY") != "0":
            with suppress(AttributeError, OSError):  # not Linux
                address = stack.enter_context(offered(mmap.PAGESIZE))
        yield address


def reachable(address: Address | None) -> bool:
    with suppress(OSError):
        return address is not None and attach(address).close() is None  # type: ignore[func-returns-value]
    return False
