"""Making a traceback that has crossed processes read like a local one."""

import sys
from pathlib import Path
from types import FrameType, TracebackType

_RUNTIME_PACKAGES = "launch", "api", "checkpoint", "ops", "rma", "driver", "worker", "trace"
_RUNTIME_PATHS = tuple(str(Path(__file__).with_name(package)) for package in _RUNTIME_PACKAGES)
_FRAMES_AT_EACH_END = 50
# An entry of CPython's table of code locations: one instruction, on the same line, with no columns.
_LOCATION_WITHOUT_COLUMNS = b"\xe8\x00"


def tidy(traceback: TracebackType | None, *, rebuilt: bool = False) -> TracebackType | None:
    """Return ``traceback`` without the frames of mpimr's runtime, or the middle of a runaway recursion.

    ``rebuilt`` says that tblib made the frames. Their columns are wrong, so they are dropped, and Python
    shows no ``^^^`` under those lines.
    """
    entries = []
    while traceback is not None:
        if not traceback.tb_frame.f_code.co_filename.startswith(_RUNTIME_PATHS):
            entries.append(traceback)
        traceback = traceback.tb_next
    del entries[_FRAMES_AT_EACH_END:-_FRAMES_AT_EACH_END]
    tidied = None
    for entry in reversed(entries):
        if rebuilt:  # an instruction of -1 would also hide the columns, but makes IPython loop for ever
            tidied = TracebackType(tidied, _frame_without_columns(entry), 0, entry.tb_lineno)
        else:
            tidied = TracebackType(tidied, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return tidied


def _frame_without_columns(entry: TracebackType) -> FrameType:
    """A new frame with the file, function and line of ``entry``. Only running code can create a frame."""
    original = entry.tb_frame
    code = compile("get_frame()", original.f_code.co_filename, "eval")
    code = code.replace(
        co_name=original.f_code.co_name,
        co_firstlineno=max(entry.tb_lineno, 1),
        co_linetable=_LOCATION_WITHOUT_COLUMNS * (len(code.co_code) // 2),  # an instruction is two bytes
    )
    module = {"__name__": original.f_globals.get("__name__")}
    frame: FrameType = eval(code, module, {"get_frame": sys._getframe})
    return frame


def chain(error: BaseException) -> list[BaseException]:
    """``error``, then the exceptions that Python would show as having led to it."""
    errors = [error]
    while True:
        last = errors[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or any(cause is earlier for earlier in errors):
            return errors
        errors.append(cause)
