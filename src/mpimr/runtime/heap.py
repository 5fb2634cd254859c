"""glibc keeps most of the memory that a process frees, for that process alone, unless it is told."""

import ctypes
from contextlib import suppress


def give_back_memory() -> None:
    with suppress(AttributeError, OSError):  # another C library
        ctypes.CDLL(None).malloc_trim(0)
