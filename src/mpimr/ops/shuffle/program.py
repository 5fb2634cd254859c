"""External programs as map and reduce tasks."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from numbers import Number
from typing import Any

import numpy as np

from mpimr._errors import InputError
from mpimr.worker.task import running

_REPORTED_CHARACTERS = 2000  # from the end of standard error


class Program:
    """An external program, to run in place of a map or a reduce function. No shell is involved.

    The program gets the path of a file where an argument is ``{}``, or else after its arguments. A scattered
    item, a broadcast value or a reducer's own data is passed as a last argument.

    As a map function, the file is the partition's own, or a temporary one with the partition's text or
    bytes, and the result is the standard output. In `Dataset.map_reduce`, each line of that is a key, a tab
    and a value.

    As a reduce function, the file has one value on each line, an argument ``{key}`` becomes the key, and the
    result is the standard output without its last line break.

    If the exit status is not 0, the task fails with that status and the program's standard error.

    Parameters
    ----------
    *arguments : str or path
        The program, and then its arguments.

    Raises
    ------
    InputError
        If no program is named.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     mr.cache(["b\\na\\n", "d\\nc\\n"]).map(mpimr.Program("sort"))
    ['a\\nb\\n', 'c\\nd\\n']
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
            hint = "; give each argument apart, as no shell splits them" if " " in words[0] else ""
            raise RuntimeError(f"cannot run {words[0]!r}: {error.strerror}{hint}") from None
        stderr = done.stderr.decode(errors="replace")
        if done.returncode:
            status = done.returncode
            how = (
                f"exited with status {status}"
                if status > 0
                else f"was killed by signal {-status} ({signal.strsignal(-status)})"
            )
            tail = stderr.strip()[-_REPORTED_CHARACTERS:]
            raise RuntimeError(
                f"{shlex.join(words)} {how}" + (f"; its standard error:\n{tail}" if tail else "")
            )
        print(stderr, end="", file=sys.stderr)
        return done.stdout.decode(errors="surrogateescape")


def arguments_of(program: Program) -> list[str]:
    return program._arguments


def as_map_function(program: Program) -> Callable[..., Any]:
    """Return the map function of a shuffle, which reads the program's output as pairs."""
    return program._pairs


def as_reduce_function(program: Program) -> Callable[..., Any]:
    return program._reduce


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
