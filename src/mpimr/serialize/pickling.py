"""Pickling user code by value, with some of cloudpickle's habits mended."""

import dis
import marshal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType
from typing import IO, Any
from weakref import WeakSet

import cloudpickle

CACHED: Any = type(lru_cache(print))

_known: "WeakSet[type]" = WeakSet()
_accepting = [False]  # the last is in force


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            # cloudpickle drops the file's name, which tracebacks need.
            # Marshal's version 2 gives the same bytes every time, but lacks some kinds of constant.
            bare = obj.replace(co_consts=(None,) * len(obj.co_consts))
            return _code, (marshal.dumps(bare, 2), obj.co_consts)
        if type(obj) is CACHED and obj.__module__ == "__main__":  # which would be looked up by name
            return _with_cache, (obj.__wrapped__, obj.cache_parameters())
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and isinstance(reduced, tuple) and len(reduced) == 6:  # a class, by value
            _known.add(obj)
            create, arguments, state, _, _, setter = reduced
            return create, arguments, (setter, state), None, None, _fill_class
        return reduced


@contextmanager
def accepting_classes(wanted: bool = True) -> Iterator[None]:
    """Let classes that arrive by value replace the ones here, as a worker must."""
    _accepting.append(wanted)
    try:
        yield
    finally:
        _accepting.pop()


def _code(bare: bytes, constants: tuple[Any, ...]) -> CodeType:
    code: CodeType = marshal.loads(bare)
    return code.replace(co_consts=constants)


def _with_cache(fn: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(fn)


def _fill_class(cls: type, packed: tuple[Callable[[type, Any], object], Any]) -> None:
    """cloudpickle would overwrite a class that comes home with methods that see copies of its globals."""
    setter, state = packed
    if _accepting[-1] or cls not in _known:
        _known.add(cls)
        setter(cls, state)


@lru_cache(maxsize=1024)
def global_names(code: CodeType) -> tuple[str, ...]:
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.update(global_names(constant))
    return tuple(names)


def dump(value: Any, file: IO[bytes]) -> None:
    Pickler(file, protocol=5).dump(value)
