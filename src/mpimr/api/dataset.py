"""Cached data, and the rounds that can be run over it."""

import gc
import os
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from mpimr import protocol
from mpimr._errors import InputError
from mpimr._heap import give_back_memory
from mpimr.api import writing
from mpimr.api.handle import ArrayHandle
from mpimr.api.variable import Exchanger, Variable
from mpimr.driver.lineage import Lineage, mend
from mpimr.driver.partition_map import PartitionMap
from mpimr.io.reader import Plan
from mpimr.ops.fold.driver import FoldDriver, ReproducibleFoldDriver
from mpimr.ops.fold.schema import SUM, Op
from mpimr.ops.load.driver import Built, Derived, Recipe, Shuffled, Sourced
from mpimr.ops.shuffle import driver
from mpimr.ops.shuffle.routing import Partitioner, Router
from mpimr.ops.shuffle.spec import Reduction, Spec
from mpimr.serialize.functions import serialize_for_workers
from mpimr.serialize.payload import Payload, copy_payload
from mpimr.worker.partition import Outline, outline

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

# The driver fetches about this much at a time when it writes a result.
_BATCH_BYTES = 8 << 20

Result = TypeVar("Result")
Scattered = Sequence[Any] | Mapping[Any, Any]


class _Absent(Enum):
    ABSENT = "no broadcast value"  # None is a value like any other


_ABSENT: Any = _Absent.ABSENT


@contextmanager
def _without_gc() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


