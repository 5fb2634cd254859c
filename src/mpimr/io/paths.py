"""From what the user named (files, globs, folders) to a list of files."""

import glob
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path

from mpimr._errors import InputError
from mpimr.io import partition_file

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

COMPRESSED_ENDINGS = (".gz", ".bz2", ".xz")


def as_list(paths: Paths) -> list[str]:
    return [os.fspath(name) for name in ([paths] if isinstance(paths, str | os.PathLike) else paths)]


def expand(paths: Paths, endings: Collection[str], fall_back: bool = True) -> tuple[list[str], list[str]]:
    """Return the absolute paths of the files in input order, and of those passed over.

    Globs and folders are sorted. A folder or a partition file gives those of its files that have one
    of ``endings``; or all, if there are no endings, or if none has one and ``fall_back`` is set.
    Names that start with ``.`` or ``_`` are hidden in a folder.
    """
    names = as_list(paths)
    if not names:
        raise InputError("no input files were given")
    files, passed_over = [], []
    for name in names:
        for match in _matches(os.path.expanduser(name)):
            found: Sequence[str]
            if os.path.isdir(match):
                found = _below(match)
            elif _regular(match).lower().endswith(partition_file.ENDING):
                found = partition_file.read_partition_file(match)
            else:
                files.append(match)
                continue
            known = {path for path in found if ending(path) in endings}
            if not endings or (fall_back and not known):
                known = set(found)
            files += [path for path in found if path in known]
            passed_over += [path for path in found if path not in known]
    return files, passed_over


def named_files(paths: Paths) -> Iterator[tuple[str, str]]:
    """Yield each file with its name: the last part of its path or, in a folder, its path below that."""
    for name in as_list(paths):
        for match in _matches(os.path.expanduser(name)):
            if os.path.isdir(match):
                yield from ((os.path.relpath(path, match), path) for path in _below(match, hidden=(".",)))
            else:
                yield os.path.basename(match), _regular(match)


def ending(path: str | os.PathLike[str]) -> str:
    """The ending that names a file's format: ``.csv`` for ``a.CSV.gz``."""
    name = Path(os.fspath(path).lower())
    return (Path(name.stem) if name.suffix in COMPRESSED_ENDINGS else name).suffix


def _regular(path: str) -> str:
    if not os.path.isfile(path):
        raise InputError(f"{path}: not a regular file; workers cannot read a pipe, a device or a broken link")
    return path


def _matches(name: str) -> list[str]:
    found = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True))
    if not found:
        raise InputError(
            f"{name}: {'no file matches this pattern' if glob.escape(name) != name else 'no such file'}"
        )
    if "**" in name and found != [name]:  # it has gone through the folders already
        found = [match for match in found if not os.path.isdir(match)] or found[:1]
    return [str(Path(match).absolute()) for match in found]


def _below(folder: str, hidden: tuple[str, ...] = (".", "_")) -> list[str]:
    found, seen = [], set()
    for parent, folders, files in os.walk(folder, onerror=_refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:  # a link has led back to it
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(hidden))
        found += [os.path.join(parent, name) for name in files if not name.startswith(hidden)]
    if not found:
        raise InputError(f"{folder}: the folder holds no files")
    return sorted(map(_regular, found))


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be read: {error.strerror}")
