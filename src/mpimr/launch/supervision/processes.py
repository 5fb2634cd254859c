"""Starting helper processes, handling signals, and finding and ending descendants."""

import ctypes
import signal
import sys
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_PR_SET_CHILD_SUBREAPER = 36


def python_running(module: str) -> list[str]:
    """The command that calls ``main`` of a module here, even if only this process has mpimr on its path."""
    root = str(Path(__file__).parents[3])
    code = f"import sys; sys.path.append({root!r}); from mpimr.launch.{module} import main; main()"
    return [sys.executable, "-P", "-c", code]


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


def adopt_orphans(adopt: bool = True) -> None:
    """On Linux, keep descendants in this process's tree even if they daemonise."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, int(adopt), 0, 0, 0)


def descendants() -> list[Any]:
    """The live descendants of this process, as ``psutil.Process`` objects."""
    import psutil

    found = []
    with suppress(psutil.Error):
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    found.append(process)
    return found


def kill_descendants(spare: Collection[Any] = ()) -> None:
    """Kill them, again and again, until none is left or two seconds have passed."""
    import psutil

    deadline = time.monotonic() + 2
    while (victims := [p for p in descendants() if p not in spare]) and time.monotonic() < deadline:
        for victim in victims:
            with suppress(psutil.Error):
                victim.kill()
        time.sleep(0.005)
