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
from mpimr.staging.hosts import ROUND_BYTES, Hosts
from mpimr.staging.root import Copy, Folder, Part, checksum_of


def put(hosts: Hosts, sources: list[str], replicas: int | None, force: bool) -> dict[str, list[str]]:
    """Give each file ``replicas`` hosts, or with ``None`` all. Returns the hosts of each file.

    A sound copy that is there already is kept, so running it again completes a folder. None is removed.
    """
    replicas = len(hosts.names) if replicas is None else whole_number("--replicas", replicas, 1)
    if replicas > len(hosts.names):
        raise mpimr.InputError(
            f"--replicas {replicas} needs that many hosts, but the ranks run on {', '.join(hosts.names)}"
        )
    if os.path.isfile(hosts.folder):  # as after `put *.txt`
        raise mpimr.InputError(
            f"{hosts.folder}: is a file here; the last argument is the folder to put files in"
        )
    files = _by_name(sources)
    sound, stale = _compare(files, hosts.all(Folder.survey, set(files)), force)
    sizes = {name: os.path.getsize(path) for name, path in files.items()}
    loads = {host: sum(sizes[name] for name in files if host in sound[name]) for host in hosts.names}
    targets: dict[str, list[str]] = {}
    for name in sorted(files, key=lambda name: -sizes[name]):
        holders = sound[name] + stale[name]
        others = sorted((host for host in hosts.names if host not in holders), key=loads.__getitem__)
        targets[name] = stale[name] + others[: max(replicas - len(holders), 0)]
        for host in targets[name]:
            loads[host] += sizes[name] + 1

    hosts.all(Folder.make)
    try:
        _send(hosts, {name: path for name, path in files.items() if targets[name]}, targets)
    finally:
        with suppress(Exception):  # what stopped the transfer is the thing to report
            hosts.all(Folder.discard_incoming)
    return {name: sorted(sound[name] + targets[name]) for name in files}


def _by_name(sources: list[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for name, path in named_files(sources):
        if files.setdefault(name, path) != path:
            raise mpimr.InputError(f"{files[name]} and {path} would both be put as {name}")
    for name in files:
        if clash := next((str(parent) for parent in Path(name).parents if str(parent) in files), None):
            raise mpimr.InputError(f"{clash} would be both a file and a folder")
    return files


def _compare(
    files: dict[str, str], present: dict[str, dict[str, Copy]], force: bool
) -> tuple[dict[str, list[str]], dict[str, list[str]]]:
    """Return the hosts that have each file already, and those that have other bytes under its name."""
    sound, stale = defaultdict(list), defaultdict(list)
    for name in sorted({name for copies in present.values() for name in copies}):
        with reading(files[name]):
            checksum = checksum_of(files[name])
        for host, copy in ((host, copies[name]) for host, copies in present.items() if name in copies):
            if copy.checksum == checksum and not copy.damaged:
                sound[name].append(host)
            elif force or copy.checksum == checksum:
                stale[name].append(host)
            else:
                raise mpimr.InputError(
                    f"{host} has another file called {name}, or has changed it; --force replaces it"
                )
    return sound, stale


def _send(hosts: Hosts, files: dict[str, str], targets: dict[str, list[str]]) -> None:
    batch: dict[str, list[Part]] = defaultdict(list)
    size = 0

    def dispatch() -> None:
        first = batch[hosts.names[0]]
        if all(batch[host] == first for host in hosts.names):  # then one broadcast does
            hosts.all(Folder.receive, first)
        else:
            hosts.each(Folder.receive, batch)
        batch.clear()

    for name, path in files.items():
        copies = 1 if len(targets[name]) == len(hosts.names) else len(targets[name])
        for part in _parts(name, path):
            for host in targets[name]:
                batch[host].append(part)
            size += (len(part.data) + 1000) * copies
            if size >= ROUND_BYTES:
                dispatch()
                size = 0
    dispatch()


def _parts(name: str, path: str) -> Iterator[Part]:
    digest = hashlib.sha256()
    with reading(path), open(path, "rb") as file:
        while data := file.read(ROUND_BYTES // 4):
            digest.update(data)
            yield Part(name, data, None)
    yield Part(name, b"", digest.hexdigest())
