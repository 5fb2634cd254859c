"""What tells one run from another, and naming the first difference.

A fact is a label, a text to show, a key that must be equal, and numbers that must be close. Floats
are only close, because their last digits may depend on the number of workers.
"""

import dataclasses
import hashlib
import math
import numbers
import os
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from mpimr.serialize.pickling import global_names

Fact = tuple[str, str, str, list[float]]

_RUNTIME_MODULES = "mpimr.api", "mpimr.ops", "mpimr.driver", "mpimr.worker"
_CLOSE = 1e-11
_LEAST_SCALE = 0.1  # of what a function is given: a mean that should be zero is all rounding
_DEEPEST, _MOST_PARTS = 6, 4096
_BLOCK = 1 << 16


def fact(label: str, value: Any) -> Fact:
    value = int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 1e15 else value
    summary = _Summary(whole=True)
    summary.add(value, 0)
    return label, _shown(value), summary.digest.hexdigest()[:32], summary.numbers()


def of_function(label: str, fn: Any, *arguments: Any) -> Fact:
    """Its name, and the values that it captures or is given, but not paths, which may differ by run."""
    summary = _Summary(whole=False)
    summary.add((fn, *arguments), 0)
    while isinstance(fn, partial):
        fn = fn.func
    return (
        label,
        getattr(fn, "__name__", type(fn).__name__),
        summary.digest.hexdigest()[:32],
        summary.numbers(),
    )


def of_options(label: str, reader: Any) -> Iterator[Fact]:
    """The fields of a reader, but not its paths: files are known by their content."""
    for field in dataclasses.fields(reader) if dataclasses.is_dataclass(reader) else ():
        value = getattr(reader, field.name)
        if dataclasses.is_dataclass(value):
            yield from of_options(label, value)
        elif field.name not in ("paths", "vertices"):
            yield fact(f"{field.name} of {label}", value)


def form_of(value: Any, depth: int = 0) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, tuple) and depth < 2:
        return f"({', '.join(form_of(item, depth + 1) for item in value[:16])})"
    return "a number" if isinstance(value, numbers.Number) else type(value).__name__


def difference(saved: list[Any], ours: list[Fact]) -> str | None:
    old, new = ({label: rest for label, *rest in facts} for facts in (saved, ours))
    for label in new | old:
        if label not in old or label not in new:
            return f"{label} ({(old.get(label) or new[label])[0]}) is {'new' if label in new else 'lacking'}"
        (was, key, those), (now, own, these) = old[label], new[label]
        if key != own or not _close(those, these):
            return (
                f"{label} ({now}) has other values" if was == now else f"{label} was {was}, and is now {now}"
            )
    return None


def _close(those: Any, these: Any) -> bool:
    """The numbers are pairs of a value and its scale."""
    pairs = zip(those[::2], these[::2], those[1::2], strict=False)
    return len(those) == len(these) and all(abs(a - b) <= _CLOSE * scale for a, b, scale in pairs)


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {form_of(value)}"
    if isinstance(value, list | tuple | dict) and len(value) > 8:
        return f"{len(value)} items"
    if isinstance(value, tuple) and any(isinstance(item, np.ndarray) for item in value):
        return "some arrays"
    return " ".join(f"{value.item() if isinstance(value, np.generic) else value!r:.80}".split())


