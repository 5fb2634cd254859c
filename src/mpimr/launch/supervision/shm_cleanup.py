"""Removing the files that MPI libraries leave on this host when their processes are killed."""

import re
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from mpimr.launch.job import SEGMENTS_FILE

_SEGMENT = re.compile(rb" (/dev/shm/(?:mpich_shm_|sm_segment\.)[\w.-]+)$", re.MULTILINE)


def note_segments(folder: Path) -> None:
    """On a rank, list its library's shared memory, which would take up memory until the next boot."""
    with suppress(OSError):  # Linux only
        segments = _SEGMENT.findall(Path("/proc/self/maps").read_bytes())
        (folder / SEGMENTS_FILE).write_bytes(b"\n".join(segments))


def remove_litter(folder: Path, launcher: int) -> None:
    """Call this when the launcher with that process id is gone, and so are its ranks."""
    with suppress(OSError):
        for name in (folder / SEGMENTS_FILE).read_text().splitlines():
            Path(name).unlink(missing_ok=True)
    # Open MPI 5 refuses to start if a folder with its process id is there.
    shutil.rmtree(Path(tempfile.gettempdir(), f"ompi.{launcher}"), ignore_errors=True)
