"""Examining the MPI installation, by running a small job on it."""

import os
import platform
import socket
import subprocess
import sys
from collections import Counter
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from mpimr import __version__
from mpimr._errors import LaunchError, whole_number
from mpimr._resources import usable_cores
from mpimr.comm.world import library
from mpimr.launch import environment, mpiexec
from mpimr.launch.job import Job
from mpimr.launch.run import run
from mpimr.launch.supervision.spawn import spawn

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

_TIME_LIMIT_SECONDS = 60
_ROUNDS = 200


class Finding(NamedTuple):
    topic: str
    ok: bool
    text: str  # with the remedy, if it is not ok


def examine(workers: int | None) -> list[Finding] | None:
    """Return the findings; ``None`` on all ranks but the first, where a launcher started several."""
    workers = None if workers is None else whole_number("workers", workers, 1)
    findings = [
        Finding("mpimr", True, f"{__version__} on Python {platform.python_version()}, {sys.executable}")
    ]
    try:
        if environment.is_rank():
            seen = run(_try_ranks, quiet=True)
            if seen is None:
                return None
            how = f"ranks were started by a launcher ({environment.promised_ranks()[1] or 'PMI'} is set)"
            findings += [_library(), Finding("launcher", True, how), *seen]
        else:
            findings += [_library(), _launcher(), *_surroundings()]
            if all(finding.ok for finding in findings):
                findings += spawn(Job(_try_ranks, True, None), workers or usable_cores(), _TIME_LIMIT_SECONDS)
    except LaunchError as error:
        findings.append(Finding("ranks", False, str(error)))
    return findings if environment.is_first_rank() else None


def _library() -> Finding:
    try:
        return Finding("MPI library", True, library())
    except (ImportError, RuntimeError) as error:
        return Finding("MPI library", False, mpiexec.no_library(error))


def _launcher() -> Finding:
    try:
        path = mpiexec.find()
        answer = subprocess.run(
            [path, "--version"],
            capture_output=True,
            text=True,
            timeout=20,
            env=os.environ | mpiexec.settings(),
        )
    except (LaunchError, OSError, subprocess.TimeoutExpired) as error:
        return Finding("launcher", False, str(error))
    version = " ".join(answer.stdout.split("\n\n")[0].split()[:5])
    return Finding("launcher", True, f"{path}: {version or 'version unknown'}")


def _surroundings() -> list[Finding]:
    findings = [Finding("cores", True, f"{usable_cores()} usable")]
    if nodes := os.environ.get("SLURM_JOB_NODELIST"):
        findings.append(
            Finding("SLURM", True, f"allocation on {nodes}; `mpiexec mpimr doctor` tests all of it")
        )
    if os.geteuid() == 0:
        text = "root: handled here, but Open MPI's mpiexec run by hand needs --allow-run-as-root"
        findings.append(Finding("user", True, text))
    return findings


def _try_ranks(mr: "Driver") -> list[Finding]:
    """Prove that every worker hears a broadcast and takes part in a reduction."""
    if not mr.workers:
        return [Finding("ranks", False, "only one was started; give the launcher -n 2 or more")]
    data = mr.cache(range(1, mr.workers + 1))
    ranks = [_identify(None), *data.map(_identify)]
    start = perf_counter()
    right = all(data.fold(int.__mul__, n) == n * mr.workers * (mr.workers + 1) // 2 for n in range(_ROUNDS))
    micros = (perf_counter() - start) / _ROUNDS * 1e6
    hosts = Counter(host for host, _, _ in ranks)
    findings = [Finding("hosts", True, ", ".join(f"{host} ({count} ranks)" for host, count in hosts.items()))]
    if right and len({(host, pid) for host, pid, _ in ranks}) == len(ranks):
        text = f"{len(ranks)} see each other: {_ROUNDS} rounds gave the right sums, in {micros:.0f} us each"
        findings.append(Finding("ranks", True, text))
    else:
        findings.append(Finding("ranks", False, "a reduction gave a wrong sum; try another MPI library"))
    if len(software := {software for _, _, software in ranks}) > 1:
        text = f"ranks differ ({'; '.join(sorted(software))}); use one environment on all hosts"
        findings.append(Finding("software", False, text))
    return findings


def _identify(_: object) -> tuple[str, int, str]:
    return (
        socket.gethostname(),
        os.getpid(),
        f"mpimr {__version__}, Python {platform.python_version()}, {library()}",
    )
