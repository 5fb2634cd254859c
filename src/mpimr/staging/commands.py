"""What each ``mpimr data`` command runs on rank 0. Each returns its summary as plain values."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import mpimr
from mpimr.io.partition_file import ENDING, write_partition_file
from mpimr.staging.collect import collect as collect_files
from mpimr.staging.hosts import Hosts
from mpimr.staging.put import put as put_files
from mpimr.staging.root import Folder

Summary = dict[str, Any]


def run(mr: "mpimr.Driver", command: str, root: str | None, folder: str, **options: Any) -> Summary:
    if options.get("output") is not None:
        mpimr.io.check_output(options["output"], endings=[ENDING])
    hosts = Hosts(mr, root, folder)
    return {"folder": hosts.folder, "hosts": hosts.names, **_COMMANDS[command](hosts, **options)}


def _mkdir(hosts: Hosts) -> Summary:
    return {"made": hosts.all(Folder.make)}


def _rmdir(hosts: Hosts) -> Summary:
    hosts.require_folder()
    return {"removed": {host: path for host, path in hosts.all(Folder.remove).items() if path}}


def _put(hosts: Hosts, sources: list[str], replicas: int | None, force: bool, output: str | None) -> Summary:
    placed = put_files(hosts, sources, replicas, force)
    if output is not None:
        _partition_file(hosts, output)
    return {"files": _listed(placed.items()), "written": [output] * (output is not None)}


def _collect(hosts: Hosts, destination: str) -> Summary:
    return {"files": _listed(collect_files(hosts, destination).items()), "written": [destination]}


def _partition_file(hosts: Hosts, output: str) -> Summary:
    versions = hosts.versions(sound_only=True)
    for name, count in Counter(name for name, _ in versions).most_common(3):
        if count > 1:
            hosts.note(f"{name} differs from host to host, so it is listed as {count} files")
    write_partition_file(
        output, [tuple((h, copy.path) for h, copy in copies.items()) for _, copies in versions]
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
