"""The form of a dense result (its nesting, shapes and types), and merging results on one worker."""

import dataclasses
from collections.abc import Callable, Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Op(Enum):
    """The operations that MPI can reduce with."""

    SUM = "sum"
    MIN = "min"
    MAX = "max"

    __hash__ = object.__hash__  # Enum's own is written in Python, and each round looks one up


SUM, MIN, MAX = Op.SUM, Op.MIN, Op.MAX

# A leaf is (dtype, shape) for an array, and (type, None) for a scalar: a dtype would equal `int`.
Leaf = tuple[Any, tuple[int, ...] | None]
# A form is None, a leaf, or (type of the container, its keys or None, forms of its items).
Schema = tuple[Any, ...] | None

_PYTHON_LEAVES = {kind: (kind, None) for kind in (bool, int, float, complex)}
_WIDE = {"b": np.int64, "i": np.int64, "u": np.uint64, "f": np.float64, "c": np.complex128}
UFUNCS = {SUM: np.add, MIN: np.minimum, MAX: np.maximum}
_ADVICE = "use map for results that differ, or give fold an op of your own"


def flatten(value: Any, leaves: list[Any]) -> Schema:
    """Return the form of ``value``, and append its numbers and arrays to ``leaves``."""
    kind = type(value)
    if kind is np.ndarray or kind is np.memmap:
        leaves.append(value)
        return value.dtype, value.shape
    if kind is tuple or kind is list:
        return kind, None, [flatten(item, leaves) for item in value]
    if kind in _PYTHON_LEAVES:
        leaves.append(value)
        return _PYTHON_LEAVES[kind]
    if isinstance(value, np.generic):
        leaves.append(value)
        return kind, None
    if value is None:
        return None
    if isinstance(value, dict):
        try:
            keys = sorted(value)
        except TypeError:
            keys = sorted(value, key=repr)
        return dict, keys, [flatten(value[key], leaves) for key in keys]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        keys = list(value._fields)
    elif dataclasses.is_dataclass(kind):
        keys = [field.name for field in dataclasses.fields(kind)]
    else:
        raise TypeError(
            f"fold combines numbers and arrays, but the result holds a {kind.__name__}; {_ADVICE}"
        )
    return kind, keys, [flatten(getattr(value, key), leaves) for key in keys]


def rebuild(form: Schema, next_leaf: Callable[[], Any]) -> Any:
    """The inverse of ``flatten``."""
    if form is None:
        return None
    if len(form) == 2:
        return next_leaf()
    kind, keys, items = form
    values = [rebuild(item, next_leaf) for item in items]
    if keys is None:
        return kind(values)
    named = dict(zip(keys, values, strict=True))
    if kind is dict or issubclass(kind, tuple):
        return named if kind is dict else kind._make(values)
    instance = object.__new__(kind)  # its __post_init__ has run on the workers already
    for name, value in named.items():
        object.__setattr__(instance, name, value)
    return instance


def leaves_of(form: Schema) -> list[Leaf]:
    if form is None:
        return []
    return [form] if len(form) == 2 else [leaf for item in form[2] for leaf in leaves_of(item)]


def unify(ours: Schema, theirs: Schema, other: str, where: str = "the result") -> Schema:
    """Return the form that holds both, promoting types. ``other`` names the origin of ``theirs``."""
    if ours is None and theirs is None:
        return None
    if ours is not None and theirs is not None and len(ours) == len(theirs):
        if len(ours) == 2:
            if (ours[1] or ()) == (theirs[1] or ()):
                return _promote(ours, theirs)
        elif ours[:2] == theirs[:2] and len(ours[2]) == len(theirs[2]):
            items = zip(ours[1] or range(len(ours[2])), ours[2], theirs[2], strict=True)
            return *ours[:2], [unify(a, b, other, f"{where}[{key!r}]") for key, a, b in items]
    raise ValueError(f"{where} is {_describe(ours)}, but {other} gave {_describe(theirs)}; {_ADVICE}")


