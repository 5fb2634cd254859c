"""Batch jobs: writing their scripts, and what those scripts run."""

import math
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from mpimr._errors import SUSPENDED_STATUS, InputError, LaunchError
from mpimr.launch import mpiexec, status_file
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.processes import ULFM_EXIT_WRAPPER, adopt_orphans, kill_descendants

WARNING_SECONDS = 120
_MOST_REQUEUES = 100  # at time limits, for a job that never gets as far as its next checkpoint
_GRACE_SECONDS = 30
_MPIMR = [sys.executable, "-m", "mpimr"]


def script(options: list[str], job: list[str], launcher: str) -> str:
    """``options`` are for ``sbatch``, and come after the defaults, which they therefore override."""
    if options and not options[0].startswith("-"):
        raise InputError(f"{options[0]!r} is no option of sbatch; the job goes after --")
    lines = [
        f"--job-name=mpimr-{job[0]}",
        "--requeue",
        "--open-mode=append",
        f"--signal=B:USR1@{WARNING_SECONDS}",
    ]
    for word in options:
        if not word.isprintable():
            raise InputError(f"an option of sbatch cannot hold a control character: {word!r}")
        quoted = (
            word if re.fullmatch(r"[\w@%+=:,./-]+", word) else '"' + re.sub(r'(["\\])', r"\\\1", word) + '"'
        )
        if word.startswith("-"):
            lines.append(quoted)
        else:
            lines[-1] += f" {quoted}"
    command = shlex.join([*_MPIMR, "batch", "--launcher", launcher, "--", *job])
    return "\n".join(["#!/bin/sh", *(f"#SBATCH {line}" for line in lines), "", f"exec {command}", ""])


def submit(text: str) -> int:
    try:
        return subprocess.run(["sbatch"], input=os.fsencode(text)).returncode
    except FileNotFoundError:
        raise LaunchError(
            "sbatch was not found: this is no SLURM cluster; --dry-run prints the script"
        ) from None


def run_batch(job: list[str], settings: Settings, launcher: str, ranks: int | None) -> int:
    """Run a job on an allocation's tasks, and requeue it if it has more to do. Returns the exit status."""
    if "SLURM_JOB_ID" not in os.environ:
        raise InputError("mpimr batch is for the script of a batch job; mpimr submit writes one")
    # Rank 0 may be on another node than this script, so the record lies where both can see it.
    with tempfile.TemporaryDirectory(
        prefix=".mpimr-", dir="." if os.access(".", os.W_OK) else None
    ) as folder:
        path = Path(folder, "record").absolute()
        command, variables = _launch(job, settings, launcher, ranks)
        status, warned = _attend(command, os.environ | variables | {status_file.VARIABLE: str(path)}, path)
        said = status_file.read(path)
    state, restarts = said.get("state"), int(os.environ.get("SLURM_RESTART_COUNT", 0))
    if state == status_file.DONE:
        return status
    if (state == status_file.SUSPENDED or (warned and said["resumable"])) and restarts < _MOST_REQUEUES:
        return _requeue("the time limit is near")
    if said.get("retries") and _count_loss() <= said["retries"]:
        return _requeue("a rank or a node was lost")
    print("mpimr: the run did not finish", file=sys.stderr)
    return status or 1


def _launch(
    job: list[str], settings: Settings, launcher: str, ranks: int | None
) -> tuple[list[str], dict[str, str]]:
    count = str(ranks or os.environ.get("SLURM_NTASKS", ""))
    size = ["-n", count] if count else []
    if launcher == "srun":
        from mpimr.comm.world import library

        kind = os.environ.get("SLURM_MPI_TYPE") or ("pmix" if library().startswith("Open MPI") else "pmi2")
        return ["srun", f"--mpi={kind}", "--kill-on-bad-exit", *size, *_MPIMR, *job], {}
    program = mpiexec.find()
    flags, variables = mpiexec.for_recovery(program) if settings.recovers_in_place else ([], {})
    wrapper = ULFM_EXIT_WRAPPER if flags else ()
    return [program, *flags, *size, *wrapper, *_MPIMR, *job], variables


def _attend(command: list[str], environment: dict[str, str], path: Path) -> tuple[int, bool]:
    """Pass the warning signal on, but only to a run that can use it: any other would die of it."""
    warnings: list[None] = []
    signal.signal(signal.SIGUSR1, lambda *_: warnings.append(None))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    adopt_orphans()
    told, deadline = False, math.inf
    try:
        ranks = subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL)
        while not _ends(ranks):
            said = status_file.read(path)
            if status_file.driver_is_gone(said):  # ranks that outlive each other may not end by themselves
                deadline = min(deadline, time.monotonic() + _GRACE_SECONDS)
            if time.monotonic() > deadline:
                ranks.terminate() if time.monotonic() < deadline + 3 else ranks.kill()
            if warnings and not told and said.get("state") == status_file.RUNNING and "resumable" in said:
                told = True
                if said["resumable"]:
                    ranks.send_signal(signal.SIGUSR1)
                else:
                    print(
                        "mpimr: warning: the time limit is near, and there is no --checkpoint",
                        file=sys.stderr,
                    )
    finally:
        kill_descendants()
    return ranks.returncode if ranks.returncode >= 0 else 128 - ranks.returncode, told


def _ends(process: "subprocess.Popen[bytes]") -> bool:
    with suppress(subprocess.TimeoutExpired):
        process.wait(0.5)
    return process.returncode is not None


def _count_loss() -> int:
    """Requeues at time limits do not count, so the job's comment keeps the number of the others."""
    job = os.environ["SLURM_JOB_ID"]
    shown = subprocess.run(
        ["squeue", "-h", "-j", job, "-o", "%k"], capture_output=True, text=True
    ).stdout.strip()
    found = re.fullmatch(r"(.*?) ?(?:mpimr-losses=(\d+))?", shown.replace("(null)", ""), re.DOTALL)
    assert found is not None
    count = int(found[2] or 0) + 1
    comment = f"{found[1]} mpimr-losses={count}".strip()
    if subprocess.run(["scontrol", "update", f"JobId={job}", f"Comment={comment}"]).returncode:
        return int(os.environ.get("SLURM_RESTART_COUNT", 0)) + 1
    return count


def _requeue(reason: str) -> int:
    print(f"mpimr: {reason}; requeueing job {os.environ['SLURM_JOB_ID']}", file=sys.stderr, flush=True)
    subprocess.run(["scontrol", "requeue", os.environ["SLURM_JOB_ID"]])
    return SUSPENDED_STATUS
