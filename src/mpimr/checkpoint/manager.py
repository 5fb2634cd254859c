"""The record of a run's loops. A resume runs ``main`` again, and each loop finds its entry by position.

The entries form a tree: each has those of the loops within the step that follows its saved state.
"""

import hashlib
import os
import pickle
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple

from mpimr._errors import InputError, Suspended
from mpimr.api.saved_data import ReleasedError, SavedData
from mpimr.checkpoint import facts, storage
from mpimr.checkpoint.facts import Fact
from mpimr.checkpoint.freezing import freeze, thaw
from mpimr.checkpoint.inputs import Inputs
from mpimr.checkpoint.lock import DirectoryLock
from mpimr.checkpoint.storage import Entry, Frozen
from mpimr.driver.loop import Bookmark, Loop, copy_of

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

_USUAL_SECONDS = 10.0
_WORK_TO_A_SAVE = 100  # by default, saving takes no more than 1 part in this many
_NO_STATE: Any = object()


class Saving(NamedTuple):
    folder: str
    every: int | float | None  # iterations, or seconds
    private: bool = False  # whether it is mpimr's own, for a relaunch: then nothing about it is an error


@dataclass
class _Scope:
    """Where ``main`` is: in itself, in a step, or (without entries) where nothing can be saved."""

    entries: list[Entry] | None
    position: int = 0
    loop: "_Mark | None" = None


class CheckpointManager:
    def __init__(self, driver: "Driver", plan: Saving) -> None:
        self._driver, self._plan, self._folder = driver, plan, Path(plan.folder).absolute()
        self.inputs, self.data = Inputs(driver._scan), SavedData(driver)
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._claim = DirectoryLock(self._folder)
        except OSError as error:
            raise InputError(f"{plan.folder}: cannot hold checkpoints: {error.strerror}") from None
        try:
            self._entries = storage.load(self._folder, driver.note)
        except BaseException:
            self._claim.give_up()
            raise
        self._scopes = [_Scope(self._entries)]
        self._iterations = plan.every if isinstance(plan.every, int) else None
        self._seconds = plan.every if isinstance(plan.every, float) else None
        self._unsaved = self._warned = False
        self._steps, self._cost, self._saved_at = 0, 0.01, perf_counter()
        self._due = self._saved_at + (self._seconds or _USUAL_SECONDS)
        self._replays = 0  # of functions that are being recorded

    @property
    def in_main(self) -> bool:
        """Whether what happens now will happen again on a resume."""
        return len(self._scopes) == 1

    @property
    def warned(self) -> bool:
        return self._warned

    def close(self) -> None:
        try:
            if self._unsaved and not self._plan.private:
                self._save()
        finally:
            self._claim.give_up()

    def warn(self) -> bool:
        """Hear that time is running out. Returns whether a loop will soon save, and end the run."""
        self._warned = True
        return not self.in_main or self._replays > 0

    @contextmanager
    def loop(self, record: Loop, start: Any, max_iter: int) -> Iterator[Bookmark]:
        own = [] if callable(start) else [facts.fact("the form of the start", facts.form_of(start))]
        entry = self._enter("loop", record.name, record.params, own)
        scope = _Scope(None if entry is None else entry.inner)
        if entry is not None:
            if entry.iterations > max_iter:
                raise self._foreign(f"it has done {entry.iterations} iterations, and max_iter is {max_iter}")
            scope.loop = _Mark(self, entry, record, self._scopes[-1], scope)
        self._scopes.append(scope)
        try:
            yield scope.loop or Bookmark()
        except BaseException:
            if scope.loop is not None and not self._plan.private:
                with suppress(Exception):  # as when the state has a data set, and a round was cut off
                    scope.loop.record_place()
            raise
        finally:
            self._scopes.pop()
        if entry is not None:  # much may follow that cannot be saved
            self._consider(soon=self.in_main)

    def recording(
        self, fn: Callable[..., Any], name: str, params: Mapping[str, Any] | None
    ) -> Callable[..., Any]:
        if (entry := self._enter("function", name, params, [facts.of_function("the function", fn)])) is None:
            return fn
        if entry.values:
            self._driver.note(f"{name}: replaying {len(entry.values)} saved results")
        self._replays += 1

        @wraps(fn)
        def recorded(*arguments: Any, **options: Any) -> Any:
            key = _digest(self.freeze((arguments, sorted(options.items()))))
            if key in entry.values:
                return self.thaw(entry.values[key])
            self._scopes.append(_Scope(None))
            try:
                result = fn(*arguments, **options)
            finally:
                self._scopes.pop()
            self.keep(entry, key, result)
            self.count_step()
            return result

        return recorded

    def own_folder(self, name: str, params: Mapping[str, Any] | None) -> Path | None:
        if (entry := self._enter("folder", name, params, [])) is None:
            return None
        if not entry.values:
            self.keep(entry, "name", f"files-{secrets.token_hex(6)}")
            self._save()
        folder: Path = self._folder / self.thaw(entry.values["name"])
        folder.mkdir(exist_ok=True)
        return folder

    def freeze(self, value: Any) -> Frozen:
        return freeze(value, self.data.stand_in)

    def thaw(self, frozen: Frozen) -> Any:
        return thaw(frozen, self.data.revive)

    def keep(self, entry: Entry, key: str, value: Any) -> bool:
        try:
            entry.values[key] = self.freeze(value)
        except ReleasedError:
            return False
        except (TypeError, AttributeError, pickle.PicklingError) as error:
            problem = f"a checkpoint cannot hold this value: {error}"
            if not self._plan.private:
                raise TypeError(problem) from None
            self._driver.note(f"warning: a relaunch will start afresh, as {problem}")
            return False
        self._unsaved = True
        return True

    def count_step(self) -> None:
        self._steps += 1
        if self._warned or self._steps == self._iterations or perf_counter() > self._due:
            self._consider()

    def note(self, message: str) -> None:
        self._driver.note(message)

    def _consider(self, soon: bool = False) -> None:
        now, every = perf_counter(), self._iterations
        due = now > self._due if every is None else self._steps >= every
        if self._warned or due or (soon and now > self._saved_at + _WORK_TO_A_SAVE * self._cost):
            self._save()
        if self._warned:
            raise Suspended

    def _enter(self, kind: str, name: Any, params: Mapping[str, Any] | None, own: list[Fact]) -> Entry | None:
        scope = self._scopes[-1]
        if scope.loop is not None:
            scope.loop.nests = True
        if scope.entries is None or (scope.loop is not None and scope.loop.state_is_lost):
            return None
        ours = [facts.fact("the kind of work", kind), facts.fact(f"the name of the {kind}", name)]
        ours += [facts.fact(str(key), value) for key, value in (params or {}).items()]
        if self.in_main:
            ours += [facts.fact("reproducible", self._driver.reproducible), *self.inputs.take()]
        ours += own
        if scope.position < len(scope.entries):
            difference = facts.difference(scope.entries[scope.position].facts, ours)
            saved = any(entry.values or entry.inner for entry in scope.entries[scope.position :])
            if difference is not None and saved and self.in_main and not self._plan.private:
                raise self._foreign(difference)
            if difference is not None:  # a step may go another way, as its sums were rounded otherwise
                del scope.entries[scope.position :]
        if scope.position == len(scope.entries):
            scope.entries.append(Entry(list(ours)))
        scope.position += 1
        return scope.entries[scope.position - 1]

    def _foreign(self, difference: str) -> InputError:
        return InputError(
            f"{self._plan.folder}: the checkpoint is of another run: {difference}; "
            "name another folder, or remove this one"
        )

    def _save(self) -> None:
        start = perf_counter()
        for scope in self._scopes:
            if scope.loop is not None:
                scope.loop.record_place()
        self._claim.confirm()
        try:
            storage.save(self._folder, self._entries)
        except OSError as error:
            reason = os.strerror(error.errno) if error.errno else error
            self.note(f"warning: cannot write a checkpoint to {self._plan.folder}, and going on: {reason}")
        self._unsaved, self._steps, self._saved_at = False, 0, perf_counter()
        self._cost = self._saved_at - start
        usual = max(_USUAL_SECONDS, _WORK_TO_A_SAVE * self._cost)
        self._due = self._saved_at + (self._seconds or usual)


