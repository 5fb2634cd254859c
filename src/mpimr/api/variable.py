"""Large variable data that stays on the workers from round to round."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike, NDArray

from mpimr import protocol
from mpimr._errors import InputError
from mpimr.driver.partition_map import PartitionMap
from mpimr.ops.collectives import worker
from mpimr.ops.fold.driver import FoldDriver
from mpimr.ops.fold.schema import SUM
from mpimr.serialize.payload import NUMBER_CODES, Payload, deserialize_writable, serialize

if TYPE_CHECKING:
    from mpimr.api.driver import Driver


class Variable:
    """A read-only array that all workers hold, once on each host. It is freed when nothing refers to it.

    Made by ``Driver.variable``, ``Dataset.allgather`` and ``Dataset.allreduce``. Put it anywhere in a
    broadcast value, and tasks find the array in its place, though nothing is sent. It may be part of the
    state of a loop.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, driver: "Driver") -> None:
        self._driver, self._number = driver, next(driver._numbers)
        weakref.finalize(self, driver._rounds.released.append, self._number)

    def collect(self) -> NDArray[Any]:
        """Return a copy of the array."""
        driver = self._driver
        replies = driver._survival.run(lambda: driver._rounds.ask(protocol.SHOW, (self._number,), []))
        array: NDArray[Any] = deserialize_writable(replies[0][1][0])
        return array

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.collect(), dtype)

    def __repr__(self) -> str:
        return f"<mpimr.Variable shape={self.shape}, dtype={self.dtype}>"

    def __deepcopy__(self, memo: object) -> "Variable":
        return self  # it cannot change

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Variable reaches tasks only in a broadcast value; to return it, collect() it")

    def _reference(self, driver: "Driver") -> tuple[Any, ...]:
        """How it is pickled in a broadcast value."""
        if driver is not self._driver:
            raise TypeError("it has a Variable of another run")
        return worker.variable, (self._number,)


def sent(driver: "Driver", values: ArrayLike) -> Variable:
    array = np.asarray(values)
    if array.dtype not in NUMBER_CODES:
        raise InputError(f"a variable is an array of numbers, not of {array.dtype}")
    made, payloads = Variable(driver), [serialize(np.asarray(array, order="C"))]
    driver._survival.run(lambda: driver._rounds.ask(protocol.HOLD, (made._number,), payloads))
    made.shape, made.dtype = array.shape, array.dtype
    return made


class Exchanger:
    """Makes variables from one data set, by two rounds: a fold that runs the tasks, and then the exchange.

    So workers begin to exchange only once all of them are known to have succeeded.
    """

    def __init__(self, driver: "Driver", held: PartitionMap, folder: FoldDriver) -> None:
        self._driver, self._rounds, self._held, self._folder = driver, driver._rounds, held, folder

    def allgather(self, fn: Callable[..., Any], payloads: list[Payload]) -> tuple[Variable, Any]:
        with self._rounds.or_reset():
            summary = self._folder.reduce(partial(worker.keeping_rows, fn), payloads, SUM, fn)
            if not self._rounds.supply.active:
                return self._exchange(protocol.ALLGATHER, len(self._held.owners)), summary
            # Under a share scheme, all that tasks produce goes through the pools.
            parts = self._held.results(self._rounds.ask(protocol.PARTS, (), []))
        if len({(part.dtype, part.shape[1:]) for part in parts}) > 1:
            raise InputError("allgather needs rows of the same shape and type from every partition")
        return sent(self._driver, np.concatenate(parts)), summary

    def allreduce(self, fn: Callable[..., Any], payloads: list[Payload]) -> tuple[Variable, Any]:
        if self._rounds.reproducible or self._rounds.supply.active:
            total, summary = self._folder.reduce(partial(worker.split, "allreduce", fn), payloads, SUM, fn)
            return sent(self._driver, total), summary
        with self._rounds.or_reset():
            summary = self._folder.reduce(partial(worker.keeping_sum, fn), payloads, SUM, fn)
            return self._exchange(protocol.ALLREDUCE), summary

    def _exchange(self, name: str, *arguments: Any) -> Variable:
        made = Variable(self._driver)
        (made.shape, code), _ = self._rounds.ask(name, (made._number, *arguments), [])[0]
        made.dtype = np.dtype(code)
        return made
