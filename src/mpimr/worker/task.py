"""What user code can learn about the partition that it is working on."""

import hashlib
import threading
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(slots=True, eq=False)
class Task:
    """The context of one partition, as ``mpimr.task()`` returns it."""

    index: int
    """The partition's position in its data set."""
    count: int
    """The number of partitions in the data set."""
    source: str | None = None
    """The file that the partition was read from."""
    first_row: int | None = None
    """The number of rows in all earlier partitions, if the source is an array or a table."""
    scratch: dict[Any, Any] = field(default_factory=dict, repr=False)
    """State that lasts from round to round, but may be emptied before any of them."""

    _role: str = field(default="partition", init=False, repr=False)
    _vacant: bool = field(default=False, init=False, repr=False)  # cut from rows, but got none
    _rows: int | None = field(default=None, init=False, repr=False)
    _first_input_row: int = field(default=0, init=False, repr=False)
    _dropped: NDArray[np.int64] | None = field(default=None, init=False, repr=False)

    @property
    def input_rows(self) -> NDArray[np.int64]:
        """For each row of the partition, its position in the input, counting dropped rows too."""
        if self._rows is None:
            raise TypeError("input_rows needs a data set made from an array or a table")
        dropped = np.empty(0, np.int64) if self._dropped is None else self._dropped
        return self._first_input_row + np.delete(np.arange(self._rows + len(dropped)), dropped)

    def rng(self, *key: int | float | str) -> np.random.Generator:
        """Return a new generator that depends on ``key`` and the partition's index alone."""
        plain = [part.item() if isinstance(part, np.generic) else part for part in key]
        if not all(isinstance(part, int | float | str) for part in plain):
            raise TypeError(f"the key of a generator is made of numbers and strings, not {key!r}")
        entropy = int.from_bytes(hashlib.blake2b(ascii(plain).encode(), digest_size=16).digest())
        return np.random.Generator(np.random.PCG64(np.random.SeedSequence(entropy, spawn_key=(self.index,))))


class Running:
    """Holds the task in progress. Not thread-local, so that threads started by a task see it too."""

    task: Task | None = None


running = Running()
this_thread = threading.local()  # of a worker with several, each has its own task and lane


def task() -> Task:
    """Return the context of the partition in hand. Raises ``RuntimeError`` outside a task."""
    if (own := getattr(this_thread, "task", None) or running.task) is None:
        raise RuntimeError("mpimr.task() works only inside a load, map, fold or reduce function")
    return own
