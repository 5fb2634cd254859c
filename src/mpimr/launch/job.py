"""What is run, and what came of it, in forms that can cross from one process to another."""

import io
import pickle
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from mpimr._errors import LaunchError
from mpimr._tracebacks import chain, tidy
from mpimr.launch.settings import Settings

Result = TypeVar("Result")

# Files in the private folder that a parent shares with the ranks that it started.
JOB_FILE, OUTCOME_FILE, DRIVER_FILE, ABORT_FILE = "job", "outcome", "driver", "abort"
SEATED_FILE = "seated"  # all ranks have met, and main has begun
SEGMENTS_FILE = "segments"  # the paths of the MPI library's shared memory


@dataclass(frozen=True)
class Job(Generic[Result]):
    main: Callable[[Any], Result]
    quiet: bool
    terminal_columns: int | None  # None where standard error is a log
    settings: Settings = field(default_factory=Settings)
    private_checkpoint: str | None = None  # a folder that lasts only for the relaunches of this run


def save_result(folder: Path, result: Any) -> None:
    try:
        _save(folder, False, result)
    except OSError:
        raise
    except Exception as error:
        raise TypeError(f"the result of main cannot be sent back from rank 0: {error}") from None


def save_error(folder: Path, error: BaseException) -> None:
    """Save ``error`` with its traceback, so that the parent shows the two as one."""
    from tblib import pickling_support

    from mpimr.serialize.pickling import dump

    if isinstance(error, SystemExit):  # which needs no traceback, and whose code tblib would lose
        _save(folder, True, SystemExit(error.code))
        return
    text = "".join(traceback.format_exception(error))
    try:
        pickling_support.install(error)
        dump(error, trial := io.BytesIO())
        pickle.loads(trial.getvalue())
    except Exception:
        error = RuntimeError(
            f"main raised an exception that cannot be pickled:\n{text.partition(chr(10))[2]}"
        )
    _save(folder, True, error)


def load_outcome(folder: Path) -> Any:
    """Return the result of ``main``, or raise its exception."""
    with open(folder / OUTCOME_FILE, "rb") as file:
        try:
            failed, value = pickle.load(file)
        except Exception as error:
            raise LaunchError(f"the outcome of main cannot be unpickled in this process: {error!r}") from None
    if failed:
        for transport in chain(value):
            transport.__traceback__ = tidy(transport.__traceback__, rebuilt=True)
        raise value
    return value


def _save(folder: Path, failed: bool, value: Any) -> None:
    import tempfile

    from mpimr.serialize.pickling import dump

    with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
        dump((failed, value), file.file)
    Path(file.name).replace(folder / OUTCOME_FILE)
