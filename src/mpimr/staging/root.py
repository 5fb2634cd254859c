"""A folder in one host's data root, and every step that ``mpimr data`` takes there."""

import errno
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

# This folder marks a root as made by mpimr data. It holds checksums, and files that are still arriving.
_METADATA_FOLDER = ".mpimr"


class FileCopy(NamedTuple):
    """One host's copy of a file."""

    path: str  # absolute; its name in the folder follows "/./"
    size: int
    checksum: str
    recorded_checksum: str | None  # the checksum when it was put; None if something else wrote the file

    @property
    def is_modified(self) -> bool:
        return self.recorded_checksum not in (None, self.checksum)


class FileChunk(NamedTuple):
    """Some bytes of a file on their way to a host. The last chunk has the checksum of the whole file."""

    name: str
    data: bytes
    checksum: str | None


def file_checksum(path: str | Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_name(name: str) -> str:
    """Return the name of a folder, if it lies strictly below the root."""
    path = PurePosixPath(name)
    if path.is_absolute() or not path.parts or ".." in path.parts or path.parts[0] == _METADATA_FOLDER:
        raise InputError(f"{name!r}: name a folder below the data root, such as 'corpus' or 'run1/input'")
    return str(path)


def files_below(folder: Path) -> Iterator[Path]:
    """Yield the regular files below ``folder``, sorted by name. Symbolic links are not followed."""
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.is_dir(follow_symlinks=False):
            yield from files_below(Path(entry))
        elif entry.is_file(follow_symlinks=False):
            yield Path(entry)


@contextmanager
def errors_naming_host() -> Iterator[None]:
    """Turn an ``OSError`` into a ``DiskError`` that names this host."""
    try:
        yield
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        raise DiskError(error.errno, f"on {this_host()}: {location}{error.strerror or error}") from None


class StagedFolder:
    """The folder ``name`` in this host's data root. Its methods are the steps that ``HostGroup`` runs.

    ``token`` is unique to the command, and keeps its incoming files apart from those of any other.
    """

    def __init__(self, root: str | None, name: str, token: str) -> None:
        default = os.path.join(tempfile.gettempdir(), f"mpimr-data-{os.getuid()}")
        chosen = root or os.environ.get("MPIMR_DATA_ROOT")
        self._root = Path(os.path.abspath(os.path.expanduser(os.path.expandvars(chosen or default))))
        if unset := re.search(r"\$\{?(\w+)", os.path.expandvars(chosen or "")):
            raise InputError(f"on {this_host()}: the data root names ${unset[1]}, which is not set")
        self._is_default = not chosen
        self._name = name
        self._incoming = self._root / _METADATA_FOLDER / f"incoming-{token}"

    def exists(self) -> bool:
        """Return whether the folder exists. Refuse a root that is not empty and not made by mpimr data."""
        if not os.path.lexists(self._root):
            return False
        if self._is_default and (self._root.is_symlink() or self._root.stat().st_uid != os.getuid()):
            raise self._error(self._root, "is not this user's; choose another --root")
        if not (self._root / _METADATA_FOLDER).is_dir() and (
            not self._root.is_dir() or any(self._root.iterdir())
        ):
            raise self._error(self._root, "was not made by mpimr data; give --root a new or empty folder")
        folder = self._path("")
        if folder.exists() and not folder.is_dir():
            raise self._error(folder, "is not a folder")
        return folder.exists()

    def make(self) -> str:
        """Make the folder, and the root if need be. Return the folder's path."""
        self._root.mkdir(mode=0o700 if self._is_default else 0o777, parents=True, exist_ok=True)
        (self._root / _METADATA_FOLDER).mkdir(exist_ok=True)
        self._path("").mkdir(parents=True, exist_ok=True)
        return str(self._path(""))

    def remove(self) -> str | None:
        """Remove the folder and its checksums. Return its path, or ``None`` if it did not exist."""
        if not self.exists():
            return None
        for folder in self._path(""), self._checksum_path(""):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        return str(self._path(""))

    def list_files(self, only: Collection[str] | None = None) -> dict[str, FileCopy]:
        """Describe the files, or ``only`` some, by name. Each is read whole for its checksum."""
        folder, copies = self._path(""), {}
        for path in files_below(folder) if self.exists() else ():
            name = str(path.relative_to(folder))
            if only is None or name in only:
                record = self._checksum_path(name)
                recorded = record.read_text() if record.is_file() else None
                copies[name] = FileCopy(
                    f"{folder}/./{name}", path.stat().st_size, file_checksum(path), recorded
                )
        return copies

    def receive(self, chunks: list[FileChunk]) -> None:
        """Append chunks to temporary files. A file gets its name once it has been read back and checked."""
        self._incoming.mkdir(exist_ok=True)
        for name, data, checksum in chunks:
            temporary = self._incoming / hashlib.sha256(os.fsencode(f"{this_host()}/{name}")).hexdigest()
            with open(temporary, "ab") as file:
                file.write(data)
            if checksum is not None:
                if file_checksum(temporary) != checksum:
                    raise OSError(errno.EIO, "the copy does not match its checksum", name)
                for path in self._path(name), self._checksum_path(name):
                    path.parent.mkdir(parents=True, exist_ok=True)
                if self._path(name).is_dir():
                    raise self._error(self._path(name), "is a folder, so a file cannot take its name")
                temporary.replace(self._path(name))
                self._checksum_path(name).write_text(checksum)

    def discard_incoming(self) -> None:
        shutil.rmtree(self._incoming, ignore_errors=True)

    def root_contains(self, path: str) -> bool:
        """Whether ``path`` lies in the root."""
        return Path(path).resolve().is_relative_to(self._root.resolve())

    def read(self, spans: list[tuple[str, int, int]]) -> list[bytes]:
        """Return the bytes of each span, which is a file's name, an offset and a length."""
        blocks = []
        for name, offset, length in spans:
            with open(self._path(name), "rb") as file:
                file.seek(offset)
                blocks.append(file.read(length))
        return blocks

    def _path(self, name: str) -> Path:
        """Return the path of ``name`` in the folder. Refuse symbolic links, which could leave the root."""
        path = self._root
        for part in PurePosixPath(self._name, name).parts:
            path /= part
            with suppress(FileNotFoundError):
                if stat.S_ISLNK(path.lstat().st_mode):
                    raise self._error(path, "is a symbolic link, which mpimr data does not follow")
        return path

    def _checksum_path(self, name: str) -> Path:
        return self._root / _METADATA_FOLDER / "checksums" / self._name / name

    def _error(self, path: Path, problem: str) -> InputError:
        return InputError(f"on {this_host()}: {path} {problem}")
