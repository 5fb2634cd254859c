"""Keeps a process that user code has forked out of mpimr's own code.

The child of ``os.fork()`` inherits the stack of the task, or of ``main``, that called it. If the child
raised, called ``sys.exit`` or returned, it would go on as a second copy of the rank: it would write into the
rank's MPI queues and remove the run's files. So the child ends where it would come back into mpimr, as a
script ends at its last line.

A trace function on that one frame, set in the child alone, does this for every kind of task, and costs a
process that does not fork nothing.
"""

import os
import sys
import threading
import traceback
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

from mpimr._tracebacks import tidy
from mpimr.launch.supervision.processes import flush_output

_MAX_OUTPUT_SECONDS = 3.0
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"
_COMMAND_LINE = f"{_PACKAGE}cli{os.sep}"  # `mpimr run` calls a whole script, which may fork as it likes


@cache
def guard_forks() -> None:
    """Guard every later fork of this process."""
    os.register_at_fork(after_in_child=_arm)


def _arm() -> None:
    caller = sys._getframe().f_back
    # multiprocessing ends its children itself, and tracing would slow their Python code down.
    if caller is None or caller.f_globals.get("__name__") == "multiprocessing.popen_fork":
        return
    for frame, _ in traceback.walk_stack(caller):
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE) and not path.startswith(_COMMAND_LINE):
            frame.f_trace, frame.f_trace_opcodes = _exit_child, True
            sys.settrace(lambda *_: None)  # turns tracing on, but for no new frame
            return


def _exit_child(frame: FrameType, event: str, argument: Any) -> NoReturn:
    """The trace function of the innermost frame of mpimr. Any event means that the child is back there."""
    error: Any = argument[1] if event == "exception" else SystemExit(0)
    is_exit = isinstance(error, SystemExit)
    code: Any = error.code if is_exit else 1
    has_status = code is None or isinstance(code, int)
    status = int(code or 0) % 256 if has_status else 1
    try:
        # If another thread was printing at the fork, the stream's lock stays taken for ever in the child.
        threading.Timer(_MAX_OUTPUT_SECONDS, os._exit, [status]).start()
        if not is_exit:
            traceback.print_exception(type(error), error, tidy(argument[2]))
        elif not has_status:
            print(code, file=sys.stderr)
        flush_output()
    finally:
        os._exit(status)
