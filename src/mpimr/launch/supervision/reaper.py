"""A small process between a script and its ``mpiexec``, which sees that nothing is left behind.

It kills everything under it when the launcher ends, when the driver asks, or when its own input
closes, as that does even if the script is killed outright.
"""

import math
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from mpimr.launch.job import ABORT_FILE, DRIVER_FILE, OUTCOME_FILE, SEATED_FILE
from mpimr.launch.supervision.processes import adopt_orphans, descendants, kill_descendants
from mpimr.launch.supervision.shm_cleanup import remove_litter

_POLL_SECONDS = 0.05
_STRAGGLING_SECONDS = 5.0


def main() -> None:
    folder, ranks_here, command = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    parent = os.getppid()
    adopt_orphans()
    launcher = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    ended = threading.Event()

    def watch() -> None:
        hopeless = _hopeless(folder, ranks_here)
        # A child that the script forked keeps the pipe open, so look at the parent as well.
        while not (select.select([0], [], [], _POLL_SECONDS)[0] or os.getppid() != parent):
            if (folder / ABORT_FILE).exists() or ("--with-ft" in command and next(hopeless)):
                break
        ended.set()

    def follow() -> None:
        launcher.wait()
        ended.set()

    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    threading.Thread(target=watch, daemon=True).start()
    threading.Thread(target=follow, daemon=True).start()
    descendants()  # loads psutil while the ranks start
    ended.wait()
    if launcher.returncode is None:
        _stop(launcher)
    kill_descendants()
    _reap()
    remove_litter(folder, launcher.pid)
    if os.getppid() != parent:
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(launcher.returncode % 256 if launcher.returncode is not None else 1)


def _hopeless(folder: Path, ranks_here: int) -> Iterator[bool]:
    """Whether to end ranks that outlive each other: they hang if one dies as they start or stop."""
    import psutil

    seen, due = set[int](), math.inf
    while not (folder / SEATED_FILE).exists() and not (folder / OUTCOME_FILE).exists():
        ranks = set()
        for process in descendants():
            with suppress(psutil.Error):
                words = process.cmdline()
                if words[:1] == [sys.executable] and words[-1] == str(folder) and "--with-ft" not in words:
                    ranks.add(process.pid)
        # A rank may die before it is ever seen. But those of one host are started together.
        due = min(due, time.monotonic() + _STRAGGLING_SECONDS) if 0 < len(ranks) < ranks_here else math.inf
        yield not seen <= ranks or time.monotonic() > due
        seen = ranks
    with suppress(OSError, psutil.Error):
        driver = psutil.Process(int((folder / DRIVER_FILE).read_text()))
        while driver.status() != psutil.STATUS_ZOMBIE:
            yield False
    last = time.monotonic() + (2 if (folder / OUTCOME_FILE).exists() else 0)
    while True:
        yield time.monotonic() > last


def _stop(launcher: "subprocess.Popen[bytes]") -> None:
    """Give the launcher a moment to end its ranks, and to remove their shared memory."""
    launcher.terminate()
    deadline = time.monotonic() + 2
    while launcher.returncode is None and time.monotonic() < deadline:
        time.sleep(0.01)


def _reap() -> None:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass
