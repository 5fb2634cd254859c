"""The reaper: a small process between a script and its ``mpiexec``, which leaves no process behind.

It kills everything below it when the launcher ends, when the driver asks for that, or when its own standard
input closes, which happens even if the script is killed outright.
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

from mpimr.launch.job import ABORT_FILE, DRIVER_FILE, OUTCOME_FILE, STARTED_FILE
from mpimr.launch.supervision.processes import adopt_orphans, descendants, kill_descendants, live_status
from mpimr.launch.supervision.shm_cleanup import remove_mpi_files

_POLL_SECONDS = 0.05
_MAX_START_SPREAD_SECONDS = 5.0  # from the start of a host's first rank to that of its last
_EXIT_GRACE_SECONDS = 2.0


def main() -> None:
    """The arguments are the job's directory, the number of ranks on this host, and the launcher's command."""
    directory, local_ranks, command = Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    script_pid = os.getppid()
    adopt_orphans()
    launcher = subprocess.Popen(command, stdin=subprocess.DEVNULL)
    ended = threading.Event()

    def watch_job() -> None:
        stranded = _poll_for_stranded_ranks(directory, local_ranks)
        # A child that the script forked keeps the pipe open, so look at the parent as well.
        while not select.select([0], [], [], _POLL_SECONDS)[0] and os.getppid() == script_pid:
            if (directory / ABORT_FILE).exists() or ("--with-ft" in command and next(stranded)):
                break
        ended.set()

    def watch_launcher() -> None:
        launcher.wait()
        ended.set()

    signal.signal(signal.SIGTERM, lambda *_: ended.set())
    threading.Thread(target=watch_job, daemon=True).start()
    threading.Thread(target=watch_launcher, daemon=True).start()
    descendants()  # loads psutil while the ranks start
    ended.wait()
    if launcher.returncode is None:
        _terminate(launcher)
    kill_descendants()
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG) != (0, 0):
            pass
    remove_mpi_files(directory, launcher.pid)
    if os.getppid() != script_pid:  # the script is gone, and cannot do this itself
        shutil.rmtree(directory, ignore_errors=True)
    os._exit(1 if launcher.returncode is None else launcher.returncode % 256)


def _poll_for_stranded_ranks(directory: Path, local_ranks: int) -> Iterator[bool]:
    """For each poll, yield whether the ranks of a ULFM job must be killed.

    Its launcher never does that, but the ranks may hang if one dies before ``main`` begins, or once the
    driver has ended.
    """
    seen: set[int] = set()
    deadline = math.inf
    while not (directory / STARTED_FILE).exists() and not (directory / OUTCOME_FILE).exists():
        running = _rank_pids(directory)
        # A rank may die before it is ever seen. It then shows by the count, which stays short.
        incomplete = 0 < len(running) < local_ranks
        deadline = min(deadline, time.monotonic() + _MAX_START_SPREAD_SECONDS) if incomplete else math.inf
        yield not seen <= running or time.monotonic() > deadline
        seen = running

    with suppress(OSError):  # the driver removes the file as it ends
        driver_pid = int((directory / DRIVER_FILE).read_text())
        while live_status(driver_pid):
            yield False

    deadline = time.monotonic() + (_EXIT_GRACE_SECONDS if (directory / OUTCOME_FILE).exists() else 0)
    while True:
        yield time.monotonic() > deadline


def _rank_pids(directory: Path) -> set[int]:
    """The ranks on this host: the Python processes whose last argument is the job's directory."""
    import psutil

    pids = set()
    for process in descendants():
        with suppress(psutil.Error):
            words = process.cmdline()
            if words[:1] == [sys.executable] and words[-1] == str(directory) and "--with-ft" not in words:
                pids.add(process.pid)
    return pids


def _terminate(launcher: "subprocess.Popen[bytes]") -> None:
    """Give the launcher a moment to end its ranks, and to remove their shared memory."""
    launcher.terminate()
    deadline = time.monotonic() + _EXIT_GRACE_SECONDS
    while launcher.returncode is None and time.monotonic() < deadline:
        time.sleep(0.01)
