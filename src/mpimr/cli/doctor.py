"""``mpimr doctor``: print what ``launch/doctor.py`` finds out about the MPI installation."""

import json

import typer

from mpimr.cli import options
from mpimr.cli.running import HostList, Workers


def command(workers: Workers = None, hosts: HostList = None, as_json: options.Json = False) -> None:
    """Check the MPI library, the launcher and the hosts, and measure the network between them."""
    from mpimr.launch.doctor import examine

    findings = examine(workers, hosts)
    if findings is None:  # not rank 0
        return
    healthy = all(finding.ok for finding in findings)
    if as_json:
        print(json.dumps({"ok": healthy, "findings": [finding._asdict() for finding in findings]}))
    else:
        for topic, ok, text in findings:
            print(f"{'ok' if ok else 'PROBLEM':8}{topic:13}{text}")
    raise typer.Exit(0 if healthy else 1)
