"""Cached data, and the rounds that can be run over it."""

import os
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, overload

import numpy as np

from mpimr._errors import InputError
from mpimr.io.reader import Plan
from mpimr.io.results import check_output, write_result
from mpimr.runtime import commands
from mpimr.runtime.failure import Failure
from mpimr.runtime.fold import Folder
from mpimr.runtime.forms import SUM, Op
from mpimr.runtime.functions import pack_for_workers
from mpimr.runtime.handle import ArrayHandle
from mpimr.runtime.recipe import Derived, Recipe, Sourced, deal
from mpimr.runtime.rounds import Rounds
from mpimr.runtime.task import Task
from mpimr.transport.link import Message
from mpimr.transport.parcel import Parcel, detach, unpack_own

if TYPE_CHECKING:
    from mpimr.runtime.driver import Driver

# The driver fetches about this much at a time when it writes a result.
_BATCH_BYTES = 8 << 20


class _Absent(Enum):
    ABSENT = "no broadcast value"  # None is a value like any other


_ABSENT: Any = _Absent.ABSENT


class Dataset:
    """Partitions held by the workers. Made by ``Driver.cache`` or ``Dataset.map(keep=True)``.

    A data set is freed by ``release``, or soon after nothing refers to it any more.
    """

    def __init__(
        self, driver: "Driver", recipe: Recipe, owners: list[int], parent: "Dataset | None" = None
    ) -> None:
        self._driver = driver
        self._rounds = rounds = driver._rounds
        self._recipe = recipe
        self._owners = owners
        self._number = next(driver._numbers)
        self._released = False
        self._free = weakref.finalize(self, rounds.released.append, self._number)
        try:
            if isinstance(recipe, Sourced):
                self._plan: Plan = recipe.plan
                self._built = recipe.build(rounds, self._number, owners)
            else:
                assert parent is not None
                self._plan = parent._plan
                self._built = recipe.build(rounds, self._number, owners, parent._number)
        except BaseException:
            self._free()
            raise
        self._all_vacant: bool = parent._all_vacant if parent else all(rows == 0 for rows in self._built.rows)
        self._blaming = partial(_blaming, rounds, self._plan, owners, driver.workers > 0)
        self._folder = Folder(rounds, self._number, self._blaming, self._all_vacant)

    @property
    def partitions(self) -> int:
        """The number of partitions."""
        return len(self._owners)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the array or table that was cached, before any ``load``; else ``None``."""
        if isinstance(self._recipe, Derived) or self._plan.row_shape is None:
            return None
        return sum(rows or 0 for rows in self._built.rows), *self._plan.row_shape

    @property
    def columns(self) -> list[str] | None:
        """The names of a table's columns, without its target; else ``None``."""
        return list(self._plan.columns) if isinstance(self._recipe, Sourced) and self._plan.columns else None

    @property
    def sources(self) -> list[str]:
        """The files that the data was read from, in input order."""
        return list(dict.fromkeys(filter(None, (piece.source for piece in self._plan.pieces))))

    @property
    def resident(self) -> bool:
        """Whether the workers keep the partitions in memory."""
        return isinstance(self._recipe, Derived) or self._recipe.resident

    @property
    def left_out(self) -> list[str]:
        """The names of a table's columns that were not read, because they hold text or an index."""
        return list(self._plan.left_out)

    @property
    def dropped_rows(self) -> int:
        """The number of rows that a table's ``drop_missing`` removed."""
        return self._built.dropped

    def fold(
        self, fn: Callable[..., Any], broadcast: Any = _ABSENT, op: Op | Callable[[Any, Any], Any] = SUM
    ) -> Any:
        """Combine ``fn(partition, broadcast)`` over all partitions.

        With ``SUM``, ``MIN`` or ``MAX``, results are numbers and arrays, nested in tuples, lists,
        dicts and dataclasses, with the same nesting and shapes from every partition. Any other ``op``
        is an associative and commutative function of two results. Partitions of an array or a table
        that got no rows are skipped. Raises ``TaskError``.
        """
        parcels = self._prepare(fn, broadcast)
        if type(op) is Op:
            return self._folder.reduce(fn, parcels, op)
        if not callable(op):
            raise TypeError(
                f"op must be mpimr.SUM, mpimr.MIN, mpimr.MAX or a function of two results, not {op!r}"
            )
        return self._folder.combine(fn, parcels, op)

    @overload
    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = ...,
        scatter: Sequence[Any] | None = None,
        keep: Literal[False] = False,
    ) -> list[Any]: ...

    @overload
    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = ...,
        scatter: Sequence[Any] | None = None,
        *,
        keep: Literal[True],
    ) -> "Dataset": ...

    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = _ABSENT,
        scatter: Sequence[Any] | None = None,
        keep: bool = False,
    ) -> "list[Any] | Dataset":
        """Return ``fn(partition, item, broadcast)`` for each partition, in order.

        ``scatter`` has one item for each partition. An argument that is not given is not passed.
        With ``keep``, the results stay on the workers as a new data set. Raises ``TaskError``.
        """
        parcels = self._prepare(fn, broadcast)
        items = None
        if scatter is not None:
            items = [pack_for_workers(item, "a scattered item") for item in scatter]
            if len(items) != self.partitions:
                raise InputError(f"scatter has {len(items)} items for {self.partitions} partitions")
        rounds = self._rounds
        if keep:
            items = None if items is None else [detach(item) for item in items]
            recipe = Derived(self._recipe, rounds.functions.snapshot(fn), [detach(p) for p in parcels], items)
            return Dataset(self._driver, recipe, self._owners, self)
        dealt = None if items is None else deal(items, self._owners, rounds.workers)
        return self._results(
            rounds.ask(commands.MAP, (self._number, rounds.functions.number(fn), None), parcels, dealt)
        )

    def collect(self) -> list[Any]:
        """Return a copy of every partition, in order."""
        return self._fetch(0, self.partitions)

    def as_array(self) -> ArrayHandle:
        """View partitions that are arrays as one array, joined by rows, and leave it on the workers."""
        self._use()
        handle = ArrayHandle(self)
        self._driver._handles[self._number, id(handle)] = handle
        return handle

    def write(
        self,
        path: str | os.PathLike[str],
        fn: Callable[..., Any] | None = None,
        broadcast: Any = _ABSENT,
        *,
        name: str | None = None,
    ) -> None:
        """Write the rows of ``fn(partition, broadcast)``, or of the partitions, in input order.

        The ending of ``path`` chooses the format: ``.h5``, ``.csv`` or ``.npy``. ``name`` names the
        HDF5 data set, and is the stem of the names of CSV columns. The file appears whole or not at all.
        """
        check_output(path, self.sources)
        if not isinstance(name, str | None):
            raise TypeError(f"name must be one string, not {name!r}; mpimr.io.write_result names each column")
        if fn is None and broadcast is not _ABSENT:
            raise TypeError("write was given a broadcast value, but no function to pass it to")
        rows = self if fn is None else self.map(partial(_as_rows, fn), broadcast, keep=True)
        plain = name is None and isinstance(rows._recipe, Sourced) and rows._recipe.load is None
        try:
            write_result(path, {name or "values": ArrayHandle(rows)}, columns=rows.columns if plain else None)
        finally:
            if rows is not self:
                rows._free()

    def release(self) -> None:
        """Free the partitions and their scratch. Data sets derived from this one stay valid."""
        if not self._released:
            self._released = True
            self._free()
            self._rounds.send_news()

    def __repr__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        return f"<mpimr.Dataset partitions={self.partitions}{shape}{', released' * self._released}>"

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self  # it cannot change, and may be part of the state of a loop

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Dataset works only inside main: a task cannot use it, and main must collect() it to return it"
        )

    def _use(self) -> None:
        if self._released:
            raise RuntimeError("this data set was released; cache it again to use it")
        self._driver._catch_up()

    def _prepare(self, fn: Callable[..., Any], broadcast: Any) -> list[Parcel]:
        if self._released or self._driver._unsaid:
            self._use()
        if not callable(fn):
            raise TypeError(f"expected a function of a partition, not {fn!r}")
        return [] if broadcast is _ABSENT else [pack_for_workers(broadcast, "the broadcast value")]

    def _fetch(self, start: int, stop: int) -> list[Any]:
        self._use()
        return self._results(self._rounds.ask(commands.FETCH, (self._number, start, stop), []))

    def _results(self, replies: list[Message]) -> list[Any]:
        parcels = {index: parcel for head, body in replies for index, parcel in zip(head, body, strict=True)}
        results = []
        for index in sorted(parcels):
            with self._blaming(index):
                results.append(unpack_own(parcels[index]))
        return results

    def _stream(self) -> Iterator[Any]:
        """Yield the partitions in order, holding only a few at a time."""
        start = size = 0
        for stop, outline in enumerate(self._built.outlines, 1):
            size += outline.nbytes
            if size >= _BATCH_BYTES or stop == self.partitions:
                yield from self._fetch(start, stop)
                start, size = stop, 0


def _as_rows(fn: Callable[..., Any], *arguments: Any) -> Any:
    """Let ``fn`` return a list or a data frame too. A tuple is left to be refused: it may be of columns."""
    result = fn(*arguments)
    rows = result if isinstance(result, tuple) else np.asarray(result)
    text = (
        isinstance(rows, np.ndarray) and rows.dtype == object and all(type(cell) is str for cell in rows.flat)
    )
    return np.asarray(rows, str) if text else rows


@contextmanager
def _blaming(rounds: Rounds, plan: Plan, owners: list[int], ranked: bool, index: int) -> Iterator[None]:
    """For what can go wrong with a partition's result only once it has reached the driver."""
    try:
        yield
    except (Exception, SystemExit) as error:
        rounds.spoil()
        task = Task(index, len(owners), plan.pieces[index].source)
        raise Failure.of(error, owners[index] + ranked, task).exception() from None
