"""Describing a host's hardware and software, for the reports of benchmarks."""

import os
import platform
import re
import socket
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mpimr import __version__
from mpimr._resources import allowed_cores, usable_memory
from mpimr.comm.world import library


def describe() -> dict[str, Any]:
    """Return this host's processor, memory, system and versions. It loads MPI, so call it on a rank."""
    processor = platform.processor() or platform.machine()
    with suppress(OSError):
        found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
        processor = found[1] if found else processor
    versions = {"mpimr": __version__, "Python": platform.python_version(), "MPI": library()}
    return {
        "processor": processor,
        "cores": os.cpu_count(),
        "memory": usable_memory(),
        "system": platform.platform(),
        "slurm_job": os.environ.get("SLURM_JOB_ID"),
        "versions": versions | {name: version(name) for name in ("numpy", "numba")},
    }


def allowed_core_ids() -> set[tuple[str, int]]:
    """Return the cores that this process may use, each as a machine and a number.

    A machine is identified by its boot id, since containers with different host names can share one.
    """
    machine = socket.gethostname()
    with suppress(OSError):
        machine = Path("/proc/sys/kernel/random/boot_id").read_text()
    return {(machine, core) for core in allowed_cores()}
