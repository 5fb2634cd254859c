"""Ending a run that cannot be wound up."""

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
from mpimr.launch.supervision.exit_cleanup import flush_output

# Ends every rank at once, given the reason. Only for a run that cannot be wound up.
Abort = Callable[[BaseException], NoReturn]


class Terminated(SystemExit):
    """Raised by SIGTERM, so that ``main`` unwinds and its unfinished files are removed."""


def terminate(*_: object) -> NoReturn:
    raise Terminated(128 + signal.SIGTERM)


def exit_in(seconds: float) -> threading.Timer:
    timer = threading.Timer(seconds, os._exit, [1])
    timer.daemon = True
    timer.start()
    return timer


def abort_by_mpi(world: World, error: BaseException) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal and a launcher may each send one
    if isinstance(error, Terminated):  # the launcher is ending the others already
        flush_output()
        os._exit(status_of(error))
    if isinstance(error, InputError | RankLostError) or (
        isinstance(error, SystemExit) and not isinstance(error.code, int)
    ):
        print(f"mpimr: {error}", file=sys.stderr)
    elif not isinstance(error, SystemExit):
        traceback.print_exception(error)
    flush_output()
    if can_survive():  # after a loss, Abort may never return
        if world.rank != 0:
            os._exit(status_of(error))  # which the others notice
        exit_in(3)
    time.sleep(0.2)  # for the launcher to forward the output
    world.abort(status_of(error))


def status_of(error: BaseException) -> int:
    if isinstance(error, SystemExit) and isinstance(error.code, int):
        return error.code
    return 130 if isinstance(error, KeyboardInterrupt) else 2 if isinstance(error, InputError) else 1