@lru_cache(maxsize=256, typed=True)
def carrier(kind: Any, op: Op) -> np.dtype[Any]:
    """The 64-bit type in which values of ``kind`` are combined."""
    dtype = np.dtype(kind)
    wide = _WIDE.get(dtype.kind)
    if wide is None or dtype.itemsize > np.dtype(wide).itemsize or (dtype.kind == "c" and op is not SUM):
        raise TypeError(f"fold cannot take the {op.value} of {dtype} values; {_ADVICE}")
    return np.dtype(wide)


class Accumulator:
    """One worker's results of one round, merged as they come.

    If results have the ``usual`` form, each leaf that has an array in ``homes`` is summed in that.
    """

    __slots__ = ("_homes", "_op", "_usual", "first", "form", "totals")

    def __init__(self, op: Op, usual: Schema = None, homes: Sequence[Any] = ()) -> None:
        self._op, self._usual, self._homes = op, usual, homes
        self.first: int | None = None  # the first partition merged
        self.form: Schema = None
        self.totals: list[Any] = []

    def add(self, result: Any, partition: int) -> None:
        leaves: list[Any] = []
        form = flatten(result, leaves)
        op = self._op
        if self.first is None:
            self.first, self.form, self.totals = partition, form, leaves
            homes = self._homes if leaves and form == self._usual else [None] * len(leaves)
            # Copies: a task may return its scratch, its partition or the broadcast value.
            for position, home in enumerate(homes):
                leaf = leaves[position]
                if home is None:
                    leaves[position] = _widen(leaf, getattr(leaf, "dtype", type(leaf)), op)
                else:
                    home[...] = leaf
                    leaves[position] = home
            return
        self._merge(form, leaves)

    def absorb(self, other: "Accumulator") -> "Accumulator":
        self._merge(other.form, other.totals)
        return self

    def _merge(self, form: Schema, leaves: list[Any]) -> None:
        op = self._op
        if form != self.form:
            self.form = unify(form, self.form, f"partition {self.first}")
            kinds = [kind for kind, _ in leaves_of(self.form)]
            self.totals = [_widen(total, kind, op) for total, kind in zip(self.totals, kinds, strict=True)]
            leaves = [_widen(leaf, kind, op) for leaf, kind in zip(leaves, kinds, strict=True)]
        merge, totals = UFUNCS[op], self.totals
        for position, leaf in enumerate(leaves):
            total = totals[position]
            if type(total) is np.ndarray:
                merge(total, leaf, out=total)
            else:
                totals[position] = total + leaf


def is_python(kind: Any) -> bool:
    return type(kind) is type and kind in _PYTHON_LEAVES


def cast(value: Any, wide: np.dtype[Any], copy: bool | None = None) -> NDArray[Any]:
    """``value`` as an array of a carrier type. Raises ``OverflowError`` rather than change an integer."""
    unsigned = wide.kind == "i" and getattr(value, "dtype", wide).kind == "u"
    if unsigned and np.any(np.asarray(value, np.uint64) >> 63):
        raise OverflowError("some results are signed, and an unsigned one does not fit in int64")
    return np.array(value, wide, order="C", copy=copy)


def _widen(value: Any, kind: Any, op: Op) -> Any:
    if op is SUM and is_python(kind) and type(value) in _PYTHON_LEAVES:
        return value + 0  # Python's own sums are faster than NumPy's on scalars, and do not wrap
    return cast(value, carrier(kind, op), copy=True)


def _promote(ours: Leaf, theirs: Leaf) -> Leaf:
    (a, shape), (b, other) = ours, theirs
    if is_python(a) and is_python(b):
        return a if a is b else type(a() + b()), None
    signs = {np.dtype(a).kind, np.dtype(b).kind}
    dtype = np.dtype(np.int64) if signs == {"i", "u"} else np.promote_types(a, b)  # NumPy would make floats
    return (dtype.type, None) if shape is None and other is None else (dtype, shape or ())


def _describe(form: Schema) -> str:
    if form is None:
        return "None"
    if len(form) == 2:
        return f"an array of shape {form[1]}" if form[1] else "a number"
    kind, keys, items = form
    return (
        f"a {kind.__name__} of length {len(items)}" if keys is None else f"a {kind.__name__} of {keys!r:.200}"
    )
