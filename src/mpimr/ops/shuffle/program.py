"""External programs as map and reduce tasks."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from mpimr._errors import InputError
from mpimr.worker.task import running

_REPORTED_CHARACTERS = 2000  # from the end of standard error


class Program:
    """A command that is run, without a shell, in place of a map or a reduce function.

    It gets the path of a file where an argument is ``{}``, or else after its arguments. As a map, the
    file is the partition's own, or a temporary one with the partition's text or bytes, and the result is
    the standard output. In ``map_reduce``, each line of that is a key, a tab and a value. As a reduce,
    the file has one value a line, an argument ``{key}`` becomes the key, and the result is the standard
    output without its last line break. A scattered item, a broadcast value or a reducer's own data is
    passed as a last argument.

    If the exit status is not 0, the task fails with that status and the standard error.
    """

    def __init__(self, *arguments: str | os.PathLike[str]) -> None:
        if not arguments:
            raise InputError("Program needs the name of a program")
        self._arguments = [_as_argument(argument) for argument in arguments]

    def __call__(self, partition: Any, *more: Any) -> str:
        source = running.task and running.task.source
        if isinstance(partition, os.PathLike) or (isinstance(partition, str) and partition == source):
            return self._run(os.path.abspath(partition), more)
        if not isinstance(partition, str | bytes):
            raise TypeError(f"a Program takes a path, text or bytes, not a {type(partition).__name__}")
        with _file_of([_encoded(partition)]) as path:
            return self._run(path, more)

    def __repr__(self) -> str:
        return f"mpimr.Program({', '.join(map(repr, self._arguments))})"

    def _pairs(self, partition: Any, *more: Any) -> Iterator[tuple[str, str]]:
        for line in self(partition, *more).split("\n"):
            if line:
                key, _, value = line.removesuffix("\r").partition("\t")
                yield key, value

    def _reduce(self, key: Any, values: Any, *more: Any) -> str:
        with _file_of(map(_as_line, values)) as path:
            return self._run(path, more, str(key)).removesuffix("\n")

    def _run(self, path: str, more: tuple[Any, ...], key: str = "{key}") -> str:
        given = self._arguments if "{}" in self._arguments else [*self._arguments, "{}"]
        words = [{"{}": path, "{key}": key}.get(word, word) for word in given] + list(map(_as_argument, more))
        try:
            done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True)
        except OSError as error:
            hint = "; give each argument apart, as no shell splits them" * (" " in words[0])
            raise RuntimeError(f"cannot run {words[0]!r}: {error.strerror}{hint}") from None
        complaint = done.stderr.decode(errors="replace")
        if done.returncode:
            status = done.returncode
            how = (
                f"exited with status {status}"
                if status > 0
                else f"was killed by signal {-status} ({signal.strsignal(-status)})"
            )
            said = complaint.strip()[-_REPORTED_CHARACTERS:]
            raise RuntimeError(f"{shlex.join(words)} {how}" + f"; its standard error:\n{said}" * bool(said))
        print(complaint, end="", file=sys.stderr)
        return done.stdout.decode(errors="surrogateescape")


def _as_argument(value: Any) -> str:
    if isinstance(value, str | bytes | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Number):
        return str(value)
    raise TypeError(f"a program's argument is text, a path or a number, not a {type(value).__name__}")


def _encoded(content: str | bytes) -> bytes:
    return content if isinstance(content, bytes) else content.encode(errors="surrogateescape")


def _as_line(value: Any) -> bytes:
    fields = value if isinstance(value, tuple | list | np.ndarray) else [value]
    line = b"\t".join(_encoded(field if isinstance(field, bytes) else str(field)) for field in fields)
    if b"\n" in line:
        raise ValueError(f"a Program gets one value a line, but {value!r:.80} holds a line break")
    return line + b"\n"


@contextmanager
def _file_of(parts: Iterable[bytes]) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(prefix="mpimr-task-") as file:
        file.writelines(parts)
        file.flush()
        yield file.name
