"""Aborting a run whose ranks cannot be stopped in an orderly way."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import NoReturn

from mpimr._errors import InputError, RankLostError
from mpimr.comm.world import World, can_survive
from mpimr.launch.supervision.processes import flush_output

# A function that ends every rank at once, given the reason.
Abort = Callable[[BaseException], NoReturn]


class Terminated(SystemExit):
    """Raised on SIGTERM, so that ``main`` unwinds and its unfinished files are removed."""


def terminate(*_: object) -> NoReturn:
    """The driver's handler of SIGTERM."""
    raise Terminated(128 + signal.SIGTERM)


def exit_in(seconds: float) -> threading.Timer:
    """End this process with status 1 after ``seconds``, unless the returned timer is cancelled."""
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()
    return timer


def abort_by_mpi(world: World, error: BaseException) -> NoReturn:
    """Print ``error``, and end the job by ``MPI_Abort``. Under ULFM, a worker ends only itself."""
    status = _exit_status(error)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal and a launcher may each send one
    if isinstance(error, Terminated):  # the launcher is ending the others already
        flush_output()
        os._exit(status)
    _print_error(error)
    flush_output()
    if can_survive():  # after a loss, Abort may never return
        if world.rank == 0:
            exit_in(3)
        elif isinstance(error, RankLostError | SystemExit):  # all know of the loss; the status is the job's
            os._exit(status)
        else:  # Open MPI would not tell the other ranks of an exit with a failing status
            signal.raise_signal(signal.SIGKILL)
    time.sleep(0.2)  # for the launcher to forward the output
    world.abort(status)


def _print_error(error: BaseException) -> None:
    """One line for an error that explains itself, nothing for a bare exit status, and else a traceback."""
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return
    if isinstance(error, InputError | RankLostError | SystemExit):
        print(f"mpimr: {error}", file=sys.stderr)
    else:
        traceback.print_exception(error)


def _exit_status(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    if isinstance(error, KeyboardInterrupt):
        return 128 + signal.SIGINT
    return 2 if isinstance(error, InputError) else 1
