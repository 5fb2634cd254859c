"""``mpimr.Variable``: a large array that stays on the workers from round to round."""

import weakref
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from mpimr.driver.dispatcher import Dispatcher
from mpimr.driver.recovery import FaultHandler
from mpimr.ops.collectives.driver import fetch_variable
from mpimr.ops.collectives.messages import VariableMade
from mpimr.ops.collectives.worker import variable_array
from mpimr.serialize.payload import PickleOverrides


class Variable:
    """A read-only array that every worker holds, with one copy on each host.

    `Driver.variable`, `Dataset.allgather` and `Dataset.allreduce` make one. Put it anywhere in a broadcast
    value, and tasks find the array in its place, although nothing is sent. It may be part of the state of a
    loop. It is freed when nothing refers to it any more.

    Attributes
    ----------
    shape : tuple of int
        The shape of the array.
    dtype : numpy.dtype
        The type of its elements.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     squares = mr.variable([0, 1, 4, 9])
    ...     mr.cache([2, 3]).map(lambda index, table: int(table[index]), broadcast=squares)
    [4, 9]
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(
        self, dispatcher: Dispatcher, faults: FaultHandler, make: Callable[[int], VariableMade]
    ) -> None:
        self._dispatcher, self._faults, self._id = dispatcher, faults, dispatcher.new_id()
        weakref.finalize(self, dispatcher.released.append, self._id)
        made = make(self._id)
        self.shape, self.dtype = made.shape, made.dtype

    def collect(self) -> NDArray[Any]:
        """Fetch the array to the driver.

        Returns
        -------
        numpy.ndarray
            A copy of the array.

        Examples
        --------
        >>> import mpimr
        >>> with mpimr.start(workers=0, quiet=True) as mr:
        ...     mr.variable([1.0, 2.0]).collect()
        array([1., 2.])
        """
        return self._faults.run(lambda: fetch_variable(self._dispatcher, self._id))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.collect(), dtype)

    def __repr__(self) -> str:
        return f"<mpimr.Variable shape={self.shape}, dtype={self.dtype}>"

    def __deepcopy__(self, memo: object) -> "Variable":
        return self  # it cannot change

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Variable reaches tasks only in a broadcast value; to return it, collect() it")


def pickling_variables(dispatcher: Dispatcher, found: list[Variable] | None = None) -> PickleOverrides:
    """Return the overrides that pickle each variable of this run as its id, and append it to ``found``."""

    def by_id(variable: Variable) -> tuple[Any, ...]:
        if variable._dispatcher is not dispatcher:
            raise TypeError("it has a Variable of another run")
        if found is not None:
            found.append(variable)
        return variable_array, (variable._id,)

    return {Variable: by_id}
