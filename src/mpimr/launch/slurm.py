"""SLURM batch jobs: writing and submitting their scripts, and supervising a run from within one."""

import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from mpimr import _log
from mpimr._errors import SUSPENDED_STATUS, InputError, LaunchError
from mpimr.launch import mpiexec, srun, status_file
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.processes import ULFM_EXIT_WRAPPER, adopt_orphans, kill_descendants

LauncherName = Literal["auto", "mpiexec", "srun"]

_WARNING_SECONDS = 120  # before the time limit, SLURM sends the script USR1
_MAX_REQUEUES = 100  # at time limits, for a job that never gets as far as its next checkpoint
_GRACE_SECONDS = 30  # for the launcher to end after the driver has
_GRACE_AFTER_LOSS_SECONDS = 3  # likewise, if the run is lost, so that the workers have nothing to finish
_MPIMR = [sys.executable, "-m", "mpimr"]


def script(options: list[str], job: list[str], launcher: LauncherName) -> str:
    """Return a batch script that runs ``job``. The ``options`` for ``sbatch`` override mpimr's defaults."""
    directives = [
        f"--job-name=mpimr-{job[0]}",
        "--requeue",
        "--open-mode=append",
        f"--signal=B:USR1@{_WARNING_SECONDS}",
    ]
    for position, word in enumerate(options):
        if not word.isprintable():
            raise InputError(f"an option of sbatch cannot hold a control character: {word!r}")
        if word.startswith("-"):
            directives.append(_quote_for_sbatch(word))
        elif position == 0 or _is_script(word):  # sbatch would submit that script in place of this one
            raise InputError(f"{word!r} is no option of sbatch; the job goes after --")
        else:
            directives[-1] += f" {_quote_for_sbatch(word)}"
    command = shlex.join([*_MPIMR, "batch", "--launcher", launcher, "--", *job])
    return "\n".join(["#!/bin/sh", *(f"#SBATCH {line}" for line in directives), "", f"exec {command}", ""])


def _quote_for_sbatch(word: str) -> str:
    if re.fullmatch(r"[\w@%+=:,./-]+", word):
        return word
    return '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'


def _is_script(path: str) -> bool:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return False
    with open(path, "rb") as file:
        return file.read(2) == b"#!"


def submit(options: list[str], text: str) -> int:
    """Submit a script, and return the exit status of ``sbatch``.

    The user's options are repeated on the command line, since variables such as ``SBATCH_ACCOUNT``
    override the lines of a script.
    """
    try:
        return subprocess.run(["sbatch", *options], input=os.fsencode(text)).returncode
    except FileNotFoundError:
        raise LaunchError(
            "sbatch was not found: this is no SLURM cluster; --dry-run prints the script"
        ) from None


def run_batch(job: list[str], settings: Settings, launcher: LauncherName, ranks: int | None) -> int:
    """Run a job on an allocation's tasks, and requeue it if it has more to do. Returns the exit status."""
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("mpimr batch is for the script of a batch job; mpimr submit writes one")
    command, environment = _launcher_command(settings, launcher, ranks)
    # Rank 0 may be on another node than this script, so the status file lies where both can see it.
    parent = "." if os.access(".", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix=".mpimr-", dir=parent) as directory:
        path = Path(directory, "status").absolute()
        environment[status_file.VARIABLE] = str(path)
        exit_status, warned = _supervise([*command, *_MPIMR, *job], environment, path)
        driver = status_file.read(path)
    if driver.state == "done":
        return exit_status
    out_of_time = driver.state == "suspended" or (warned and driver.resumable)
    if out_of_time and _restart_count() < _MAX_REQUEUES:
        return _requeue("the time limit is near")
    if driver.relaunches and _count_loss() <= driver.relaunches:
        return _requeue("a rank or a node was lost")
    _log.note("the run did not finish")
    return exit_status or 1


def _launcher_command(
    settings: Settings, launcher: LauncherName, ranks: int | None
) -> tuple[list[str], dict[str, str]]:
    """Return the launcher with its options, and its whole environment."""
    count = ranks or os.environ.get("SLURM_NTASKS")
    options = ["-n", str(count)] if count else []
    # Not the settings for one host, which would hide the allocation or let ranks exceed it.
    environment = os.environ | mpiexec.settings(one_host=False)
    if launcher == "srun" or (launcher == "auto" and mpiexec.search() is None):
        if cpus := os.environ.get("SLURM_CPUS_PER_TASK"):  # srun of SLURM 22.05 to 23.02 does not inherit it
            options.append(f"--cpus-per-task={cpus}")
        return [*srun.command(), *options], environment
    # mpiexec starts a daemon on each node by srun. That needs all the node's tasks' CPUs, and our variables.
    environment.pop("SRUN_CPUS_PER_TASK", None)
    environment["SLURM_EXPORT_ENV"] = "ALL"
    program, one_host = mpiexec.find(), os.environ.get("SLURM_JOB_NUM_NODES") == "1"
    recovery_options, recovery_variables = mpiexec.recovery_options(program, settings, one_host)
    wrapper = ULFM_EXIT_WRAPPER if recovery_options else ()
    return [program, *recovery_options, *options, *wrapper], environment | recovery_variables


def _supervise(command: list[str], environment: dict[str, str], path: Path) -> tuple[int, bool]:
    """Run the launcher. Returns its exit status, and whether the run was under way at the warning signal."""
    warning = threading.Event()
    signal.signal(signal.SIGUSR1, lambda *_: warning.set())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    adopt_orphans()
    warned, deadline = False, math.inf
    try:
        launcher = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
        while not _ends_soon(launcher):
            driver = status_file.read(path)
            if driver.driver_is_gone():  # under ULFM, the workers may not end by themselves
                grace = _GRACE_AFTER_LOSS_SECONDS if driver.state == "running" else _GRACE_SECONDS
                deadline = min(deadline, time.monotonic() + grace)
            if time.monotonic() > deadline + 3:
                launcher.kill()
            elif time.monotonic() > deadline:
                launcher.terminate()
            if warning.is_set() and not warned and driver.state == "running" and driver.resumable is not None:
                warned = True
                if driver.resumable:  # any other run would die of the signal
                    launcher.send_signal(signal.SIGUSR1)
                else:
                    _log.warn("the time limit is near, and there is no --checkpoint")
    finally:
        kill_descendants()
    return launcher.returncode if launcher.returncode >= 0 else 128 - launcher.returncode, warned


def _ends_soon(process: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    return process.returncode is not None


def _job_id() -> str:
    """Return the id of this job alone. In one task of an array, ``SLURM_JOB_ID`` names the whole array."""
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    return os.environ["SLURM_JOB_ID"]


def _restart_count() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def _count_loss() -> int:
    """Add one to the job's losses, and return their number.

    They are counted in the job's comment, since SLURM's own count includes the requeues at time limits.
    """
    shown = subprocess.run(
        ["squeue", "--noheader", f"--jobs={_job_id()}", "--format=%k"], capture_output=True, text=True
    )
    comment = shown.stdout.strip().replace("(null)", "")
    counter = re.search(r" ?mpimr-losses=(\d+)$", comment)
    losses = int(counter[1]) + 1 if counter else 1
    comment = f"{comment[: counter.start()] if counter else comment} mpimr-losses={losses}".strip()
    if subprocess.run(["scontrol", "update", f"JobId={_job_id()}", f"Comment={comment}"]).returncode:
        return _restart_count() + 1
    return losses


def _requeue(reason: str) -> int:
    _log.note(f"{reason}; requeueing job {_job_id()}")
    subprocess.run(["scontrol", "requeue", _job_id()])
    return SUSPENDED_STATUS
