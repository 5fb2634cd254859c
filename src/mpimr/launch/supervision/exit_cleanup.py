"""Making sure that the processes and threads which user code started do not outlive the run."""

import atexit
import os
import sys
import threading
import time
from contextlib import suppress
from typing import Self

from mpimr.comm.world import finalize
from mpimr.launch.supervision.orphan_killer import OrphanKiller
from mpimr.launch.supervision.processes import adopt_orphans, descendants, kill_descendants

_THREAD_GRACE_SECONDS = 1.0


class ExitCleanup:
    """Notes what runs in and under this process now, to tell later what user code added."""

    def __init__(self, on_rank: bool) -> None:
        self._threads = set(threading.enumerate())
        self._children = descendants() if _has_children() else []
        self._sweeper = OrphanKiller() if on_rank else None
        adopt_orphans()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._dismiss_sweeper()
        adopt_orphans(False)

    def clear(self, status: int) -> None:
        """Kill the new processes. If new threads hold up the script's end, exit with ``status``."""
        self._dismiss_sweeper()
        if _has_children():
            kill_descendants(spare=self._children)
        if threads := self._new_threads():
            _before_joining_threads(_exit_despite, threads, status)

    def clear_if_fatal(self, error: BaseException, status: int) -> None:
        """The same, but only if ``error`` goes on to end the script: its caller may yet handle it."""
        self._dismiss_sweeper()
        children = (
            [child for child in descendants() if child not in self._children] if _has_children() else []
        )
        threads = self._new_threads()

        def at_exit() -> None:
            if isinstance(error, SystemExit) or getattr(sys, "last_value", None) is error:
                kill_descendants(spare=[child for child in descendants() if child not in children])
                _exit_despite(threads, status)

        if children or threads:
            _before_joining_threads(at_exit)

    def _dismiss_sweeper(self) -> None:
        if self._sweeper is not None:
            self._sweeper.dismiss()

    def _new_threads(self) -> list[threading.Thread]:
        return [thread for thread in set(threading.enumerate()) - self._threads if not thread.daemon]


# Python joins threads before it runs atexit's functions; this hook alone comes earlier.
_before_joining_threads = threading._register_atexit  # type: ignore[attr-defined]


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
        time.sleep(0.3)  # MPICH's launcher takes an exit right after that for a crash, and loses the status
        os._exit(status or hasattr(sys, "last_value"))  # which an uncaught exception sets
