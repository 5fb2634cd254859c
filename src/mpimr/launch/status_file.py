"""The driver's own word on how a run stands, for a batch job. A launcher's exit status cannot be trusted."""

import atexit
import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from mpimr._errors import RankLostError, Suspended
from mpimr.launch.environment import is_first_rank
from mpimr.launch.settings import Settings

VARIABLE = "MPIMR_RECORD_FILE"
# A process that loses a rank stays RUNNING, as one does that is killed, even after its last run.
RUNNING, DONE, SUSPENDED = "running", "done", "suspended"  # DONE comes with the status that the process chose


class _Record:
    def __init__(self, path: str | None) -> None:
        self._path, self._outcome = path, DONE
        self._said: dict[str, Any] = {"host": socket.gethostname(), "driver": os.getpid()}
        self._write(state=RUNNING)
        atexit.register(self._conclude)

    def _conclude(self) -> None:
        if os.getpid() == self._said["driver"]:  # and not a child that was forked
            self._write(state=self._outcome)

    @contextmanager
    def of_a_run(self, settings: Settings) -> Iterator[None]:
        self._outcome = DONE
        self._write(
            resumable=bool(settings.checkpoint), retries=settings.fault_tolerant * settings.relaunches
        )
        try:
            yield
        except (RankLostError, Suspended) as error:
            self._outcome = SUSPENDED if isinstance(error, Suspended) else RUNNING
            self._write(state=self._outcome)
            raise

    def _write(self, **news: Any) -> None:
        self._said |= news
        if self._path is not None:
            Path(f"{self._path}.part").write_text(json.dumps(self._said))
            os.replace(f"{self._path}.part", self._path)


@cache
def writer() -> _Record:
    """Begin this process's record, if one is wanted. No process that it starts will write there."""
    path = os.environ.pop(VARIABLE, None)
    return _Record(path if is_first_rank() else None)


def driver_is_gone(record: dict[str, Any]) -> bool:
    """Only where it ran on this host can that be told."""
    import psutil

    return record.get("host") == socket.gethostname() and not psutil.pid_exists(record["driver"])


def read(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return dict(json.loads(path.read_text()))
    return {}
