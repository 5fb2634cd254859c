"""Examining the MPI installation, by running a small job on it and timing its messages."""

import json
import os
import platform
import socket
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from mpimr import __version__
from mpimr._errors import LaunchError, whole_number
from mpimr._resources import fast_network_devices, spill_directory, usable_cores
from mpimr._text import plural
from mpimr.comm.ping_pong import measure_links
from mpimr.comm.world import library
from mpimr.launch import environment, mpiexec, srun
from mpimr.launch.job import Job
from mpimr.launch.ranks.bootstrap import join_world
from mpimr.launch.run import run
from mpimr.launch.settings import resolve_settings
from mpimr.launch.supervision.processes import python_running
from mpimr.launch.supervision.spawn import output_of_ranks, spawn

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

_TIME_LIMIT_SECONDS = 60
_ROUNDS = 200
_FINDINGS_PREFIX = "findings: "  # sets them apart from whatever the MPI library prints


class Finding(NamedTuple):
    """One line of the doctor's report."""

    topic: str
    ok: bool
    text: str  # with the remedy, if it is not ok


def examine(workers: int | None, hosts: str | None = None) -> list[Finding] | None:
    """Return the findings; ``None`` on all ranks but the first, where a launcher started several."""
    workers = None if workers is None else whole_number("workers", workers, 1)
    arguments = {"workers": workers, "hosts": hosts}
    settings = replace(resolve_settings(arguments, only=arguments), quiet=True)
    findings = [
        Finding("mpimr", True, f"{__version__} on Python {platform.python_version()}, {sys.executable}")
    ]
    try:
        if environment.is_rank():
            join_world()
            of_network = _check_network()
            of_ranks = run(_check_ranks, workers=workers, hosts=hosts, quiet=not (workers or hosts))
            if of_ranks is None:
                return None
            how = f"ranks were started by a launcher ({environment.launched_ranks()[1] or 'PMI'} is set)"
            findings += [*_check_library(), Finding("launcher", True, how), *of_ranks, *of_network]
        else:
            findings += [*_check_library(), _check_launcher(), *_check_host()]
            if all(finding.ok for finding in findings):
                count = workers or usable_cores()
                findings += spawn(Job(_check_ranks, True, None, settings), count, _TIME_LIMIT_SECONDS)
                output = output_of_ranks(python_running("doctor"), settings, count, _TIME_LIMIT_SECONDS)
                findings += _parse_findings(output)
    except LaunchError as error:
        findings.append(Finding("ranks", False, str(error)))
    return findings if environment.is_first_rank() else None


def main() -> None:
    """The program of the ranks that ``examine`` starts to check the network. Rank 0 prints the findings."""
    join_world()
    if findings := _check_network():
        print(f"{_FINDINGS_PREFIX}{json.dumps(findings)}", flush=True)


def _parse_findings(output: str) -> list[Finding]:
    for line in output.splitlines():
        if line.startswith(_FINDINGS_PREFIX):
            return [Finding(*fields) for fields in json.loads(line.removeprefix(_FINDINGS_PREFIX))]
    return [Finding("transport", False, "the ranks that were to measure it failed, or did not finish")]


def _check_library() -> list[Finding]:
    try:
        name = library()
    except (ImportError, RuntimeError) as error:
        return [Finding("MPI library", False, mpiexec.no_library(error))]
    shown = subprocess.run([sys.executable, "-m", "mpi4py", "--mpi-library"], capture_output=True, text=True)
    return [
        Finding("MPI library", True, name),
        Finding("library path", True, shown.stdout.strip() or "unknown"),
    ]


def _check_launcher() -> Finding:
    try:
        use_srun = mpiexec.search() is None and srun.can_start_here()
        launcher = "srun" if use_srun else mpiexec.find()
        shown = subprocess.run(
            [launcher, "--version"],
            capture_output=True,
            text=True,
            timeout=20,
            env=os.environ | mpiexec.settings(),
        )
    except (LaunchError, OSError, subprocess.TimeoutExpired) as error:
        return Finding("launcher", False, str(error))
    first_paragraph = shown.stdout.partition("\n\n")[0]
    return Finding(
        "launcher", True, f"{launcher}: {' '.join(first_paragraph.split()[:5]) or 'version unknown'}"
    )


