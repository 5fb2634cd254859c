"""The facts that say which data a run has made so far."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any, NamedTuple

from mpimr.checkpoint import facts
from mpimr.checkpoint.facts import Fact
from mpimr.io.reader import Plan, Reader, Scan
from mpimr.io.streams import reading

_RANGE_BYTES = 16 << 20


class _Range(NamedTuple):
    source: str  # by which it goes to a host that has the file
    start: int


class Inputs:
    """Files are read for this only once a loop begins, so a job without loops pays nothing."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._facts: list[Fact] = []
        self._files: dict[str, str] = {}  # by label
        self._digests: dict[str, tuple[int, str]] = {}
        self._cached = self._derived = 0

    def cached(self, source: Any, plan: Plan, load: Any) -> None:
        self._cached += 1
        label = f"input {self._cached}"
        if isinstance(source, Reader):
            self._facts += facts.of_options(label, source)
        elif not all(piece.source for piece in plan.pieces):
            self._facts.append(facts.fact(label, source))
        files = dict.fromkeys(piece.source for piece in plan.pieces if piece.source)
        self._files.update({f"file {number} of {label}": path for number, path in enumerate(files, 1)})
        if load is not None:
            self._facts.append(facts.of_function(f"the load function of {label}", load))

    def derived(self, *functions_and_values: Any) -> None:
        self._derived += 1
        self._facts.append(facts.of_function(f"derived data set {self._derived}", *functions_and_values))

    def take(self) -> list[Fact]:
        """The facts that are new since the last call."""
        taken = [*self._of_files(), *self._facts]
        self._facts, self._files = [], {}
        return taken

    def _of_files(self) -> Iterator[Fact]:
        paths = [path for path in dict.fromkeys(self._files.values()) if path not in self._digests]
        sizes = self._scan(_size, paths)
        starts = [range(0, size, _RANGE_BYTES) for size in sizes]
        ranges = [_Range(path, start) for path, own in zip(paths, starts, strict=True) for start in own]
        digests = iter(self._scan(_digest, ranges))
        for path, size, own in zip(paths, sizes, starts, strict=True):
            self._digests[path] = size, hashlib.sha256(b"".join(next(digests) for _ in own)).hexdigest()
        for label, path in self._files.items():
            size, digest = self._digests[path]
            yield label, f"{os.path.basename(path)}, {size:,} bytes", digest[:32], []


def _size(path: str) -> int:
    with reading(path):
        return os.path.getsize(path)


def _digest(part: _Range) -> bytes:
    digest = hashlib.sha256()
    with reading(part.source), open(part.source, "rb") as file:
        file.seek(part.start)
        for _ in range(_RANGE_BYTES >> 18):  # in blocks that stay in cache
            digest.update(file.read(1 << 18))
    return digest.digest()
