"""Copying a folder's files from all hosts to the driver's."""

import os
import shutil
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import mpimr
from mpimr.staging.hosts import ROUND_BYTES, Hosts
from mpimr.staging.root import Copy, Folder, checksum_of


def collect(hosts: Hosts, destination: str) -> dict[str, list[str]]:
    """Return the hosts that each collected file came from. Nothing that exists is overwritten.

    Equal copies are collected once. Files of one name that differ each get their host in the name.
    """
    if hosts.here().holds(destination):
        raise mpimr.InputError(
            f"{destination}: lies in the data root, where rmdir could remove it; collect elsewhere"
        )
    folder, versions = Path(destination), hosts.versions(sound_only=False)
    rivals = Counter(name for name, _ in versions)
    plan: dict[Path, tuple[str, dict[str, Copy]]] = {}
    for name, copies in versions:
        path = folder / name
        if rivals[name] > 1:
            stem, dot, endings = path.name.partition(".")
            path = path.with_name(
                f"{stem}.{min(copies)}{dot}{endings}" if stem else f"{path.name}.{min(copies)}"
            )
        if plan.setdefault(path, (name, copies))[1] is not copies:
            raise mpimr.InputError(f"{path}: two different files would be collected under this name")
    wanted = {path: source for path, source in plan.items() if _is_needed(path, source[1], plan)}

    folder.mkdir(parents=True, exist_ok=True)
    aside = Path(tempfile.mkdtemp(prefix=".mpimr-", dir=folder))
    try:
        _fetch(hosts, list(wanted.values()), aside)
        for number, (path, (name, copies)) in enumerate(wanted.items()):
            if checksum_of(aside / str(number)) != copies[min(copies)].checksum:
                raise OSError(5, f"the copy of {name} for {path} does not match its checksum")
        for number, path in enumerate(wanted):
            path.parent.mkdir(parents=True, exist_ok=True)
            (aside / str(number)).replace(path)
    finally:
        shutil.rmtree(aside)
    return {str(path): list(copies) for path, (_, copies) in plan.items()}


def _is_needed(path: Path, copies: dict[str, Copy], planned: dict[Path, tuple[str, dict[str, Copy]]]) -> bool:
    for parent in path.parents:
        if parent in planned or (os.path.lexists(parent) and not parent.is_dir()):
            raise mpimr.InputError(f"{parent}: would have to be both a file and a folder")
    if not os.path.lexists(path):
        return True
    if not path.is_file() or checksum_of(path) != copies[min(copies)].checksum:
        raise mpimr.InputError(f"{path}: exists and differs, and will not be overwritten; collect elsewhere")
    return False


def _fetch(hosts: Hosts, files: list[tuple[str, dict[str, Copy]]], aside: Path) -> None:
    """Write each file under its position in ``files``."""
    spans: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    numbers: dict[str, list[int]] = defaultdict(list)
    size = 0

    def dispatch() -> None:
        for host, blocks in hosts.each(Folder.read, spans).items():
            for number, block in zip(numbers[host], blocks, strict=True):
                with open(aside / str(number), "ab") as file:
                    file.write(block)
        spans.clear()
        numbers.clear()

    for number, (name, copies) in enumerate(files):
        host = list(copies)[number % len(copies)]
        for offset in range(0, copies[host].size or 1, ROUND_BYTES // 4):
            length = min(ROUND_BYTES // 4, copies[host].size - offset)
            spans[host].append((name, offset, length))
            numbers[host].append(number)
            size += length + 1000
            if size >= ROUND_BYTES:
                dispatch()
                size = 0
    dispatch()
