"""Making a traceback that has crossed processes read like any other."""

import sys
from pathlib import Path
from types import FrameType, TracebackType

_RUNTIME_PACKAGES = "launch", "api", "checkpoint", "ops", "rma", "driver", "worker", "trace"
_PLUMBING = tuple(str(Path(__file__).with_name(package)) for package in _RUNTIME_PACKAGES)
_KEPT_AT_EACH_END = 50
_LINE_ONLY = b"\xe8\x00"  # in a table of locations: one instruction, on the same line, with no columns


def tidy(frames: TracebackType | None, *, rebuilt: bool = False) -> TracebackType | None:
    """Drop the runtime's own frames, and the middle of a runaway recursion.

    Frames that tblib ``rebuilt`` have no true columns, so they lose the marks under their lines.
    """
    kept = []
    while frames is not None:
        if not frames.tb_frame.f_code.co_filename.startswith(_PLUMBING):
            kept.append(frames)
        frames = frames.tb_next
    kept[_KEPT_AT_EACH_END:-_KEPT_AT_EACH_END] = []
    for entry in reversed(kept):
        frame, instruction = (_without_columns(entry), 0) if rebuilt else (entry.tb_frame, entry.tb_lasti)
        frames = TracebackType(frames, frame, instruction, entry.tb_lineno)
    return frames


def _without_columns(entry: TracebackType) -> FrameType:
    """A frame at the same line. To name no instruction instead would send IPython into an endless loop."""
    theirs = entry.tb_frame.f_code
    code = compile("frame()", theirs.co_filename, "eval")
    table = _LINE_ONLY * (len(code.co_code) // 2)
    code = code.replace(co_name=theirs.co_name, co_firstlineno=max(entry.tb_lineno, 1), co_linetable=table)
    frame: FrameType = eval(
        code, {"__name__": entry.tb_frame.f_globals.get("__name__")}, {"frame": sys._getframe}
    )
    return frame


def chain(error: BaseException) -> list[BaseException]:
    """``error``, then the exceptions that Python would show as having led to it."""
    links = [error]
    while True:
        last = links[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or any(cause is link for link in links):
            return links
        links.append(cause)
