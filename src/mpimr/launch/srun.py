"""Starting ranks with SLURM's ``srun``, for sites that have no ``mpiexec`` and users who prefer it."""

import os
import re
import shutil
import subprocess
import sys

from mpimr._errors import LaunchError
from mpimr.launch import mpiexec


def can_start_here() -> bool:
    """Whether this process is on a node of an allocation, where ``srun`` can start ranks beside it."""
    return {"SLURM_JOB_ID", "SLURMD_NODENAME"} <= os.environ.keys() and shutil.which("srun") is not None


def command() -> list[str]:
    """Return ``srun`` with the options that every launch needs."""
    # A job that was submitted with --export=NONE would otherwise start its ranks with an empty environment.
    return ["srun", *_mpi_option(), "--kill-on-bad-exit", "--export=ALL"]


def _mpi_option() -> list[str]:
    """Choose the plugin by which ranks find each other, unless the user or the site has chosen one."""
    if (os.environ.get("SLURM_MPI_TYPE") or _site_default()) not in ("none", "(null)"):
        return []
    # In a process of its own, since a library that is loaded here could not be initialised later.
    shown = subprocess.run(
        [sys.executable, "-m", "mpi4py", "--mpi-lib-version"], capture_output=True, text=True
    )
    if shown.returncode:
        cause = re.search(r"^\w+Error: (.*)", shown.stderr, re.MULTILINE)
        raise LaunchError(mpiexec.no_library(cause[1] if cause else f"status {shown.returncode}"))
    return ["--mpi=pmix" if "Open MPI" in shown.stdout else "--mpi=pmi2"]


def _site_default() -> str | None:
    shown = subprocess.run(["scontrol", "show", "config"], capture_output=True, text=True)
    found = re.search(r"^MpiDefault\s*= (\S+)", shown.stdout, re.MULTILINE)
    return found[1] if found else None
