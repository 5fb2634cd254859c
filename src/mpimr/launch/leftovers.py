"""Making sure that the processes and threads which user code started do not outlive the run."""

import atexit
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from mpimr.launch.processes import adopt_orphans, descendants, kill_descendants
from mpimr.transport.world import finalize

_THREAD_GRACE_SECONDS = 1.0


class Leftovers:
    """Notes what runs in and under this process now, to tell later what user code added."""

    def __init__(self) -> None:
        self._threads = set(threading.enumerate())
        self._children = descendants() if _has_children() else []
        adopt_orphans()

    def kill_processes(self) -> None:
        if _has_children():
            kill_descendants(spare=self._children)

    def release(self) -> None:
        adopt_orphans(False)

    def abandon_threads(self, status: int) -> None:
        """Exit with ``status`` when the script ends, if those threads would keep the process alive."""
        threads = [thread for thread in set(threading.enumerate()) - self._threads if not thread.daemon]
        if threads:
            # Python joins threads before it runs atexit's functions; this hook alone comes earlier.
            threading._register_atexit(_exit_despite, threads, status)  # type: ignore[attr-defined]


@contextmanager
def handling(number: signal.Signals, handler: Any) -> Iterator[None]:
    """Handle a signal for a while, unless the script has its own plans for it."""
    previous = signal.getsignal(number)
    if threading.current_thread() is not threading.main_thread() or previous not in (
        signal.SIG_DFL,
        signal.default_int_handler,
    ):
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
            stream.flush()


def _has_children() -> bool:
    """Quicker than listing them, which needs psutil and a look at every process."""
    if not hasattr(os, "waitid"):
        return True
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True


def _exit_despite(threads: list[threading.Thread], status: int) -> None:
    deadline = time.monotonic() + _THREAD_GRACE_SECONDS
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    if any(thread.is_alive() for thread in threads):
        atexit._run_exitfuncs()
        flush_output()
        kill_descendants()
        finalize()
        os._exit(1 if hasattr(sys, "last_value") else status)
