"""The object that ``main`` is given."""

import gc
import itertools
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from time import perf_counter
from types import FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar, get_args

from numpy.typing import ArrayLike

from mpimr import _log, protocol
from mpimr._errors import InputError, whole_number
from mpimr._resources import require_spread
from mpimr._text import printable
from mpimr.api.dataset import _ABSENT, Dataset
from mpimr.api.handle import ArrayHandle
from mpimr.api.profile import Profile, measuring
from mpimr.api.progress import Bar, Lines, Progress
from mpimr.api.renumbering import renumbered
from mpimr.api.variable import Variable, sent
from mpimr.driver.dispatcher import Dispatcher
from mpimr.driver.loop import Bookmark, Loop, State, run_loop
from mpimr.driver.placement import Schedule
from mpimr.driver.recovery import FaultHandler
from mpimr.io.graphs.plan import Graph
from mpimr.io.reader import Plan
from mpimr.ops.load.driver import Sourced, stamps_of
from mpimr.ops.load.sources import plan_source, snapshot
from mpimr.serialize.payload import Reducers, deserialize_writable, serialize

if TYPE_CHECKING:
    from mpimr.checkpoint.manager import CheckpointManager

Result = TypeVar("Result")

# Where a shuffle spills decides how it groups sums, so a reproducible run cannot go by the hosts' memory.
_FIXED_MEMORY = 512 << 20