class Dataset:
    """Partitions held by the workers. Made by ``Driver.cache``, or by a round with ``keep=True``.

    A data set is freed by ``release``, or soon after nothing refers to it any more.
    """

    def __init__(
        self,
        driver: "Driver",
        recipe: Recipe,
        build: Callable[[PartitionMap], Built],
        parents: Sequence["Dataset"] = (),
    ) -> None:
        self._driver = driver
        self._rounds = rounds = driver._rounds
        self._recipe = recipe
        self._number = next(driver._numbers)
        self._held = PartitionMap(rounds, self._number)
        self._released = False
        self._free = weakref.finalize(self, self._held.release)
        self._lineage: Lineage = Lineage(recipe, [parent._lineage for parent in parents], self._number)
        try:
            self._built = build(self._held)
            if self._built.outlines is not None and (note := rounds.supply.stow(self._held)):
                driver.note(note)
        except BaseException:
            self._free()
            raise
        self._lineage.built(self._held, self._built.numbering)
        driver._survival.holdings.add(self._held)
        parent = parents[0] if parents else None
        self._is_keyed = isinstance(recipe, Shuffled)  # whether its partitions are the results of reducers
        self._ids: NDArray[Any] | None = parent._ids if parent else None
        # The rows of each partition of the table that it comes from, if some of that were dropped.
        self._rows_left: list[int] | None = self._built.rows if self._built.dropped else None
        if parent and not self._is_keyed:
            self._rows_left = parent._rows_left
        self._keyed_by: Spec | None = None  # the shuffle that decided which partition a key belongs to
        if isinstance(recipe, Sourced):
            self._plan: Plan = recipe.plan
            self._held.all_vacant = self._built.rows is not None and not any(self._built.rows)
        else:
            assert parent is not None
            self._plan = parent._plan
            if isinstance(recipe, Shuffled):
                self._keyed_by = recipe.spec
            else:
                self._held.all_vacant, self._keyed_by = parent._held.all_vacant, parent._keyed_by
        self._folder = (ReproducibleFoldDriver if rounds.reproducible else FoldDriver)(self._held)

    @property
    def partitions(self) -> int:
        """The number of partitions."""
        return len(self._held.owners)

    @property
    def shape(self) -> tuple[int, ...] | None:
        """The shape of the array or table that was cached, before any ``load``; else ``None``."""
        if self._built.rows is None or self._plan.row_shape is None:
            return None
        return sum(self._built.rows), *self._plan.row_shape

    @property
    def dtype(self) -> "np.dtype[Any] | None":
        """Likewise, the type of its values."""
        return None if self.shape is None else self._plan.dtype

    @property
    def columns(self) -> list[str] | None:
        """The names of a table's columns, without its target; else ``None``."""
        return list(self._plan.columns) if isinstance(self._recipe, Sourced) and self._plan.columns else None

    @property
    def ids(self) -> NDArray[Any] | None:
        """A graph's ids, sorted, at the positions by which its links name them; else ``None``."""
        return self._ids

    @property
    def sources(self) -> list[str]:
        """The files that the data was read from, in input order."""
        return list(dict.fromkeys(str(piece.source) for piece in self._plan.pieces if piece.source))

    @property
    def resident(self) -> bool:
        """Whether the workers keep the partitions in memory."""
        return not isinstance(self._recipe, Sourced) or self._recipe.resident

    @property
    def left_out(self) -> list[str]:
        """The names of a table's columns that were not read, because they hold text or an index."""
        return list(self._plan.left_out)

    @property
    def dropped_rows(self) -> int:
        """The number of rows that a table's ``drop_missing`` removed."""
        return self._built.dropped

    def input_rows(self) -> ArrayHandle:
        """Each row's position in the array or table that was cached, counting dropped rows too."""
        return self.map(writing.input_rows, keep=True).as_array()

    def fold(
        self, fn: Callable[..., Any], broadcast: Any = _ABSENT, op: Op | Callable[[Any, Any], Any] = SUM
    ) -> Any:
        """Combine ``fn(partition, broadcast)`` over all partitions.

        With ``SUM``, ``MIN`` or ``MAX``, results are numbers and arrays, nested in tuples, lists,
        dicts and dataclasses, with the same nesting and shapes from every partition. Any other ``op``
        is an associative and commutative function of two results. Partitions of an array or a table
        that got no rows are skipped. Raises ``TaskError``.
        """
        payloads = self._prepare(fn, broadcast)
        if type(op) is Op:
            return self._run(self._folder.reduce, fn, payloads, op)
        if not callable(op):
            raise TypeError(
                f"op must be mpimr.SUM, mpimr.MIN, mpimr.MAX or a function of two results, not {op!r}"
            )
        return self._run(self._folder.combine, fn, payloads, op)

    def allgather(self, fn: Callable[..., Any], broadcast: Any = _ABSENT) -> tuple[Variable, Any]:
        """Join arrays by rows, in partition order, and leave the whole with every worker.

        ``fn(partition, broadcast)`` returns an array, or a pair of an array and a summary. The arrays never
        reach the driver. It gets their ``Variable``, and the sum of the summaries, as from ``fold``.
        """
        payloads = self._prepare(fn, broadcast)
        return self._run(Exchanger(self._driver, self._held, self._folder).allgather, fn, payloads)

    def allreduce(self, fn: Callable[..., Any], broadcast: Any = _ABSENT) -> tuple[Variable, Any]:
        """Like ``allgather``, but the arrays have one shape, and are summed."""
        payloads = self._prepare(fn, broadcast)
        return self._run(Exchanger(self._driver, self._held, self._folder).allreduce, fn, payloads)

    @overload
    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = ...,
        scatter: Scattered | None = None,
        keep: Literal[False] = False,
    ) -> list[Any]: ...

    @overload
    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = ...,
        scatter: Scattered | None = None,
        *,
        keep: Literal[True],
    ) -> "Dataset": ...

    def map(
        self,
        fn: Callable[..., Any],
        broadcast: Any = _ABSENT,
        scatter: Scattered | None = None,
        keep: bool = False,
    ) -> "list[Any] | Dataset":
        """Return ``fn(partition, item, broadcast)`` for each partition, in order.

        ``scatter`` has one item for each partition. Over a result of ``map_reduce`` it may be a dict:
        each partition's item is then a dict of the pairs whose keys belong to it. An argument that is
        not given is not passed. With ``keep``, the results stay on the workers as a new data set.
        Raises ``TaskError``.
        """
        payloads, items = self._prepare(fn, broadcast), self._items(scatter)
        functions = self._rounds.functions
        if keep:
            items = None if items is None else [copy_payload(item) for item in items]
            recipe = Derived(functions.snapshot(fn), [copy_payload(p) for p in payloads], items)
            made = self._run(
                Dataset, self._driver, recipe, lambda held: recipe.build(held, self._held), [self]
            )
            return self._driver._derived(made, fn, broadcast, scatter)
        held = self._held
        return held.results(
            self._run(lambda: held.ask(protocol.MAP, (functions.number(fn), None), payloads, items))
        )

    def map_reduce(
        self,
        map: Callable[..., Any],
        reduce: Reduction,
        broadcast: Any = _ABSENT,
        combiner: Reduction = None,
        partitions: int | None = None,
        partitioner: Partitioner | None = None,
        keep: bool = False,
        *,
        scatter: Scattered | None = None,
        reducers: "Dataset | None" = None,
        as_arrays: bool = False,
    ) -> Any:
        """Group the ``(key, value)`` pairs that ``map`` yields, and return ``{key: reduce(key, values)}``.

        ``map`` is called as in ``Dataset.map``. It may also return a dict, or yield an array of keys
        with an array of values. ``reduce`` gets a key's values in partition order. It may instead be
        ``SUM``, ``MIN`` or ``MAX``, which need no Python call, or ``None``, which only groups.
        ``combiner`` is like ``reduce``, but runs before the pairs travel, any number of times.

        ``partitions`` is the number of reducers, and ``partitioner(key, partitions)`` picks a key's.
        With ``reducers``, a data set, there is a reducer for each of its partitions, and the call is
        ``reduce(key, values, partition)``. With ``keep``, each reducer's result stays on the workers,
        as a partition of a new data set. With ``as_arrays``, a result is ``(keys, values)``, two arrays
        sorted by key, instead of a dict. Raises ``TaskError``, and ``OSError`` if a spill fails.
        """
        payloads, items = self._prepare(map, broadcast), self._items(scatter)
        if reducers is not None:
            if not isinstance(reducers, Dataset):
                raise TypeError(f"reducers must be a Dataset from cache, not a {type(reducers).__name__}")
            if isinstance(reducers._recipe, Sourced) and reducers._recipe.schedule == "dynamic":
                raise InputError("reducers stay where they are, so their schedule cannot be 'dynamic'")
            if not callable(reduce):
                raise TypeError("with reducers, reduce must be a function of (key, values, partition)")
            reducers._use()
        count = driver.count_reducers(
            partitions, self.partitions, None if reducers is None else reducers.partitions
        )
        spec = Spec(map, reduce, combiner, partitioner, count, payloads, items, as_arrays).checked()
        places = self._held, reducers._held if reducers else None, self._driver._memory
        if not keep:
            return self._run(driver.gather, spec, *places, beside=reducers)
        recipe, parents = Shuffled(spec.frozen(self._rounds.functions)), [self, *filter(None, [reducers])]

        def build(held: PartitionMap) -> Built:
            return Built(driver.keep(recipe.spec, *places, held))

        made = self._run(Dataset, self._driver, recipe, build, parents, beside=reducers)
        return self._driver._derived(made, map, broadcast, scatter, reduce)

    @contextmanager
    def progress(self, name: str) -> Iterator[None]:
        """Show under ``name`` how many tasks are done, while the block runs one round over this data."""
        self._use()
        self._run(self._rounds.ask, protocol.REPORT, (self._number, True), [])
        with self._driver._showing_tasks(name, self.partitions):
            yield
        if not self._released:
            self._run(self._rounds.ask, protocol.REPORT, (self._number, False), [])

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
        HDF5 data set, and is the stem of the names of CSV columns. Dicts, and the results of
        ``map_reduce``, become columns of keys and values. If ``drop_missing`` removed rows, and there is a
        result for each that is left, ``rows`` says which input row it belongs to. The file appears whole or
        not at all.
        """
        if fn is None and broadcast is not _ABSENT:
            raise TypeError("write was given a broadcast value, but no function to pass it to")
        self._use()
        writing.write(self, path, fn, broadcast, name)

    def release(self) -> None:
        """Free the partitions and their scratch. Data sets derived from this one stay valid."""
        if not self._released:
            self._released = True
            self._free()
            self._driver._survival.run(self._rounds.send_news)
            give_back_memory()

    def __repr__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        return f"<mpimr.Dataset partitions={self.partitions}{shape}{', released' * self._released}>"

    def __deepcopy__(self, memo: object) -> "Dataset":
        return self  # it cannot change, and may be part of the state of a loop

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Dataset works only inside main or its session: a task cannot use it, "
            "and to return it, collect() it"
        )

    def _run(self, work: Callable[..., Result], *arguments: Any, beside: "Dataset | None" = None) -> Result:
        """Do ``work`` with all partitions in place, whatever workers die meanwhile."""
        if self._driver._survival.crew is None:
            return work(*arguments)

        def attempt() -> Result:
            if not self._held.whole:
                self._mend()
            if beside is not None and not beside._held.whole:
                beside._mend()
            return work(*arguments)

        return self._driver._survival.run(attempt)

    def _mend(self) -> None:
        driver = self._driver
        if isinstance(self._recipe, Sourced) and self._held.pool is not None:
            self._recipe.deal_again(self._held, driver._host_names)
        else:
            with _without_gc():  # which could release an ancestor that is being used
                mend(self._lineage, driver._host_names, driver._numbers, driver._memory)
        self._held.whole = True

    def _use(self) -> None:
        if self._released:
            raise RuntimeError("this data set was released; cache it again to use it")
        self._driver._catch_up()

    def _prepare(self, fn: Callable[..., Any], broadcast: Any) -> list[Payload]:
        if self._released or self._driver._unsaid:
            self._use()
        if not callable(fn):
            raise TypeError(f"expected a function of a partition, not {fn!r}")
        if broadcast is _ABSENT:
            return []
        return [serialize_for_workers(broadcast, "the broadcast value", self._driver._references)]

    def _items(self, scatter: Scattered | None) -> list[Payload] | None:
        if scatter is None:
            return None
        if isinstance(scatter, Mapping):
            if self._keyed_by is None:
                raise InputError(
                    "a dict is scattered by key, so only over a result of map_reduce; "
                    "list(pairs.items()) gives each partition one pair"
                )
            scatter = Router(self.partitions, self._keyed_by.live_partitioner()).split(scatter)
        items = [serialize_for_workers(item, "a scattered item") for item in scatter]
        if len(items) != self.partitions:
            raise InputError(f"scatter has {len(items)} items for {self.partitions} partitions")
        return items

    @cached_property
    def _outlines(self) -> list[Outline]:
        return self._built.outlines or self.map(outline)

    def _fetch(self, start: int, stop: int) -> list[Any]:
        self._use()
        held, wanted = self._held, range(start, stop)
        return self._rounds.supply.fetch(held, wanted) or held.results(
            self._run(lambda: held.ask(protocol.FETCH, (start, stop), [], only=wanted))
        )

    def _stream(self) -> Iterator[Any]:
        """Yield the partitions in order, holding only a few at a time."""
        start = size = 0
        for stop, (nbytes, *_) in enumerate(self._outlines, 1):
            size += nbytes
            if size >= _BATCH_BYTES or stop == self.partitions:
                yield from self._fetch(start, stop)
                start, size = stop, 0
