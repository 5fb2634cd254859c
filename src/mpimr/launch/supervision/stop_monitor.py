"""The stop monitor: with a round timeout, one process on each host kills a rank that stays stopped.

The driver's watchdog thread times the rounds, but a signal such as SIGSTOP stops that thread with the rest of
the driver. Nor does it cover a worker that is stopped outside a round. Once killed, a stopped rank is lost
like any other, under every launcher.

The monitor goes by the state of the process. A heartbeat would also fail whenever ``main`` holds the
interpreter's lock for long, which is no fault.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from mpimr._log import warn
from mpimr.launch.supervision.processes import live_status, start_detached

if TYPE_CHECKING:
    from mpimr.comm.world import World

_POLL_SECONDS = 0.5
_MARGIN_SECONDS = 1.0  # lets the watchdog act first on a worker that is stopped in a round

_monitors: "list[subprocess.Popen[bytes]]" = []  # at most one


def watch_for_stops(world: "World", timeout: float | None) -> None:
    """All ranks call this as a run begins. It holds until the next run, as ranks also meet when they exit."""
    while _monitors:
        _monitors[-1].kill()
        _monitors.pop().wait()
    if timeout is None:
        return
    ranks = world.by_local_pid(world.rank)
    if next(iter(ranks)) == os.getpid():
        arguments = [str(timeout), *(f"{pid}={rank}" for pid, rank in ranks.items())]
        _monitors.append(start_detached("supervision.stop_monitor", arguments, silent=False))


def main() -> None:
    """Watch the ranks until all have ended. The arguments are the timeout, and ``PID=RANK`` for each."""
    timeout = float(sys.argv[1])
    ranks = {int(pid): rank for pid, rank in (argument.split("=") for argument in sys.argv[2:])}
    # Polls are counted, and no clock is read, so that a suspension of the whole job does not count.
    seconds_stopped = dict.fromkeys(ranks, 0.0)
    while seconds_stopped:
        time.sleep(_POLL_SECONDS)
        for pid in list(seconds_stopped):
            status = live_status(pid)
            if status is None:
                del seconds_stopped[pid]
            elif status != "stopped":
                seconds_stopped[pid] = 0.0
            elif seconds_stopped[pid] < timeout + _MARGIN_SECONDS:
                seconds_stopped[pid] += _POLL_SECONDS
            else:
                del seconds_stopped[pid]
                _kill(pid, f"rank {ranks[pid]} was stopped for more than a round's limit of {timeout:g} s")


def _kill(pid: int, reason: str) -> None:
    with suppress(OSError, Warning):  # a lost log, or warnings turned into errors, must not spare the rank
        warn(reason)
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)
