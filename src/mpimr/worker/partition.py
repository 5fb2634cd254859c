"""One partition, as its worker holds it."""

import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.io.reader import Block, Piece
from mpimr.worker.task import Task

ATOMS = frozenset({int, float, str, bytes, bool, type(None)})


class Outline(NamedTuple):
    """What the driver is told of a partition. Shape and type are those of a bare array."""

    nbytes: int
    shape: tuple[int, ...] | None
    dtype: np.dtype[Any] | None
    is_dict: bool = False


class Partition:
    __slots__ = ("_load", "_piece", "task", "value")

    def __init__(self, task: Task) -> None:
        self.task = task
        self.value: Any = None
        self._piece: Piece | None = None  # only if the value is read again in every round
        self._load: Callable[[Any], Any] | None = None

    def read(self, piece: Piece, resident: bool, tabular: bool) -> tuple[int | None, int]:
        """Take ``piece``, and return the number of rows kept and dropped, if it is ``tabular``."""
        self.task.source = piece.source and str(piece.source)
        if not resident:
            self._piece = piece
            if not tabular:
                return None, 0
        block = piece.read()
        self.task._dropped = block.dropped
        if resident:
            self.value = block.value
        return block.rows, block.dropped_rows

    def load(self, load: Callable[[Any], Any] | None, numbering: NDArray[Any] | None) -> Outline | None:
        """``numbering`` has, for each partition, its rows, the first one's number, and that in the input."""
        task = self.task
        if numbering is not None:
            task._rows, task.first_row, task._first_input_row = numbering[task.index].tolist()
            task._vacant = task._rows == 0
        if self._piece is not None:
            self._load = load
            return None
        self.value = read_only(self.value if load is None else load(self.value))
        return outline(self.value)

    def get(self) -> Any:
        if self._piece is None:
            return self.value
        value, rows, dropped = self._read_again()
        if rows != self.task._rows:
            raise InputError(f"{self.task.source}: the file changed while the run was reading it")
        self.task._dropped = dropped
        return read_only(value if self._load is None else self._load(value))

    def _read_again(self) -> Block:
        assert self._piece is not None
        holds_it = hasattr(self._piece, "value")  # which load may change
        return (copy.deepcopy(self._piece) if holds_it else self._piece).read()

    def as_reducer(self) -> "Partition":
        """This partition, with the same scratch, under the name by which a reducer's failure is reported."""
        reducer = copy.copy(self)
        reducer.task = copy.copy(self.task)
        reducer.task._role = "reducer"
        return reducer

    def derive(self, value: Any) -> "Partition":
        """A partition in the same place of a new data set."""
        derived = Partition(copy.copy(self.task))
        derived.task.scratch = {}
        derived.value = map_arrays(_frozen, value)
        derived.task._vacant = self.task._vacant and isinstance(value, np.ndarray) and not value.size
        return derived


def map_arrays(change: Callable[[NDArray[Any]], NDArray[Any]], value: Any) -> Any:
    """Return ``value`` with its arrays replaced, through tuples, lists and dicts."""
    kind = type(value)
    if isinstance(value, np.ndarray):
        return change(value)
    if (kind is list or kind is dict) and ATOMS.issuperset(
        map(type, value.values() if kind is dict else value)
    ):
        return value.copy()
    if kind is tuple or kind is list:
        return kind(map_arrays(change, item) for item in value)
    if kind is dict:
        return {key: map_arrays(change, item) for key, item in value.items()}
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map_arrays(change, item) for item in value)
    return value


def read_only(value: Any) -> Any:
    return map_arrays(_read_only, value)


def _read_only(array: NDArray[Any]) -> NDArray[Any]:
    view = array.view()
    view.flags.writeable = False
    return view


def _frozen(array: NDArray[Any]) -> NDArray[Any]:
    """An array that can be written may be the task's scratch. One that cannot is shared with the parent."""
    return _read_only(array.copy("K") if array.flags.writeable else array)


def outline(value: Any) -> Outline:
    if isinstance(value, np.ndarray):
        return Outline(value.nbytes, value.shape, value.dtype)
    parts = value.values() if type(value) is dict else value if type(value) in (tuple, list) else ()
    size = (
        0 if ATOMS.issuperset(map(type, parts)) else sum(p.nbytes for p in parts if isinstance(p, np.ndarray))
    )
    return Outline(size + sys.getsizeof(value), None, None, isinstance(value, dict))
