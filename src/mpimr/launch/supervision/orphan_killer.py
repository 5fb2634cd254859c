"""The orphan killer: one process on each host, which kills the children of a rank that dies in a run.

Such children would run on, and may hold pipes whose closing the launcher waits for. A child that was only
forked is found by the rank's process group. Any other may have left that group, so each rank also puts a
random mark in its environment, which the programs that it starts inherit.
"""

import os
import signal
import sys
import time
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from mpimr.launch.environment import RANK_MARK
from mpimr.launch.supervision.processes import kill_all, live_status, start_detached

if TYPE_CHECKING:
    import psutil

    from mpimr.comm.world import World

_POLL_SECONDS = 0.5


class OrphanKiller:
    """A rank's handle on the orphan killer. All ranks create theirs together; a host's first starts it."""

    def __init__(self, world: "World") -> None:
        self.mark = os.urandom(16).hex()
        self._marks = marks = world.by_local_pid(self.mark)
        self._process = None
        if next(iter(marks)) == os.getpid():
            arguments = [f"{pid}={mark}" for pid, mark in marks.items()]
            self._process = start_detached(
                "supervision.orphan_killer", arguments, silent=True, delay=_POLL_SECONDS
            )
        os.environ[RANK_MARK] = self.mark

    def stop(self) -> None:
        """Call this when the run is over."""
        from mpimr.comm.world import can_survive  # not at the top: the killer itself needs no NumPy

        os.environ.pop(RANK_MARK, None)
        if self._process is not None:
            with suppress(OSError):  # it has ended already
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            with suppress(ChildProcessError):  # the shell's sleep, if this process has adopted it
                os.waitpid(-self._process.pid, 0)
            self._process = None
            if can_survive():  # a worker may have died since the last poll
                _kill_orphans(self._marks)


def main() -> None:
    """Watch the ranks, given as arguments of the form ``PID=MARK``, until all have ended."""
    marks = {int(pid): mark for pid, mark in (argument.split("=") for argument in sys.argv[1:])}
    while marks:
        _kill_orphans(marks)
        time.sleep(_POLL_SECONDS if marks else 0)


def _kill_orphans(marks: dict[int, str]) -> None:
    """Kill the children of the ranks that have died, and remove those ranks from ``marks``."""
    dead = [pid for pid in marks if live_status(pid) is None]
    for pid in dead:
        with suppress(OSError):  # the group is empty, or the rank had none of its own
            os.killpg(pid, signal.SIGKILL)
    if dead:
        kill_all(partial(marked_processes, {marks.pop(pid) for pid in dead}))


def marked_processes(marks: set[str]) -> "list[psutil.Process]":
    """The processes on this host that have inherited one of ``marks``."""
    import psutil

    marked = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(RANK_MARK) in marks:
                marked.append(process)
    return marked
