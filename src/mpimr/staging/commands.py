"""What each ``mpimr data`` command runs on rank 0. Each returns its summary as plain values."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import mpimr
from mpimr.io.partition_file import ENDING, write_partition_file
from mpimr.staging.collect import collect as collect_files
from mpimr.staging.hosts import HostGroup
from mpimr.staging.put import put as put_files
from mpimr.staging.root import StagedFolder

Summary = dict[str, Any]


def run(mr: "mpimr.Driver", command: str, root: str | None, folder: str, **options: Any) -> Summary:
    """Run ``command`` on ``folder`` in each host's data root, and return its summary."""
    if options.get("output") is not None:
        mpimr.io.check_output(options["output"], endings=[ENDING])
    hosts = HostGroup(mr, root, folder)
    return {"folder": hosts.folder, "hosts": hosts.names, **_COMMANDS[command](hosts, **options)}


def _mkdir(hosts: HostGroup) -> Summary:
    return {"made": hosts.on_all(StagedFolder.make)}


def _rmdir(hosts: HostGroup) -> Summary:
    hosts.require_folder()
    return {"removed": {host: path for host, path in hosts.on_all(StagedFolder.remove).items() if path}}


def _put(
    hosts: HostGroup, sources: list[str], replicas: int | None, force: bool, output: str | None
) -> Summary:
    placed = put_files(hosts, sources, replicas, force)
    if output is not None:
        _partition_file(hosts, output)
    return {"files": _listed(placed.items()), "written": [] if output is None else [output]}


def _collect(hosts: HostGroup, destination: str) -> Summary:
    return {"files": _listed(collect_files(hosts, destination).items()), "written": [destination]}


def _partition_file(hosts: HostGroup, output: str) -> Summary:
    versions = hosts.versions(intact_only=True)
    for name, count in Counter(name for name, _ in versions).most_common(3):
        if count > 1:
            hosts.note(f"{name} differs from host to host, so it is listed as {count} files")
    write_partition_file(
        output, [tuple((host, copy.path) for host, copy in copies.items()) for _, copies in versions]
    )
    return {"files": _listed(versions), "written": [output]}


def _listed(files: Iterable[tuple[str, Iterable[str]]]) -> list[Summary]:
    return [{"name": name, "hosts": list(holders)} for name, holders in files]


_COMMANDS: dict[str, Any] = {
    "mkdir": _mkdir,
    "rmdir": _rmdir,
    "put": _put,
    "collect": _collect,
    "partition-file": _partition_file,
}