def _check_host() -> list[Finding]:
    findings = [
        Finding("cores", True, f"{usable_cores()} usable"),
        Finding("spills", True, spill_directory()),
    ]
    if nodes := os.environ.get("SLURM_JOB_NODELIST"):
        text = f"allocation on {nodes}; `mpiexec mpimr doctor` or `srun mpimr doctor` tests all of it"
        findings.append(Finding("SLURM", True, text))
    if os.geteuid() == 0:
        text = "root: handled here, but Open MPI's mpiexec run by hand needs --allow-run-as-root"
        findings.append(Finding("user", True, text))
    return findings


def _check_network() -> list[Finding]:
    """Every rank must call this. Returns the transport and its speed on rank 0, and nothing elsewhere."""
    if not (links := measure_links()):
        return []
    slowest = min(links, key=lambda link: link.bandwidth)
    latency, bandwidth = median(link.latency for link in links), median(link.bandwidth for link in links)
    if slowest.source == slowest.target:
        ends, devices, without_tcp = f"within {slowest.source}", "", "shared memory"
    else:
        ends = f"between {slowest.source} and {slowest.target if len(links) == 1 else f'{len(links)} hosts'}"
        devices = ", ".join(fast_network_devices())
        without_tcp = f"RDMA, not TCP; this host has {devices}" if devices else "not TCP"
    speed = f"{ends}: latency {latency * 1e6:,.1f} us, bandwidth {bandwidth / 1e6:,.0f} MB/s"
    if len(links) > 1:
        speed += f" (medians; the slowest is {slowest.target}, at {slowest.bandwidth / 1e6:,.0f} MB/s)"
    interfaces = ", ".join(sorted({link.interface for link in links if link.interface}))
    if not interfaces:
        transport = Finding("transport", True, without_tcp)
    elif devices:
        remedy = (
            "use the cluster's MPI library in place of a wheel, and check its OMPI_MCA_* or FI_* settings"
        )
        transport = Finding(
            "transport", False, f"TCP over {interfaces}, although there is {devices}; {remedy}"
        )
    else:
        transport = Finding("transport", True, f"TCP over {interfaces}")
    return [transport, Finding("network", True, speed)]


def _check_ranks(mr: "Driver") -> list[Finding]:
    """Check that every worker receives a broadcast and takes part in a reduction."""
    if not mr.workers:
        return [Finding("ranks", False, "only one was started; give the launcher -n 2 or more")]
    data = mr.cache(range(1, mr.workers + 1))
    ranks = [_identify(None), *data.map(_identify)]
    total, start = mr.workers * (mr.workers + 1) // 2, perf_counter()
    sums_are_right = all(data.fold(int.__mul__, factor) == factor * total for factor in range(_ROUNDS))
    microseconds = (perf_counter() - start) / _ROUNDS * 1e6
    hosts = Counter(host for host, _, _ in ranks)
    findings = [
        Finding(
            "hosts", True, ", ".join(f"{host} ({plural(count, 'rank')})" for host, count in hosts.items())
        )
    ]
    if sums_are_right and len({(host, pid) for host, pid, _ in ranks}) == len(ranks):
        rounds = f"{_ROUNDS} rounds gave the right sums, in {microseconds:.0f} us each"
        findings.append(Finding("ranks", True, f"{len(ranks)} see each other: {rounds}"))
    else:
        findings.append(Finding("ranks", False, "a reduction gave a wrong sum; try another MPI library"))
    if len(versions := {software for _, _, software in ranks}) > 1:
        text = f"ranks differ ({'; '.join(sorted(versions))}); use one environment on all hosts"
        findings.append(Finding("software", False, text))
    return findings


def _identify(_: object) -> tuple[str, int, str]:
    """Return this rank's host, process id and software."""
    software = f"mpimr {__version__}, Python {platform.python_version()}, {library()}"
    return socket.gethostname(), os.getpid(), software
