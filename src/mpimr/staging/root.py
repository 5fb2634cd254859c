"""One host's data root: the folder that the tool made there, and all that it does inside it."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from mpimr._errors import DiskError, InputError
from mpimr.io.nodes import this_host

# This folder marks a root as the tool's. It holds checksums, and files that are still arriving.
_OWN = ".mpimr"


class Copy(NamedTuple):
    """A file on one host."""

    path: str  # absolute; its name in the folder follows "/./"
    size: int
    checksum: str
    recorded: str | None  # the checksum that it was put with

    @property
    def damaged(self) -> bool:
        return self.recorded not in (None, self.checksum)


class Part(NamedTuple):
    """Some bytes of a file. The last part has the checksum of all."""

    name: str
    data: bytes
    checksum: str | None


def checksum_of(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_name(name: str) -> str:
    """Return the name of a folder, if it lies strictly below the root."""
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] == _OWN:
        raise InputError(f"{name!r}: name a folder below the data root, such as 'corpus' or 'run1/input'")
    return str(path)


def files_below(folder: Path) -> Iterator[Path]:
    """Regular files, in order. Links are not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_below(Path(entry))
        elif entry.is_file(follow_symlinks=False):
            yield Path(entry)


@contextmanager
def on_this_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise DiskError(error.errno, f"on {this_host()}: {place}{error.strerror or error}") from None


class Folder:
    """The folder ``name`` of this host's root. Its methods are the tool's steps."""

    def __init__(self, root: str | None, name: str, token: str) -> None:
        default = os.path.join(tempfile.gettempdir(), f"mpimr-data-{os.getuid()}")
        chosen = root or os.environ.get("MPIMR_DATA_ROOT")
        self._root = Path(os.path.abspath(os.path.expanduser(os.path.expandvars(chosen or default))))
        if unset := re.search(r"\$\{?(\w+)", os.path.expandvars(chosen or "")):
            raise InputError(f"on {this_host()}: the data root names ${unset[1]}, which is not set")
        self._private = not chosen
        self._name = name
        self._incoming = self._root / _OWN / f"incoming-{token}"

    def exists(self) -> bool:
        """Also checks that the root is the tool's own."""
        if not os.path.lexists(self._root):
            return False
        if self._private and (self._root.is_symlink() or self._root.stat().st_uid != os.getuid()):
            raise self._refusal(self._root, "is not this user's; choose another --root")
        if not (self._root / _OWN).is_dir() and (not self._root.is_dir() or any(self._root.iterdir())):
            raise self._refusal(self._root, "was not made by mpimr data; give --root a new or empty folder")
        folder = self._inside("")
        if folder.exists() and not folder.is_dir():
            raise self._refusal(folder, "is not a folder")
        return folder.exists()

    def make(self) -> str:
        self._root.mkdir(mode=0o700 if self._private else 0o777, parents=True, exist_ok=True)
        (self._root / _OWN).mkdir(exist_ok=True)
        self._inside("").mkdir(parents=True, exist_ok=True)
        return str(self._inside(""))

    def remove(self) -> str | None:
        if not self.exists():
            return None
        for folder in self._inside(""), self._record(""):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        return str(self._inside(""))

    def survey(self, only: Collection[str] | None = None) -> dict[str, Copy]:
        """Describe the files by name, reading each whole for its checksum."""
        folder, found = self._inside(""), {}
        for path in files_below(folder) if self.exists() else ():
            name = str(path.relative_to(folder))
            if only is None or name in only:
                recorded = self._record(name).read_text() if self._record(name).is_file() else None
                found[name] = Copy(f"{folder}/./{name}", path.stat().st_size, checksum_of(path), recorded)
        return found

    def receive(self, parts: list[Part]) -> None:
        """A file takes its name only once all of it has been read back and checked."""
        self._incoming.mkdir(exist_ok=True)
        for name, data, checksum in parts:
            aside = self._incoming / hashlib.sha256(os.fsencode(f"{this_host()}/{name}")).hexdigest()
            with open(aside, "ab") as file:
                file.write(data)
            if checksum is not None:
                if checksum_of(aside) != checksum:
                    raise OSError(5, "the copy does not match its checksum", name)
                for path in self._inside(name), self._record(name):
                    path.parent.mkdir(parents=True, exist_ok=True)
                if self._inside(name).is_dir():
                    raise self._refusal(self._inside(name), "is a folder, so a file cannot take its name")
                aside.replace(self._inside(name))
                self._record(name).write_text(checksum)

    def discard_incoming(self) -> None:
        shutil.rmtree(self._incoming, ignore_errors=True)

    def holds(self, path: str) -> bool:
        """Whether ``path`` lies in the root."""
        return Path(path).resolve().is_relative_to(self._root.resolve())

    def read(self, spans: list[tuple[str, int, int]]) -> list[bytes]:
        """Each span is a name, an offset and a length."""
        blocks = []
        for name, offset, length in spans:
            with open(self._inside(name), "rb") as file:
                file.seek(offset)
                blocks.append(file.read(length))
        return blocks

    def _inside(self, name: str) -> Path:
        """A path in the folder. A link on the way there could lead out of the root."""
        path = self._root
        for part in PurePosixPath(self._name, name).parts:
            path /= part
            with suppress(FileNotFoundError):
                if stat.S_ISLNK(path.lstat().st_mode):
                    raise self._refusal(path, "is a symbolic link, which mpimr data does not follow")
        return path

    def _record(self, name: str) -> Path:
        return self._root / _OWN / "checksums" / self._name / name

    def _refusal(self, path: Path, why: str) -> InputError:
        return InputError(f"on {this_host()}: {path} {why}")