class _Summary:
    """Unless ``whole``, it leaves out paths, and the attributes of objects that no function names."""

    def __init__(self, whole: bool) -> None:
        self.digest = hashlib.sha256()
        self._whole = whole
        self._least_scale = 0 if whole else _LEAST_SCALE
        self._names: set[str] = set()
        self._floats: list[float] = []
        self._arrays: list[float] = []

    def numbers(self) -> list[float]:
        """Few floats are kept as they are. Many are condensed, as arrays are."""
        floats, arrays = self._floats, self._arrays
        if len(floats) > 32:
            return self._condensed(np.array(floats)) + arrays
        return [number for value in floats for number in (value, max(abs(value), self._least_scale))] + arrays

    def add(self, value: Any, depth: int) -> None:
        value = value.item() if isinstance(value, np.generic) else value
        if isinstance(value, float) and math.isfinite(value):
            self._floats.append(value)
        elif value is None or isinstance(value, numbers.Number | range | np.dtype):
            self._say(value)
        elif isinstance(value, str | bytes | os.PathLike):
            is_path = isinstance(value, os.PathLike) or (isinstance(value, str) and os.sep in value)
            self._say("a path" if is_path and not self._whole else value)
        elif isinstance(value, np.ndarray):
            self._add_array(value)
        else:
            self._say(getattr(value, "__name__", None) if callable(value) else type(value).__name__)
            parts = self._parts(value) if depth < _DEEPEST else ()
            for part in parts if self._whole else islice(parts, _MOST_PARTS):
                self.add(part, depth + 1)

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return value.items()
        if isinstance(value, list | tuple):
            return value
        if isinstance(value, set | frozenset):
            return sorted(value, key=repr)
        if isinstance(value, partial):
            return value.func, value.args, value.keywords
        if isinstance(value, FunctionType):
            self._names.update(value.__code__.co_names)
            return _captured(value)
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if type(value).__module__ == "mpimr.api.variable":
            return [value.collect()]
        if isinstance(value, type | ModuleType) or type(value).__module__.startswith(_RUNTIME_MODULES):
            return ()
        if hasattr(type(value), "to_numpy"):  # a data frame
            return value.to_numpy(), list(getattr(value, "columns", ()))
        if hasattr(type(value), "tocoo"):  # a sparse matrix
            return (entries := value.tocoo()).row, entries.col, entries.data
        fields = getattr(value, "__dict__", {})
        if self._whole and not fields:
            with suppress(Exception):
                return [pickle.dumps(value, 5)]
        return [field for name, field in fields.items() if self._whole or name in self._names]

    def _add_array(self, array: Any) -> None:
        self._say((array.dtype.name, array.shape))
        if array.dtype.kind == "f":
            columns = array.T if array.ndim == 2 and array.shape[1] <= 32 else [array.ravel()]
            self._arrays += [number for column in columns for number in self._condensed(column)]
        elif array.dtype.kind in "OT":
            self.add(array.ravel().tolist(), 0)
        else:
            self.digest.update(np.ascontiguousarray(array).ravel().view(np.uint8).data)

    def _condensed(self, values: Any) -> list[float]:
        """A sum with weights that no pattern in the data follows, and the size of its rounding."""
        weights = np.cos(np.arange(min(len(values), _BLOCK)) * 2.399963)
        total = size = 0.0
        for number, start in enumerate(range(0, len(values), _BLOCK)):
            block = values[start : start + _BLOCK].astype(np.float64)
            if not (finite := np.isfinite(block)).all():
                self.digest.update(np.packbits(finite).data)
                block[~finite] = 0
            block *= 2.0**-40  # so that the sums cannot overflow
            total += float(block @ weights[: len(block)]) * (1 + math.cos(number) / 2)
            size += float(np.abs(block).sum())
        scale = max(size / math.sqrt(max(len(values), 1)), self._least_scale * 2.0**-40)
        return [total, scale if self._whole or values.itemsize >= 8 else scale * 1e6]

    def _say(self, value: Any) -> None:
        self.digest.update(ascii(value).encode() + b";")


def _captured(fn: FunctionType) -> list[Any]:
    """For a function of the script itself, also its constants and the global values that it names."""
    values: list[Any] = [fn.__defaults__]
    for cell in fn.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            values.append(cell.cell_contents)
    if fn.__module__ == "__main__":
        values += [value for value in fn.__code__.co_consts if isinstance(value, int | float)]
        values += [
            fn.__globals__[name] for name in sorted(global_names(fn.__code__)) if name in fn.__globals__
        ]
    return values