class Driver:
    """Runs rounds on the workers. ``mpimr.run`` makes one, and passes it to ``main``."""

    workers: int
    """The number of worker ranks that are alive; 0 when everything runs in one process."""
    reproducible: bool
    """Whether results are to be the same to the bit on any number of workers."""
    last_loop: Loop | None
    """The record of the call of ``iterate`` that ended last."""

    def __init__(
        self, rounds: Dispatcher, workers: int, quiet: bool, terminal_columns: int | None, memory: int | None
    ) -> None:
        self.workers = workers
        self.last_loop = None
        self._rounds = rounds
        self._quiet = quiet
        self.reproducible = rounds.reproducible
        self._memory = memory or (_FIXED_MEMORY if rounds.reproducible else None)
        self._survival = FaultHandler(self)
        self._journal: CheckpointManager | None = None
        self._hosts: list[str] = []
        self._terminal_columns = terminal_columns
        self._numbers = itertools.count()
        self._handles: weakref.WeakValueDictionary[Any, ArrayHandle] = weakref.WeakValueDictionary()
        self._references: Reducers = {Variable: lambda variable: variable._reference(self)}
        # Lets a benchmark change the plan of each source.
        self._alter: Callable[[Any, Plan], Plan] | None = None
        self._loops_running = 0
        self._said: set[str] = set()
        # Notes on cached data wait for its first use, so that a refusal of the input stands alone.
        self._unsaid: list[str] = []

    @property
    def hosts(self) -> list[str]:
        """The name of each worker's host; in one process, that of this host."""
        return list(self._survival.run(self._host_names))

    def cache(
        self,
        source: Any,
        load: Callable[[Any], Any] | None = None,
        *,
        partitions: int | None = None,
        resident: bool = True,
        schedule: Schedule = "static",
        tall: bool = False,
        quiet: bool = False,
    ) -> Dataset:
        """Cut ``source`` into partitions, and have the workers read and keep them.

        ``source`` is a list (one value a partition), an array (split by rows) or a reader from
        ``mpimr.io``. ``load`` runs on the worker, and what it returns is the partition. With
        ``resident=False``, reading and ``load`` are repeated in every round, and nothing is kept.

        ``schedule`` is ``"static"`` (partitions are dealt once, by size), ``"random"`` (once, in a
        shuffled order) or ``"dynamic"`` (in each round, to the workers as they fall idle; such data is
        never resident). ``tall`` makes the default partitions of a wide table or array fewer, so that
        they suit matrix products. ``quiet`` drops the notes on this data, such as that it leaves workers
        idle. Raises ``InputError`` for a bad file, and ``TaskError`` if ``load`` fails.
        """
        if partitions is not None:
            partitions = whole_number("partitions", partitions, 1)
        if load is not None and not callable(load):
            raise TypeError(f"load must be a function of one partition, not {load!r}")
        if schedule not in get_args(Schedule):
            raise InputError(f"schedule must be 'static', 'random' or 'dynamic', not {schedule!r}")
        resident = resident and schedule != "dynamic"
        if isinstance(source, Graph) and not resident:
            raise InputError("a graph is renumbered once and kept, so it must be resident, and not dynamic")
        with self._loading():
            plan = plan_source(source, partitions, self._scan, tall)
            if self._alter is not None:
                plan = self._alter(source, plan)
            if resident and load is None and plan.nbytes:
                advice = "use more hosts or fewer columns, or in a job of your own, resident=False"
                require_spread(self, plan.nbytes, f"{plan.pieces[0].source}: the table", advice)
            if isinstance(source, Graph):
                data = renumbered(self._build(plan, None, resident, schedule), source)
                data = data if load is None else data.map(load, keep=True)
            else:
                data = self._build(plan, load, resident, schedule)
        if self._rounds.recorder is not None:
            self._rounds.recorder.cached(source, plan, load, data._number, resident)
        if self._journal is not None:
            self._journal.record_input(data, source, plan, load)
        if quiet:
            return data
        self._unsaid += plan.notes
        if data.dropped_rows:
            self._unsaid.append(
                f"dropped {data.dropped_rows} row{'s' * (data.dropped_rows > 1)} with missing values"
            )
        if data.partitions < self.workers:
            counts = f"more workers ({self.workers}) than partitions ({data.partitions})"
            self._unsaid.append(f"warning: {counts}, so {self.workers - data.partitions} will be idle")
        return data

    def variable(self, values: ArrayLike) -> Variable:
        """Send an array of numbers to the workers once, for use in the broadcast values of later rounds."""
        return sent(self, values)

    def iterate(
        self,
        step: Callable[[State], State],
        state: State | Callable[[], State],
        *,
        max_iter: int,
        until: Callable[[State, State], Any] | None = None,
        metric: Callable[[State], Any] | None = None,
        name: str | None = None,
        params: Mapping[str, Any] | None = None,
    ) -> State:
        """Repeat ``state = step(state)`` until ``until(old, new)``, at most ``max_iter`` times.

        Returns the last state. A callable ``state`` is called once, for the start. ``old`` is a copy,
        so ``step`` may work in place. ``metric(state)`` is shown with the progress, under ``name``.
        ``last_loop`` records the outcome, with ``params``: the settings that define the loop.

        With checkpoints, a resumed run goes on from the saved state, and does not call ``state``. So all that
        changes from step to step must be in the state. Raises ``InputError`` if the saved loop had another
        name, other ``params`` or other input.
        """
        max_iter = whole_number("max_iter", max_iter, 0)
        record = Loop(name, params)
        journal = self._journal
        with (
            nullcontext(Bookmark()) if journal is None else journal.loop(record, state, max_iter) as bookmark
        ):
            first: State = bookmark.start(state)
            progress = self._progress(max_iter, metric)
            self._loops_running += 1
            start = perf_counter()
            try:
                return run_loop(record, step, first, max_iter, until, metric, progress, bookmark)
            finally:
                self._loops_running -= 1
                self.last_loop = record
                if (recorder := self._rounds.recorder) is not None and not self._loops_running:
                    recorder.loops.append((name or "iterate", start, perf_counter(), record.iterations))

    def checkpointed(
        self, fn: Callable[..., Result], *, name: str, params: Mapping[str, Any] | None = None
    ) -> Callable[..., Result]:
        """Return ``fn``, made to save its results by argument, and to give them back on a resume.

        This is for a loop that another library owns, such as SciPy's optimisers: given the same results,
        it makes the same calls again. So ``fn`` must depend on its arguments alone, and on settings that
        never change, which ``params`` can name. Without checkpoints, the result is ``fn`` itself.
        """
        if not callable(fn):
            raise TypeError(f"checkpointed takes a function, not {fn!r}")
        return fn if self._journal is None else self._journal.checkpointed(fn, name, params)

    def checkpoint_folder(self, name: str, params: Mapping[str, Any] | None = None) -> Path | None:
        """Return a folder for a job's own files, which a resume finds again; ``None`` without checkpoints.

        Like a loop, it is refused to a run with another ``name``, other ``params`` or other input.
        """
        return None if self._journal is None else self._journal.job_directory(name, params)

    def job(
        self,
        name: str,
        params: Mapping[str, Any] | None = None,
        *,
        states: Mapping[str, Callable[..., Any]] | None = None,
    ) -> AbstractContextManager[dict[str, Dataset]]:
        """Declare a ``with`` block to be one job, which checkpoints know by name and not by its code.

        This is for the author of a reusable algorithm, whose later versions should resume from the
        checkpoints of earlier ones. Cache the input before the block. The data sets made inside it are not
        compared on a resume, and nor is the form in which its loops start, so those are free to change.
        The names and ``params`` of its loops still are. Without checkpoints, this does nothing.

        Parameters
        ----------
        name : str
            The name of the job.
        params : dict, optional
            The data sets that are its input, and any settings that the ``params`` of its loops lack.
        states : dict, optional
            The named tuples and dataclasses in the states of its loops, each under a name. An instance is
            saved as that name and its fields, and restored by ``states[name](**fields)``. To change the form
            of a state, list the new class under a new name, and under the old name a function that
            converts the old fields.

        Returns
        -------
        context manager
            It gives a dict. Put into it, each under a name, the data sets that the job returns. The state
            of a later loop can then refer to them, and need not save their partitions.

        Examples
        --------
        >>> import mpimr
        >>> def halve(mr, data):
        ...     with mr.job("halve", {"data": data}) as results:
        ...         factor = mr.iterate(lambda x: x / 2, 1.0, max_iter=2)
        ...         results["halved"] = data.map(lambda value: value * factor, keep=True)
        ...     return results["halved"]
        >>> with mpimr.start(workers=0, quiet=True) as mr:
        ...     halve(mr, mr.cache([4, 8])).collect()
        [1.0, 2.0]
        """
        return (
            nullcontext({}) if self._journal is None else self._journal.job(name, params or {}, states or {})
        )

    def on_workers(self, fn: Callable[[], Result]) -> list[Result]:
        """Call ``fn`` once on each worker, as to ask what it sees of a file system. Raises ``TaskError``."""
        rounds = self._rounds
        replies = self._survival.run(lambda: rounds.ask(protocol.CALL, (rounds.functions.number(fn),), []))
        return [deserialize_writable(payload) for _, (payload,) in replies]

    def profile(self) -> AbstractContextManager[Profile]:
        """Measure a ``with`` block: its time and, under a share scheme, where time and bytes went."""
        return measuring(self._rounds.supply)

    def note(self, message: str) -> None:
        """Tell the user something on standard error, once, unless the run is quiet."""
        if not self._quiet and message not in self._said:
            self._said.add(message)
            clear = "\r\x1b[K" if self._terminal_columns and self._loops_running else ""
            print(f"{clear}mpimr: {printable(message)}", file=sys.stderr, flush=True)

    def warn(self, message: str) -> None:
        """Issue an ``MpimrWarning``, once, unless the run is quiet."""
        if not self._quiet and message not in self._said:
            self._said.add(message)
            _log.warn(message)

    def __reduce__(self) -> NoReturn:
        raise TypeError("the Driver works only inside main: a task cannot use it, and main cannot return it")

    def _progress(self, total: int, metric: Any) -> Progress:
        name = (
            metric.__name__
            if isinstance(metric, FunctionType) and metric.__name__.isidentifier()
            else "metric"
        )
        if self._quiet or self._loops_running:  # only the outermost loop is shown
            return Progress(total, name)
        return self._display(total, name)

    def _display(self, total: int, name: str) -> Progress:
        return Bar(total, name, self._terminal_columns) if self._terminal_columns else Lines(total, name)

    @contextmanager
    def _showing_tasks(self, name: str, total: int) -> Iterator[None]:
        record, progress, start = Loop(name, None), self._progress(total, None), perf_counter()
        progress.unit = "task"

        def finished(tasks: int) -> None:
            record.iterations, record.seconds = min(record.iterations + tasks, total), perf_counter() - start
            with suppress(OSError):  # a lost log must not cut a round in two
                progress.update(record)

        before, self._rounds.on_finished = self._rounds.on_finished, finished
        self._loops_running += 1
        try:
            with progress:
                yield
        finally:
            self._loops_running -= 1
            self._rounds.on_finished = before

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """Count a block's rounds as loading, in a trace."""
        if (recorder := self._rounds.recorder) is None:
            yield
            return
        recorder.loading = True
        try:
            yield
        finally:
            recorder.loading = False

    def _build(
        self, plan: Plan, load: Callable[[Any], Any] | None, resident: bool, schedule: Schedule
    ) -> Dataset:
        if self._survival.crew is not None:
            plan = replace(plan, pieces=list(map(snapshot, plan.pieces)))
        recipe = Sourced(
            plan,
            None if load is None else self._rounds.functions.snapshot(load, not resident),
            resident,
            schedule,
            {} if self._survival.crew is None else stamps_of(plan),
        )
        return self._survival.run(
            lambda: Dataset(self, recipe, lambda held: recipe.build(held, self._host_names))
        )

    def _derived(self, data: Dataset, fn: Any, broadcast: Any, *more: Any) -> Dataset:
        def pin(variable: Variable) -> Any:
            data._lineage.variables.append(variable)
            return variable._reference(self)

        if self._survival.crew is not None:
            serialize(broadcast, {Variable: pin})
        if self._journal is not None:
            self._journal.record_derived(data, fn, () if broadcast is _ABSENT else (broadcast,), *more)
        return data

    def _host_names(self) -> list[str]:
        self._hosts = self._hosts or [host for host, _ in self._rounds.ask(protocol.HOST, (), [])]
        return self._hosts

    def _scan(self, fn: Callable[[Any], Result], items: Sequence[Any]) -> list[Result]:
        """Run one step of a reader's planning on the workers."""
        if not items:
            return []
        return self._build(plan_source(list(items), None, self._scan), None, True, "static").map(fn)

    def _catch_up(self) -> None:
        while self._unsaid:
            self.note(self._unsaid.pop(0))

    def _conclude(self) -> None:
        """Fetch the results that outlive ``main``, while there are still workers to ask."""
        self._catch_up()
        if self._handles:
            gc.collect()  # a handle that only a cycle refers to is not worth fetching
        for handle in list(self._handles.values()):
            if handle._data is not None and not handle._data._released:
                handle.collect()
