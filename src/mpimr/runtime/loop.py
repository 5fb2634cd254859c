"""Iterating a step function until it converges."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from mpimr.runtime.progress import Progress

State = TypeVar("State")


@dataclass
class Loop:
    """The record of one call of ``Driver.iterate``."""

    name: str | None
    params: Mapping[str, Any] | None
    iterations: int = 0
    converged: bool = False
    """Whether ``until`` ended the loop."""
    history: list[Any] = field(default_factory=list)
    """``metric(state)`` after each step."""
    seconds: float = 0.0


def run_loop(
    record: Loop,
    step: Callable[[State], State],
    state: State,
    max_iter: int,
    until: Callable[[State, State], Any] | None,
    metric: Callable[[State], Any] | None,
    progress: Progress,
) -> State:
    start = perf_counter()
    with progress:
        while record.iterations < max_iter and not record.converged:
            # A step may change its state in place, and until must still see what it was.
            old = state if until is None else _copy(state)
            state = step(state)
            if state is None and old is not None:
                raise TypeError("step returned None: it must return the new state")
            record.iterations += 1
            if metric is not None:
                record.history.append(_copy(metric(state)))
            record.converged = until is not None and bool(until(old, state))
            record.seconds = perf_counter() - start
            progress.update(record)
        progress.finish(record)
    return state


def _copy(value: Any) -> Any:
    """``copy.deepcopy``, but quicker for what states are usually made of."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if kind is tuple:
        return tuple(map(_copy, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(_copy, value))
    return value if kind is float or kind is int else copy.deepcopy(value)
