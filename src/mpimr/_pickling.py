"""Pickling user code so that its tracebacks still show files and source lines."""

import marshal
from types import CodeType
from typing import IO, Any

import cloudpickle


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            # cloudpickle drops the file's name. Marshal's version 2 gives the same bytes every time.
            return marshal.loads, (marshal.dumps(obj, 2),)
        return super().reducer_override(obj)


def dump(value: Any, file: IO[bytes]) -> None:
    Pickler(file, protocol=5).dump(value)
