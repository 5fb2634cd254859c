"""Hides from mpimr what Linux has and macOS lacks, in every Python that has this directory on its path.

Functions are hidden from all Python code. Files and ``sys.platform`` are hidden only from mpimr's own calls,
since psutil and others need them here, and have other means on macOS.
"""

import ctypes
import errno
import mmap
import os
import sys

for name in (
    *("memfd_create", "sched_getaffinity", "sched_setaffinity", "waitid", "pidfd_open"),
    *("posix_fallocate", "posix_fadvise", "fdatasync", "O_TMPFILE", "O_DIRECT"),
):
    vars(os).pop(name, None)
del mmap.MAP_POPULATE

STANDARD_LIBRARY = (os.path.dirname(os.__file__), "<frozen ", __file__)


def hiding_symbols(lookup):
    def wrapper(library, name):
        if name in ("memfd_create", "prctl", "malloc_trim", "sched_setaffinity"):
            raise AttributeError(name)
        return lookup(library, name)

    return wrapper


def is_mpimr(frame):
    return frame.f_globals.get("__name__", "").partition(".")[0] == "mpimr"


def refuse_linux_path(path):
    """Raise if mpimr, directly or through the standard library, reaches for one of Linux's own files."""
    if isinstance(path, str | os.PathLike) and str(path).startswith(("/proc", "/sys", "/dev/shm")):
        frame = sys._getframe()
        while frame.f_back and frame.f_code.co_filename.startswith(STANDARD_LIBRARY):
            if "site-packages" in frame.f_code.co_filename:
                break
            frame = frame.f_back
        if is_mpimr(frame):
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def hiding_paths(function):
    def wrapper(path, *arguments, **options):
        refuse_linux_path(path)
        return function(path, *arguments, **options)

    return wrapper


def audit(event, arguments):
    if event in ("open", "os.listdir", "os.scandir"):
        refuse_linux_path(arguments[0])


class Platform(str):
    """Equals "darwin" when mpimr compares it, and "linux" for all others."""

    __hash__ = str.__hash__

    def __eq__(self, other):
        return other == ("darwin" if is_mpimr(sys._getframe(1)) else "linux")

    def __ne__(self, other):
        return other != ("darwin" if is_mpimr(sys._getframe(1)) else "linux")


ctypes.CDLL.__getitem__ = hiding_symbols(ctypes.CDLL.__getitem__)
os.stat, os.readlink, os.statvfs = map(hiding_paths, (os.stat, os.readlink, os.statvfs))
sys.addaudithook(audit)
sys.platform = Platform("linux")
