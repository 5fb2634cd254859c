"""A worker's variables, and the exchanges that make new ones from the results of its tasks."""

import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.comm.transport import Message
from mpimr.ops.fold.schema import SUM, carrier
from mpimr.serialize.payload import NUMBER_CODES, Payload, deserialize
from mpimr.worker.partition import read_only
from mpimr.worker.state import WorkerState, serialize_result
from mpimr.worker.task import task

_MOST_AXES = 8
_FORM = 2 + _MOST_AXES  # numbers that describe an array: its type, its axes, and their lengths
_LOWEST = np.iinfo(np.int64).min


class VariableStore:
    # That of the worker that is at work, as a process may have several. Tasks and pickles reach it by name.
    current: ClassVar["weakref.ref[VariableStore]"]

    def __init__(self, desk: WorkerState) -> None:
        VariableStore.current = self.itself = weakref.ref(self)
        self._desk = desk
        self._lock = threading.Lock()
        self.variables: dict[int, NDArray[Any]] = {}
        self.parts: dict[int, NDArray[Any]] = {}  # by partition, until they are exchanged
        self._sum: tuple[np.dtype[Any], NDArray[Any]] | None = None

    def clear(self) -> None:
        self.parts, self._sum = {}, None

    def add(self, part: NDArray[Any]) -> None:
        with self._lock:
            if self._sum is None:
                self._sum = part.dtype, np.array(part, carrier(part.dtype, SUM), order="C")
            elif (part.dtype, part.shape) != (self._sum[0], self._sum[1].shape):
                raise _unlike("allreduce", "the same shape and type")
            else:
                np.add(self._sum[1], part, out=self._sum[1])

    def hold(self, payloads: list[Payload], number: int) -> Message:
        self.variables[number] = deserialize(payloads[0])
        return None, []

    def show(self, _: list[Payload], number: int) -> Message:
        return None, [] if self._desk.transport.rank > 1 else [serialize_result(self.variables[number])]

    def hand_over(self, _: list[Payload]) -> Message:
        parts, self.parts = self.parts, {}
        return list(parts), list(map(serialize_result, parts.values()))

    def allreduce(self, _: list[Payload], number: int) -> Message:
        own, self._sum = self._sum, None
        forms = [] if own is None else [(own[0], own[1].shape)]
        dtype, shape = self._agree(
            "allreduce", "the same shape and type", forms, np.zeros(2 * _FORM, np.int64)
        )
        wide = np.zeros(shape, carrier(dtype, SUM)) if own is None else own[1]
        narrow = wide.astype(dtype if dtype.char in "fdFD" else wide.dtype, copy=False)
        total = self._desk.transport.collectives.total(narrow.ravel()).reshape(shape)
        return self._keep(number, total.astype(dtype) if dtype.char == "e" else total)

    def allgather(self, _: list[Payload], number: int, count: int) -> Message:
        transport, parts, self.parts = self._desk.transport, self.parts, {}
        facts = np.zeros(2 * _FORM + 2 * count, np.int64)
        rows, owners = facts[2 * _FORM :].reshape(2, count)
        rows[list(parts)], owners[list(parts)] = list(map(len, parts.values())), max(transport.rank - 1, 0)
        forms = list({(part.dtype, part.shape[1:]) for part in parts.values()})
        dtype, shape = self._agree("allgather", "rows of the same shape and type", forms, facts)
        own = {index: part.ravel().view(np.uint8) for index, part in parts.items()}
        sizes = rows * dtype.itemsize * int(np.prod(shape))
        whole = transport.collectives.joined(own, sizes.tolist(), owners.tolist())
        return self._keep(number, whole.view(dtype).reshape(int(rows.sum()), *shape))

    def _agree(
        self, name: str, rule: str, forms: list[Any], facts: NDArray[np.int64]
    ) -> tuple[np.dtype[Any], tuple[int, ...]]:
        """Find the least and the greatest of each number of the forms, so that all workers decide alike."""
        highest, lowest = facts[: 2 * _FORM].reshape(2, -1)
        facts[: 2 * _FORM] = _LOWEST
        for dtype, shape in forms:
            own = np.array([ord(NUMBER_CODES[dtype]), len(shape), *shape, *[0] * (_MOST_AXES - len(shape))])
            np.maximum(highest, own, out=highest)
            np.maximum(lowest, -own, out=lowest)
        self._desk.transport.collectives.maximum(facts)
        code, axes, *lengths = numbers = highest.tolist()
        if numbers != (-lowest).tolist():
            raise _unlike(name, rule)
        return np.dtype(chr(code)), tuple(lengths[:axes])

    def _keep(self, number: int, array: NDArray[Any]) -> Message:
        self.variables[number] = read_only(array)
        if self._desk.recorder is not None:
            self._desk.recorder.exchanged()
            self._desk.recorder.volume = array.nbytes
        return (array.shape, array.dtype.char), []


def variable(number: int) -> NDArray[Any]:
    """What a ``Variable`` in a broadcast value is unpickled as."""
    return _own().variables[number]


def keeping_rows(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Make a task of ``allgather`` one of a fold: its array stays here, and its summary is the result."""
    rows, summary = split("allgather", fn, *arguments)
    if not rows.ndim:
        raise TypeError("allgather joins rows, but the array has no axis")
    _own().parts[task().index] = rows.copy() if rows.flags.writeable else rows  # it may be used again
    return summary


def keeping_sum(fn: Callable[..., Any], *arguments: Any) -> Any:
    """The same for ``allreduce``."""
    part, summary = split("allreduce", fn, *arguments)
    _own().add(part)
    return summary


def split(name: str, fn: Callable[..., Any], *arguments: Any) -> tuple[NDArray[Any], Any]:
    result = fn(*arguments)
    array, summary = result if type(result) is tuple and len(result) == 2 else (result, None)
    if not (isinstance(array, np.ndarray) and array.dtype in NUMBER_CODES and array.ndim <= _MOST_AXES):
        found = f"{array.dtype} {array.shape}" if isinstance(array, np.ndarray) else type(array).__name__
        raise TypeError(
            f"a task of {name} returns an array of numbers with at most {_MOST_AXES} axes, or a pair of one "
            f"and a summary, not {found}"
        )
    return np.asarray(array), summary


def _own() -> VariableStore:
    keeper = VariableStore.current()
    assert keeper is not None
    return keeper


def _unlike(name: str, rule: str) -> InputError:
    return InputError(f"{name} needs {rule} from every partition")