class _Mark(Bookmark):
    """The place of one loop. A loop within a step can be saved only with the state from before that step."""

    def __init__(
        self, journal: CheckpointManager, entry: Entry, record: Loop, outer: _Scope, inner: _Scope
    ) -> None:
        self._journal, self._entry, self._record, self._outer, self._inner = (
            journal,
            entry,
            record,
            outer,
            inner,
        )
        self._state = _NO_STATE
        self._iterations = 0  # that had been done at that state
        self._stepping = False
        self.nests = False  # whether loops run within it, so that each state is worth a copy

    @property
    def state_is_lost(self) -> bool:
        return self._stepping and self._state is _NO_STATE

    def start(self, state: Any) -> Any:
        entry, record = self._entry, self._record
        if not entry.values:
            return super().start(state)
        state, record.history = self._journal.thaw(entry.values["state"])
        record.iterations, record.converged, record.seconds = entry.iterations, entry.converged, entry.seconds
        steps = f"{record.iterations} iteration{'s' * (record.iterations != 1)}"
        self._journal.note(f"{record.name or 'iterate'}: resumed after {steps}")
        return state

    def before_step(self, state: Any, copied: bool) -> None:
        first, self._stepping = not self._stepping, True
        if first and self._outer.entries is not None:
            del self._outer.entries[self._outer.position :]  # they followed from an earlier end of this loop
        if not (first and self._entry.values):
            self._inner.entries, self._inner.position = [], 0
        self._state, self._iterations = state, self._record.iterations
        if not first:
            self._journal.count_step()
        if not copied:
            self._state = _NO_STATE
            if first or self.nests:
                with suppress(Exception):  # then it cannot be saved either, which is reported
                    self._state = copy_of(state)

    def finish(self, state: Any) -> None:
        self._inner.entries, self._state, self._iterations = [], state, self._record.iterations
        self.record_place()

    def record_place(self) -> None:
        entry, record = self._entry, self._record
        if self._state is _NO_STATE or self._iterations != record.iterations:
            return
        if record.iterations != entry.iterations or not entry.values:
            if not self._journal.keep(entry, "state", (self._state, record.history)):
                return
            entry.iterations, entry.converged, entry.seconds = (
                record.iterations,
                record.converged,
                record.seconds,
            )
        entry.inner = self._inner.entries or []


def _digest(frozen: Frozen) -> str:
    digest = hashlib.sha256(frozen.pickle)
    for array in frozen.arrays:
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(array.view("u1").data)
    return digest.hexdigest()[:32]
