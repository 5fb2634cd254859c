"""Keeping a second run out of a checkpoint directory, even on a file system without locks.

A run first makes an *owner file* there, and then looks for others. So of two that start together, at least
one sees the other. It touches its file every second, as a heartbeat. A run that has died leaves its file,
which the next one removes.
"""

import json
import os
import secrets
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from mpimr._errors import InputError

_PREFIX = "owner-"
_HEARTBEAT_SECONDS = 1.0
_TIMEOUT_SECONDS = 5.0  # for a sign of life from another host


class DirectoryLock:
    """Holds a directory until ``release``. Raises ``InputError`` if a run that is alive has it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._owner_file = directory / f"{_PREFIX}{secrets.token_hex(8)}"
        self._identity = _process_identity()
        self._owner_file.write_text(json.dumps(self._identity))
        self._released = threading.Event()
        self._heartbeat = threading.Thread(target=self._touch_regularly, daemon=True)
        self._heartbeat.start()
        try:
            for other in set(directory.glob(f"{_PREFIX}*")) - {self._owner_file}:
                self._remove_if_dead(other)
        except BaseException:
            self.release()
            raise

    def confirm(self) -> None:
        """Raise ``InputError`` if the lock is lost: a run that was silent for long is taken for dead."""
        try:
            self._owner_file.open().close()  # which, unlike stat, gets past the cache of NFS
        except FileNotFoundError:
            raise InputError(
                f"{self._directory}: another run has taken over this folder, or removed it"
            ) from None

    def release(self) -> None:
        self._released.set()
        self._heartbeat.join()
        self._owner_file.unlink(missing_ok=True)

    def _touch_regularly(self) -> None:
        while not self._released.wait(_HEARTBEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._owner_file)

    def _remove_if_dead(self, path: Path) -> None:
        other: dict[str, Any] = {}
        with suppress(OSError, ValueError):  # gone, or not yet written
            other = dict(json.loads(path.read_text()))
        if self._is_alive(other, path):
            raise InputError(
                f"{self._directory}: is in use by another run (process {other.get('process')} on "
                f"{other.get('host')}); give each run a checkpoint folder of its own"
            )
        path.unlink(missing_ok=True)

    def _is_alive(self, other: dict[str, Any], path: Path) -> bool:
        if other.get("machine") == self._identity["machine"]:
            return bool(_start_time(other["process"]) == other["started"])
        first, deadline = _last_heartbeat(path), time.monotonic() + _TIMEOUT_SECONDS
        latest = first
        while latest is not None and latest == first and time.monotonic() < deadline:
            time.sleep(0.1)
            latest = _last_heartbeat(path)
        return latest not in (first, None)


def _process_identity() -> dict[str, Any]:
    machine = [host := socket.gethostname()]
    with suppress(OSError):  # containers may share a name, and not their processes
        machine += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return {"host": host, "machine": machine, "process": os.getpid(), "started": _start_time(os.getpid())}


def _start_time(process: int) -> str | None:
    """Return what tells a live process from a later one with its id, or ``None`` if there is none."""
    if not os.path.isdir("/proc/self"):
        import psutil

        return "alive" if psutil.pid_exists(process) else None
    with suppress(OSError):
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        state, start_time = fields[0], fields[19]  # see proc_pid_stat(5)
        return None if state in "ZX" else start_time
    return None


def _last_heartbeat(path: Path) -> int | None:
    with suppress(OSError), open(path) as file:
        return os.fstat(file.fileno()).st_mtime_ns
    return None
