"""A large result that stays on the workers until it is asked for."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import DTypeLike, NDArray

from mpimr._errors import InputError

if TYPE_CHECKING:
    from mpimr.api.dataset import Dataset


class ArrayHandle(NDArrayOperatorsMixin):
    """The partitions of a data set, seen as one array. Made by ``Dataset.as_array``.

    ``shape``, ``dtype`` and ``blocks`` leave the data where it is. Indexing, operators, NumPy's
    functions and an array's methods fetch all of it, once. So does returning the handle from ``main``.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __init__(self, data: "Dataset") -> None:
        self._data: Dataset | None = data
        self._fetched: NDArray[Any] | None = None
        arrays = {}
        for index, (_, shape, dtype, _) in enumerate(data._outlines):
            if not shape or dtype is None:
                raise InputError(f"partition {index} is not an array of rows; np.column_stack joins columns")
            arrays[index] = shape, dtype
        # An empty result has no say: np.array([]) has the wrong type and shape for most purposes.
        arrays = {index: entry for index, entry in arrays.items() if entry[0][0]} or {0: arrays[0]}
        first, (model, _) = next(iter(arrays.items()))
        for index, (shape, _) in arrays.items():
            if shape[1:] != model[1:]:
                raise InputError(
                    f"partition {index} has rows of shape {shape[1:]}, but {first} has {model[1:]}"
                )
        self.shape = sum(shape[0] for shape, _ in arrays.values()), *model[1:]
        self.dtype = np.result_type(*{dtype for _, dtype in arrays.values()})

    @property
    def dataset(self) -> "Dataset | None":
        """The data set whose partitions are the rows; ``None`` once they have been fetched."""
        return self._data

    def blocks(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in order, in blocks, without holding them all."""
        if self._data is None:
            yield self.collect()
        else:
            yield from (block.astype(self.dtype, copy=False) for block in self._data._stream() if len(block))

    def collect(self) -> NDArray[Any]:
        """Return the whole array."""
        if self._fetched is None:
            whole = np.empty(self.shape, self.dtype)
            row = 0
            for block in self.blocks():
                whole[row : row + len(block)] = block
                row += len(block)
            self._fetched, self._data = whole, None
        return self._fetched

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.collect(), dtype, copy=copy)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, /, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(out, ArrayHandle) for out in options.get("out", ())):
            raise TypeError("a handle is read-only; change the array that its collect() returns")
        arrays = [item.collect() if isinstance(item, ArrayHandle) else item for item in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return getattr(self.collect(), name)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.collect())

    def __getitem__(self, key: Any) -> Any:
        return self.collect()[key]

    def __getstate__(self) -> dict[str, Any]:
        self.collect()
        return vars(self)

    def __repr__(self) -> str:
        return f"<mpimr.ArrayHandle shape={self.shape}, dtype={self.dtype}>"
