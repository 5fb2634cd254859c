"""An exception's journey from a worker to the driver."""

import traceback
from dataclasses import dataclass
from types import TracebackType
from typing import Any

from mpimr._errors import DiskError, InputError, TaskError
from mpimr._text import printable
from mpimr._tracebacks import chain, tidy
from mpimr.worker.task import Task


@dataclass(frozen=True)
class Failure:
    """Plain data, because the exception itself may not survive pickling."""

    rank: int
    partition: int | None
    source: str | None
    summary: str
    text: str
    frames: TracebackType | dict[str, Any] | None
    causes: list[str]
    bad_input: bool
    role: str
    disk: tuple[Any, ...] | None  # the arguments of a DiskError

    @classmethod
    def of(cls, error: BaseException, rank: int, task: Task | None) -> "Failure":
        frames = tidy(error.__traceback__)
        bad_input = isinstance(error, InputError)
        return cls(
            rank,
            task.index if task else None,
            task.source if task else None,
            error._template if isinstance(error, InputError) else _summary(error),
            "".join(traceback.format_exception(type(error), error, frames)),
            frames if rank == 0 or frames is None else _portable(frames),  # live frames serve a debugger
            [_summary(cause) for cause in chain(error)[1:]],
            bad_input,
            task._role if task else "",
            error.args if isinstance(error, DiskError) else None,
        )

    def exception(self) -> Exception:
        """What the driver raises. Its traceback ends in the worker's frames, so the two read as one."""
        if self.bad_input:
            return InputError(self.summary)
        if self.disk is not None:
            return OSError(*self.disk)
        what = "a task" if self.partition is None else f"{self.role} {self.partition}"
        where = f" ({printable(self.source)})" if self.source else ""
        message = f"{what}{where} failed on rank {self.rank}: {self.summary}"
        error = TaskError(message, self.partition, self.source, self.rank, self.text)
        for cause in self.causes:
            error.add_note(f"  which followed {cause}")
        if "read-only" in self.summary or "readonly" in self.summary:
            error.add_note(
                "  Partitions and broadcast values are read-only: work on a copy, or in task().scratch."
            )
        if isinstance(self.frames, dict):
            from tblib import Traceback

            return error.with_traceback(tidy(Traceback.from_dict(self.frames).as_traceback(), rebuilt=True))
        return error.with_traceback(self.frames)


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()


def _portable(frames: TracebackType) -> dict[str, Any]:
    from tblib import Traceback

    return dict(Traceback(frames).to_dict())
