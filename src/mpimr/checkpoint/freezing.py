"""Values as they are saved: a pickle, with large arrays apart, and without the code of any class."""

import io
import pickle
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from mpimr._errors import InputError
from mpimr.checkpoint.storage import Frozen
from mpimr.serialize.pickling import Pickler

_LARGE_BYTES = 16 << 10


def freeze(value: Any, stand_in: Callable[[Any], Any]) -> Frozen:
    """``stand_in`` gives what is to be saved in place of an object, or ``None``."""
    arrays: list[Any] = []
    seen: dict[int, tuple[Any, Any]] = {}

    def reference(obj: Any) -> Any:
        if type(obj) is np.ndarray and obj.nbytes >= _LARGE_BYTES and obj.dtype.kind in "iufc":
            arrays.append((obj.T if obj.flags.fnc else obj).copy())
            return ["array", len(arrays) - 1, obj.flags.fnc]
        if isinstance(obj, type) and (obj.__module__ == "__main__" or "<locals>" in obj.__qualname__):
            return ["class", obj.__module__, obj.__qualname__]  # the script's own, as it then is
        return None if (other := stand_in(obj)) is None else ["other", other]

    class Freezer(Pickler):
        def persistent_id(self, obj: Any) -> Any:
            if id(obj) not in seen and (found := reference(obj)) is not None:
                seen[id(obj)] = obj, found  # the pickle then has one list for all mentions
            return seen[id(obj)][1] if id(obj) in seen else None

    Freezer(stream := io.BytesIO(), protocol=5).dump(value)
    return Frozen(stream.getvalue(), arrays)


def thaw(frozen: Frozen, revive: Callable[[Any], Any]) -> Any:
    made: dict[int, tuple[Any, Any]] = {}

    def make(kind: str, *details: Any) -> Any:
        if kind == "array":
            array = frozen.arrays[details[0]].copy()
            return array.T if details[1] else array
        return _class_named(*details) if kind == "class" else revive(*details)

    class Thawer(pickle.Unpickler):
        def persistent_load(self, reference: Any) -> Any:
            if id(reference) not in made:
                made[id(reference)] = reference, make(*reference)
            return made[id(reference)][1]

    return Thawer(io.BytesIO(frozen.pickle)).load()


def _class_named(module: str, name: str) -> type:
    """A class that came to rank 0 by value is in no module there, and has lost the start of its name."""
    if isinstance(known := getattr(sys.modules.get(module), name, None), type):
        return known
    found, waiting, last = None, [object], name.rpartition(".")[2]
    while waiting:
        kind = waiting.pop(0)
        waiting += type.__subclasses__(kind)
        if kind.__name__ == last and kind.__module__ == module:
            found = kind
    if found is None:
        raise InputError(f"the checkpoint holds a {name}, but no such class is defined before the loop")
    return found
