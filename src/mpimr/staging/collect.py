"""Copying a folder's files from all hosts to the driver's."""

import errno
import os
import shutil
import tempfile
from collections import Counter, defaultdict
from collections.abc import Container
from pathlib import Path

import mpimr
from mpimr.staging.hosts import CHUNK_OVERHEAD_BYTES, ROUND_BYTES, HostGroup
from mpimr.staging.root import FileCopy, StagedFolder, file_checksum


def collect(hosts: HostGroup, destination: str) -> dict[str, list[str]]:
    """Copy the folder's files to ``destination``, and return the hosts that each came from.

    Equal copies are collected once. Files of one name that differ each get their host in the name. Nothing
    is overwritten, and no file appears until all have been checked.
    """
    if hosts.on_driver().root_contains(destination):
        raise mpimr.InputError(
            f"{destination}: lies in the data root, where rmdir could remove it; collect elsewhere"
        )
    folder, versions = Path(destination), hosts.versions(intact_only=False)
    version_counts = Counter(name for name, _ in versions)
    plan: dict[Path, tuple[str, dict[str, FileCopy]]] = {}
    for name, copies in versions:
        path = folder / name
        if version_counts[name] > 1:
            stem, dot, suffixes = path.name.partition(".")
            path = path.with_name(
                f"{stem}.{min(copies)}{dot}{suffixes}" if stem else f"{path.name}.{min(copies)}"
            )
        if path in plan:
            raise mpimr.InputError(f"{path}: two different files would be collected under this name")
        plan[path] = name, copies
    wanted = {path: (name, copies) for path, (name, copies) in plan.items() if _is_needed(path, copies, plan)}

    folder.mkdir(parents=True, exist_ok=True)
    temporary = Path(tempfile.mkdtemp(prefix=".mpimr-", dir=folder))
    try:
        _fetch(hosts, list(wanted.values()), temporary)
        for number, (path, (name, copies)) in enumerate(wanted.items()):
            if file_checksum(temporary / str(number)) != copies[min(copies)].checksum:
                raise OSError(errno.EIO, f"the copy of {name} for {path} does not match its checksum")
        for number, path in enumerate(wanted):
            path.parent.mkdir(parents=True, exist_ok=True)
            (temporary / str(number)).replace(path)
    finally:
        shutil.rmtree(temporary)
    return {str(path): list(copies) for path, (_, copies) in plan.items()}


def _is_needed(path: Path, copies: dict[str, FileCopy], planned: Container[Path]) -> bool:
    """Return whether ``path`` has yet to be written. Refuse to replace a file that differs."""
    for parent in path.parents:
        if parent in planned or (os.path.lexists(parent) and not parent.is_dir()):
            raise mpimr.InputError(f"{parent}: would have to be both a file and a folder")
    if not os.path.lexists(path):
        return True
    if not path.is_file() or file_checksum(path) != copies[min(copies)].checksum:
        raise mpimr.InputError(f"{path}: exists and differs, and will not be overwritten; collect elsewhere")
    return False


def _fetch(hosts: HostGroup, files: list[tuple[str, dict[str, FileCopy]]], temporary: Path) -> None:
    """Write each file into the folder ``temporary``, named by its position in ``files``."""
    spans: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    numbers: dict[str, list[int]] = defaultdict(list)
    size = 0

    def flush() -> None:
        for host, blocks in hosts.on_each(StagedFolder.read, spans).items():
            for number, block in zip(numbers[host], blocks, strict=True):
                with open(temporary / str(number), "ab") as file:
                    file.write(block)
        spans.clear()
        numbers.clear()

    for number, (name, copies) in enumerate(files):
        host = list(copies)[number % len(copies)]  # to spread the reading over the replicas
        for offset in range(0, copies[host].size or 1, ROUND_BYTES // 4):
            length = min(ROUND_BYTES // 4, copies[host].size - offset)
            spans[host].append((name, offset, length))
            numbers[host].append(number)
            size += length + CHUNK_OVERHEAD_BYTES
            if size >= ROUND_BYTES:
                flush()
                size = 0
    flush()
