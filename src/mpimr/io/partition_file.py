"""Partition files (``.pf``), which say on which hosts' local disks each file of a data set lies.

One is a CSV file with a row for each replica of each file, under a comment that gives its format version.
"""

import csv
import os
import re
from collections.abc import Iterable, Iterator

from mpimr._errors import InputError
from mpimr.io.nodes import Copies, NodePath
from mpimr.io.results import PathLike, replacing
from mpimr.io.streams import reading

ENDING = ".pf"
FORMAT_VERSION = 1

_FIELDS = ["file_id", "node_id", "file_path", "replication_no"]
_PATH_COLUMN = _FIELDS.index("file_path")
_BANNER = "# mpimr partition file, format "
_NUMBER = re.compile(r"\d{1,18}")


def write_partition_file(path: PathLike, files: Iterable[Copies]) -> None:
    """Write the replicas of each file. Files are numbered from 0, and their replicas from 1."""
    with (
        replacing(path) as temporary,
        open(temporary, "w", encoding="utf-8", errors="surrogateescape", newline="") as file,
    ):
        file.write(f"{_BANNER}{FORMAT_VERSION}\n{','.join(_FIELDS)}\n")
        for number, copies in enumerate(files):
            for replica, (host, file_path) in enumerate(copies, 1):
                file.write(f"{number},{_quoted(host)},{_quoted(file_path)},{replica}\n")


def _quoted(cell: str) -> str:
    """Quote a cell if it needs that. The csv module would leave a carriage return unquoted."""
    return '"' + cell.replace('"', '""') + '"' if re.search(r'[",\r\n]', cell) else cell


def read_partition_file(path: str) -> list[NodePath]:
    """Return the files in the order of their ids."""
    files: dict[int, dict[int, tuple[str, str]]] = {}
    for line, row in _rows(path):
        number, host, file_path, replica = row if len(row) == len(_FIELDS) else [""] * len(_FIELDS)
        if not (host and _NUMBER.fullmatch(number) and _NUMBER.fullmatch(replica)):
            raise InputError(f"{path}, line {line}: expected {','.join(_FIELDS)}, such as 0,node1,/data/a,1")
        if not os.path.isabs(file_path) or "\0" in file_path:
            raise InputError(f"{path}, line {line}: {file_path!r} is not an absolute path")
        if files.setdefault(int(number), {}).setdefault(int(replica), (host, file_path)) != (host, file_path):
            raise InputError(f"{path}, line {line}: file {number} has a replica {replica} already")
    if not files:
        raise InputError(f"{path}: the partition file lists no files")
    return [NodePath(tuple(copy for _, copy in sorted(files[number].items()))) for number in sorted(files)]


def _rows(path: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and the cells of each row of data. Paths keep their blanks and any odd bytes."""
    with reading(path, csv.Error), open(path, "rb") as peek:
        encoding = "utf-16" if peek.read(2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        with open(path, encoding=encoding, errors="surrogateescape", newline="") as file:
            rows = csv.reader(file, skipinitialspace=True, strict=True)
            for row in rows:
                version = re.match(f"{_BANNER}({_NUMBER.pattern})", ", ".join(row))
                if version and int(version[1]) > FORMAT_VERSION:
                    raise InputError(f"{path}: has format {version[1]}, which needs a newer mpimr")
                cells = [cell if column == _PATH_COLUMN else cell.strip() for column, cell in enumerate(row)]
                if any(cells) and not cells[0].startswith("#") and cells != _FIELDS:
                    yield rows.line_num, cells
