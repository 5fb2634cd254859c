"""The file in which the driver of a batch job records how the run stands.

``mpimr batch`` reads it to decide whether to requeue the job. The launcher's exit status cannot be
trusted for that: ``mpiexec`` may exit with 0 after it has lost a host.
"""

import atexit
import json
import os
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from mpimr._errors import RankLostError, Suspended
from mpimr.launch.environment import is_first_rank
from mpimr.launch.settings import Settings

VARIABLE = "MPIMR_RECORD_FILE"


@dataclass(frozen=True)
class DriverStatus:
    """The content of the file.

    ``state`` is ``"done"`` once the driver's process has exited of its own accord, with whatever status.
    It stays ``"running"`` if the process lost a rank or its launcher, or was killed, even after its last run.
    """

    state: Literal["starting", "running", "suspended", "done"] = "starting"
    host: str = ""
    pid: int = 0
    resumable: bool | None = None  # whether the run keeps checkpoints; None until the first run begins
    relaunches: int = 0  # the number of losses after which the job may be requeued

    def driver_is_gone(self) -> bool:
        """Whether the driver ran on this host and has ended. Of other hosts, nothing can be told."""
        import psutil

        return self.host == socket.gethostname() and not psutil.pid_exists(self.pid)


class StatusWriter:
    """Keeps the file at ``path`` up to date until this process exits. With no path, it does nothing."""

    def __init__(self, path: str | None) -> None:
        self._path, self._final_state = path, "done"
        self._status = DriverStatus(host=socket.gethostname(), pid=os.getpid())
        self._update(state="running")
        if path is not None:
            atexit.register(self._at_exit)

    @contextmanager
    def recording_run(self, settings: Settings) -> Iterator[None]:
        """Record the settings of a run, and whether it is suspended or loses a rank."""
        self._final_state = "done"
        relaunches = settings.relaunches if settings.fault_tolerant else 0
        self._update(resumable=bool(settings.checkpoint), relaunches=relaunches)
        try:
            yield
        except (RankLostError, Suspended) as error:
            self._final_state = "suspended" if isinstance(error, Suspended) else "running"
            self._update(state=self._final_state)
            raise

    def _at_exit(self) -> None:
        is_forked_child = os.getpid() != self._status.pid
        if not is_forked_child and not _launcher_has_hung_up():
            self._update(state=self._final_state)

    def _update(self, **changes: Any) -> None:
        self._status = replace(self._status, **changes)
        if self._path is not None:
            Path(f"{self._path}.part").write_text(json.dumps(asdict(self._status)))
            os.replace(f"{self._path}.part", self._path)


def _launcher_has_hung_up() -> bool:
    """Whether nothing reads this process's standard error any more.

    Open MPI's launcher closes it when a node is lost. The driver may then exit by the error of its next
    ``print``, before it is killed, and that must not pass for an exit of its own accord.
    """
    errors = select.poll()
    errors.register(2, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in errors.poll(0))


@cache
def writer() -> StatusWriter:
    """Return this process's writer. The variable is removed, so that no child process writes the file."""
    path = os.environ.pop(VARIABLE, None)
    return StatusWriter(path if path and is_first_rank() else None)


def read(path: Path) -> DriverStatus:
    """Return the status in the file, or that of a driver that is still starting if there is no file yet."""
    with suppress(OSError, ValueError):
        return DriverStatus(**json.loads(path.read_text()))
    return DriverStatus()
