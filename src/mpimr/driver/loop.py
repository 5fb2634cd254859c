"""Iterating a step function until it converges."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from mpimr.api.progress import Progress

State = TypeVar("State")


@dataclass
class Loop:
    """The record of one call of ``Driver.iterate``. After a resume, it covers the earlier runs too."""

    name: str | None
    params: Mapping[str, Any] | None
    iterations: int = 0
    converged: bool = False
    """Whether ``until`` ended the loop."""
    history: list[Any] = field(default_factory=list)
    """``metric(state)`` after each step."""
    seconds: float = 0.0


class Bookmark:
    """Keeps a loop's place. This base keeps nothing."""

    def start(self, state: Any) -> Any:
        """Return the state to go on from."""
        return state() if callable(state) else state

    def before_step(self, state: Any, copied: bool) -> None:
        """``copied`` says that the step cannot change this ``state``."""

    def finish(self, state: Any) -> None:
        pass


def run_loop(
    record: Loop,
    step: Callable[[State], State],
    state: State,
    max_iter: int,
    until: Callable[[State, State], Any] | None,
    metric: Callable[[State], Any] | None,
    progress: Progress,
    bookmark: Bookmark,
) -> State:
    start = perf_counter() - record.seconds
    with progress:
        while record.iterations < max_iter and not record.converged:
            # A step may change its state in place, and until must still see what it was.
            old = state if until is None else copy_of(state)
            bookmark.before_step(old, until is not None)
            state = step(state)
            if state is None and old is not None:
                raise TypeError("step returned None: it must return the new state")
            score = None if metric is None else copy_of(metric(state))
            converged = until is not None and bool(until(old, state))
            record.iterations, record.converged = record.iterations + 1, converged
            if metric is not None:
                record.history.append(score)
            record.seconds = perf_counter() - start
            progress.update(record)
        bookmark.finish(state)
        progress.finish(record)
    return state


def copy_of(value: Any) -> Any:
    """``copy.deepcopy``, but quicker for what states are usually made of."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if kind is tuple:
        return tuple(map(copy_of, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(copy_of, value))
    return value if kind is float or kind is int else copy.deepcopy(value)
