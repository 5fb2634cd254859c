"""Checkpoint files. The format is in docs/failures.md."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.io.hdf5 import create_hdf5

FORMAT_VERSION = 1
LATEST, PREVIOUS, _ASIDE = "checkpoint.h5", "checkpoint.previous.h5", ".checkpoint.part"

# HDF5 leaves the first bytes to its user. A checksum there is verified before HDF5 reads anything.
_BANNER_BYTES = 512
_BANNER = re.compile(rb"mpimr checkpoint, format (\d+), sha256 ([0-9a-f]{64})\n")


class Frozen(NamedTuple):
    """A value: its pickle, and the large arrays that the pickle refers to by position."""

    pickle: bytes
    arrays: list[NDArray[Any]]


@dataclass
class Entry:
    """What is saved of one loop, of one ``checkpointed`` function, or of one folder of a job's own."""

    facts: list[Any]  # that say which run it belongs to
    iterations: int = 0
    converged: bool = False
    seconds: float = 0.0
    values: dict[str, Frozen] = field(default_factory=dict)
    inner: list["Entry"] = field(default_factory=list)  # of the step that follows the saved state


def load(folder: Path, warn: Callable[[str], None]) -> list[Entry]:
    """The entries of the newest sound checkpoint. A damaged one is renamed, lest it replace a sound one."""
    (folder / _ASIDE).unlink(missing_ok=True)
    for path in folder / LATEST, folder / PREVIOUS:
        if not path.exists():
            continue
        if _is_sound(path):
            return _read(path)
        path.replace(path.with_suffix(".damaged"))
        older = path.name == LATEST and (folder / PREVIOUS).exists()
        warn(f"warning: {path} is damaged; {'trying the previous one' if older else 'starting afresh'}")
    return []


def save(folder: Path, entries: list[Entry]) -> None:
    """At every moment, the folder has a whole checkpoint if it had one before."""
    aside = folder / _ASIDE
    try:
        _write(aside, entries)
        with open(aside, "r+b") as file:
            banner = f"mpimr checkpoint, format {FORMAT_VERSION}, sha256 {_checksum(file)}\n"
            file.seek(0)
            file.write(banner.encode())
            file.flush()
            os.fsync(file.fileno())
        with suppress(FileNotFoundError):
            (folder / LATEST).replace(folder / PREVIOUS)
        aside.replace(folder / LATEST)
    finally:
        aside.unlink(missing_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    with suppress(OSError):  # not every file system syncs a folder
        os.fsync(descriptor)
    os.close(descriptor)


def _checksum(file: Any) -> str:
    file.seek(_BANNER_BYTES)
    return hashlib.file_digest(file, "sha256").hexdigest()


def _is_sound(path: Path) -> bool:
    with open(path, "rb") as file:
        banner = _BANNER.match(file.read(_BANNER_BYTES))
        if banner and int(banner[1]) > FORMAT_VERSION:
            raise InputError(f"{path}: has format {int(banner[1])}, which needs a newer mpimr")
        return banner is not None and _checksum(file) == banner[2].decode()


def _write(path: Path, entries: list[Entry]) -> None:
    pickles, arrays = bytearray(), list[NDArray[Any]]()

    def placed(value: Frozen) -> dict[str, list[int]]:
        start, first = len(pickles), len(arrays)
        pickles.extend(value.pickle)
        arrays.extend(value.arrays)
        return {"pickle": [start, len(pickles)], "arrays": [first, len(arrays)]}

    def listed(entry: Entry) -> dict[str, Any]:
        values = {name: placed(value) for name, value in entry.values.items()}
        return vars(entry) | {"values": values, "inner": list(map(listed, entry.inner))}

    contents = json.dumps(list(map(listed, entries))).encode()
    with create_hdf5(path, userblock_size=_BANNER_BYTES) as (file, _):
        file.attrs["format_version"] = FORMAT_VERSION
        file["contents"], file["pickles"] = (np.frombuffer(part, np.uint8) for part in (contents, pickles))
        for number, array in enumerate(arrays):
            file[f"arrays/{number}"] = array


def _read(path: Path) -> list[Entry]:
    import h5py

    with h5py.File(path, "r", locking=False) as file:
        pickles = file["pickles"][:].tobytes()

        def value(pickle: list[int], arrays: list[int]) -> Frozen:
            return Frozen(pickles[slice(*pickle)], [file[f"arrays/{number}"][:] for number in range(*arrays)])

        def entry(listed: dict[str, Any]) -> Entry:
            values = {name: value(**place) for name, place in listed["values"].items()}
            listed.update(values=values, inner=list(map(entry, listed["inner"])))
            return Entry(**listed)

        return list(map(entry, json.loads(file["contents"][:].tobytes())))
