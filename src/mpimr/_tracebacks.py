"""Making a traceback that has crossed processes read like any other."""

from pathlib import Path
from types import TracebackType

_PLUMBING = tuple(str(Path(__file__).with_name(package)) for package in ("launch", "runtime"))
_KEPT_AT_EACH_END = 50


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
        frames = TracebackType(frames, entry.tb_frame, -1 if rebuilt else entry.tb_lasti, entry.tb_lineno)
    return frames


def chain(error: BaseException) -> list[BaseException]:
    """``error``, then the exceptions that Python would show as having led to it."""
    links = [error]
    while True:
        last = links[-1]
        cause = last.__cause__ or (None if last.__suppress_context__ else last.__context__)
        if cause is None or any(cause is link for link in links):
            return links
        links.append(cause)
