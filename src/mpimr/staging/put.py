"""Copying files from the driver's host to the hosts' data roots."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import mpimr
from mpimr._errors import whole_number
from mpimr.io.paths import named_files
from mpimr.io.streams import reading
from mpimr.staging.hosts import CHUNK_OVERHEAD_BYTES, ROUND_BYTES, HostGroup
from mpimr.staging.root import FileChunk, FileCopy, StagedFolder, file_checksum


def put(hosts: HostGroup, sources: list[str], replicas: int | None, force: bool) -> dict[str, list[str]]:
    """Copy each file to ``replicas`` hosts, or with ``None`` to all. Return the hosts of each file.

    An intact copy that is already there is kept, so running it again completes an interrupted transfer. No
    copy is removed. With ``force``, a copy that differs is replaced.
    """
    replicas = len(hosts.names) if replicas is None else whole_number("replicas", replicas, 1)
    if replicas > len(hosts.names):
        raise mpimr.InputError(
            f"--replicas {replicas} needs that many hosts, but the ranks run on {', '.join(hosts.names)}"
        )
    if os.path.isfile(hosts.folder):  # as after `put *.txt`
        raise mpimr.InputError(
            f"{hosts.folder}: is a file here; the last argument is the folder to put files in"
        )
    files = _by_name(sources)
    intact, outdated = _existing_copies(files, hosts.on_all(StagedFolder.list_files, set(files)), force)
    sizes = {name: os.path.getsize(path) for name, path in files.items()}
    loads = {host: sum(sizes[name] for name in files if host in intact[name]) for host in hosts.names}
    targets: dict[str, list[str]] = {}
    for name in sorted(files, key=lambda name: -sizes[name]):  # largest first, to the least loaded hosts
        holders = intact[name] + outdated[name]
        others = sorted((host for host in hosts.names if host not in holders), key=loads.__getitem__)
        targets[name] = outdated[name] + others[: max(replicas - len(holders), 0)]
        for host in targets[name]:
            loads[host] += sizes[name] + 1  # so that empty files are spread too

    hosts.on_all(StagedFolder.make)
    try:
        _send(hosts, {name: path for name, path in files.items() if targets[name]}, targets)
    finally:
        with suppress(Exception):  # what stopped the transfer is the thing to report
            hosts.on_all(StagedFolder.discard_incoming)
    return {name: sorted(intact[name] + targets[name]) for name in files}


def _by_name(sources: list[str]) -> dict[str, str]:
    """Return the path of each source file, by the name that it will have in the folder."""
    files: dict[str, str] = {}
    for name, path in named_files(sources):
        if files.setdefault(name, path) != path:
            raise mpimr.InputError(f"{files[name]} and {path} would both be put as {name}")
    for name in files:
        if clash := next((str(parent) for parent in Path(name).parents if str(parent) in files), None):
            raise mpimr.InputError(f"{clash} would be both a file and a folder")
    return files


def _existing_copies(
    files: dict[str, str], present: dict[str, dict[str, FileCopy]], force: bool
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return, by name, the hosts that have an intact copy, and those whose copy must be replaced."""
    intact, outdated = defaultdict(list), defaultdict(list)
    for name in sorted({name for copies in present.values() for name in copies}):
        with reading(files[name]):
            checksum = file_checksum(files[name])
        for host, copy in ((host, copies[name]) for host, copies in present.items() if name in copies):
            if copy.checksum == checksum and not copy.is_modified:
                intact[name].append(host)
            elif force or copy.checksum == checksum:
                outdated[name].append(host)
            else:
                raise mpimr.InputError(
                    f"{host} has another file called {name}, or has changed it; --force replaces it"
                )
    return intact, outdated


def _send(hosts: HostGroup, files: dict[str, str], targets: dict[str, list[str]]) -> None:
    """Send each file to its ``targets``, in rounds of about ``ROUND_BYTES``."""
    batch: dict[str, list[FileChunk]] = defaultdict(list)
    size = 0

    def flush() -> None:
        first = batch[hosts.names[0]]
        if all(batch[host] == first for host in hosts.names):  # then one broadcast serves all
            hosts.on_all(StagedFolder.receive, first)
        else:
            hosts.on_each(StagedFolder.receive, batch)
        batch.clear()

    for name, path in files.items():
        copies = 1 if len(targets[name]) == len(hosts.names) else len(targets[name])
        for chunk in _chunks(name, path):
            for host in targets[name]:
                batch[host].append(chunk)
            size += (len(chunk.data) + CHUNK_OVERHEAD_BYTES) * copies
            if size >= ROUND_BYTES:
                flush()
                size = 0
    flush()


def _chunks(name: str, path: str) -> Iterator[FileChunk]:
    digest = hashlib.sha256()
    with reading(path), open(path, "rb") as file:
        while data := file.read(ROUND_BYTES // 4):
            digest.update(data)
            yield FileChunk(name, data, None)
    yield FileChunk(name, b"", digest.hexdigest())
