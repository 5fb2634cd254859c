"""Hashing keys alike on every rank. Keys that a dict takes for the same get the same hash.

Python's own hash will not do: that of text depends on each process's seed, and that of most objects
on their address.
"""

import datetime
import numbers
import struct
import uuid
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cache
from pathlib import PurePath
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

# The kinds of arrays that are routed as arrays. Keys of any other kind become Python objects.
ARRAY_KINDS = "biufSU"

_MASK = 2**64 - 1
_EPOCH = datetime.datetime(1970, 1, 1)
_MICROSECOND = datetime.timedelta(microseconds=1)
_ADVICE = "use numbers, text, bytes, None, dates, enums, or tuples of them"


@dataclass(frozen=True, slots=True)
class ToAll:
    """A key whose pairs go to every reducer: ``yield ToAll(key), value`` in a map function.

    Each reducer sees the pairs under the plain key. For that key, the dict that `Dataset.map_reduce` returns
    has a list with each reducer's result.

    Parameters
    ----------
    key : hashable
        The plain key.

    Raises
    ------
    TypeError
        If the key is of a type that mpimr cannot hash alike on all ranks.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     numbers = mr.cache([1, 2, 3])
    ...     numbers.map_reduce(lambda n: [(mpimr.ToAll("total"), n)], mpimr.SUM, partitions=2)
    {'total': [6, 6]}
    """

    key: Hashable

    def __post_init__(self) -> None:
        hash_key(self.key)


def hash_key(key: Any) -> int:
    """Return 64 bits. Raises ``TypeError`` or ``ValueError`` if equal keys might hash differently."""
    return _hasher(type(key))(key) & _MASK  # type: ignore[arg-type]


def hash_keys(keys: Sequence[Any]) -> NDArray[np.uint64]:
    kinds = set(map(type, keys))
    try:
        if kinds == {str}:
            return np.fromiter(map(crc32, map(str.encode, keys)), np.uint64, len(keys))
        if kinds == {bytes}:
            return np.fromiter(map(crc32, keys), np.uint64, len(keys))
        if kinds == {int}:
            return np.array(keys, np.int64).view(np.uint64)
    except (OverflowError, UnicodeError):  # a huge integer, or a lone surrogate
        pass
    return np.fromiter(map(hash_key, keys), np.uint64, len(keys))


def hash_array(keys: NDArray[Any]) -> NDArray[np.uint64]:
    """Return ``hash_key`` of each element, in a new array."""
    if keys.dtype.kind in "SU":
        return hash_keys(keys.tolist())
    if keys.dtype.kind != "f":
        return keys.astype(np.uint64)
    floats = keys.astype(np.float64)
    whole = np.isfinite(floats) & (floats == np.floor(floats))
    size = np.fmod(np.abs(np.where(whole, floats, 0)), 2.0**64).astype(np.uint64)
    return np.where(whole, np.where(floats < 0, -size, size), floats.view(np.uint64))


def ordered(keys: Collection[Any]) -> list[Any]:
    """Return the keys sorted; or if they cannot be, in an order that does not depend on the workers."""
    try:
        return sorted(sorted(keys, key=hash_key) if frozenset in set(map(type, keys)) else keys)
    except TypeError:
        return sorted(keys, key=hash_key)


def nan_key_error(key: Any) -> ValueError:
    return ValueError(f"{key} cannot be a key, because it is not equal to itself; use None in its place")


def _number(key: Any) -> int:
    if key != key:
        raise nan_key_error(key)
    if key.imag:
        return _tuple((key.real, key.imag))
    real = key.real
    if abs(real) != float("inf") and real == int(real):
        return int(real)
    bits: int = struct.unpack("Q", struct.pack("d", real))[0]
    return bits


def _tuple(key: tuple[Any, ...]) -> int:
    mixed = len(key)
    for item in key:
        mixed = (mixed ^ mixed >> 29 ^ hash_key(item)) * 0xBF58476D1CE4E5B9 & _MASK
    return mixed


def _text(key: str) -> int:
    return crc32(str.encode(key, errors="surrogatepass"))


def _datetime(key: datetime.datetime) -> int:
    if key != key:
        raise nan_key_error(key)
    return _timedelta(key.replace(tzinfo=None) - _EPOCH - (key.utcoffset() or datetime.timedelta()))


def _timedelta(key: datetime.timedelta) -> int:
    return key // _MICROSECOND


def _numpy_time(key: np.datetime64 | np.timedelta64) -> int:
    if np.isnat(key):
        raise nan_key_error(key)
    return int(key.astype(f"{key.dtype.kind}8[us]").astype(np.int64))


_HASHERS: list[tuple[Any, Callable[[Any], int]]] = [
    (type(None), lambda _: 0x6E6F6E65),
    (str, _text),
    (bytes, crc32),
    (np.datetime64 | np.timedelta64, _numpy_time),
    (numbers.Integral | np.bool_, int),
    (numbers.Number, _number),
    (tuple, _tuple),
    (frozenset, lambda key: sum(_tuple((item,)) for item in key)),
    (Enum, lambda key: _text(str(key.name))),
    (datetime.datetime, _datetime),
    (datetime.date, lambda key: _timedelta(key - _EPOCH.date())),
    (datetime.timedelta, _timedelta),
    (uuid.UUID, int),
    (PurePath, lambda key: _text(str(key).lower())),
]
# The modules whose definitions of equality the hashers above are known to follow.
_TRUSTED_MODULES = {"builtins", "numpy", "pandas", "fractions", "decimal", "datetime", "uuid", "pathlib"}


@cache
def _hasher(kind: type) -> Callable[[Any], int]:
    if kind.__hash__ is not None:
        defines_eq = next(base for base in kind.__mro__ if "__eq__" in vars(base))
        for base, hasher in _HASHERS:
            if issubclass(kind, base) and defines_eq.__module__.partition(".")[0] in _TRUSTED_MODULES:
                return hasher
    raise TypeError(f"a {kind.__name__} cannot be a key, because equal ones might not meet; {_ADVICE}")
