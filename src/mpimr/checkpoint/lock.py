"""One run to a checkpoint folder, on file systems without locks.

A run first makes a file of its own there, and then looks for others. So of two that start together,
at least one sees the other. A run that has died leaves its file, which the next one removes.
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
_BEAT_SECONDS = 1.0
_PATIENCE_SECONDS = 5.0  # for a sign of life from another host


class DirectoryLock:
    """Raises ``InputError`` if a run that is alive has the folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._own = folder / f"{_PREFIX}{secrets.token_hex(8)}"
        self._me = _whoami()
        self._own.write_text(json.dumps(self._me))
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._heart.start()
        try:
            for other in set(folder.glob(f"{_PREFIX}*")) - {self._own}:
                self._displace(other)
        except BaseException:
            self.release()
            raise

    def confirm(self) -> None:
        """A run that was silent for too long may have been taken for dead."""
        try:
            self._own.open().close()  # which, unlike stat, gets past the cache of NFS
        except FileNotFoundError:
            raise InputError(
                f"{self._folder}: another run has taken over this folder, or removed it"
            ) from None

    def release(self) -> None:
        self._ended.set()
        self._heart.join()
        self._own.unlink(missing_ok=True)

    def _beat(self) -> None:
        while not self._ended.wait(_BEAT_SECONDS):
            with suppress(OSError):
                os.utime(self._own)

    def _displace(self, path: Path) -> None:
        other: dict[str, Any] = {}
        with suppress(OSError, ValueError):  # gone, or not yet written
            other = dict(json.loads(path.read_text()))
        if self._is_alive(other, path):
            raise InputError(
                f"{self._folder}: is in use by another run (process {other.get('process')} on "
                f"{other.get('host')}); give each run a checkpoint folder of its own"
            )
        path.unlink(missing_ok=True)

    def _is_alive(self, other: dict[str, Any], path: Path) -> bool:
        if other.get("machine") == self._me["machine"]:
            return bool(_started(other["process"]) == other["started"])
        first, deadline = _pulse(path), time.monotonic() + _PATIENCE_SECONDS
        while (now := _pulse(path)) == first is not None and time.monotonic() < deadline:
            time.sleep(0.1)
        return now not in (first, None)


def _whoami() -> dict[str, Any]:
    machine = [host := socket.gethostname()]
    with suppress(OSError):  # containers may share a name, and not their processes
        machine += [Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")]
    return {"host": host, "machine": machine, "process": os.getpid(), "started": _started(os.getpid())}


def _started(process: int) -> str | None:
    """What tells a live process from a later one with its number; ``None`` if there is none."""
    if not os.path.isdir("/proc/self"):
        import psutil

        return "alive" if psutil.pid_exists(process) else None
    with suppress(OSError):
        fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
        return None if fields[0] in "ZX" else fields[19]
    return None


def _pulse(path: Path) -> int | None:
    with suppress(OSError), open(path) as file:
        return os.fstat(file.fileno()).st_mtime_ns
    return None
