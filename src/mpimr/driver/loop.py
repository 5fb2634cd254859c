"""The loop of ``Driver.iterate``: repeating a step until it converges."""

import copy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

State = TypeVar("State")


@dataclass
class Loop:
    """The record of one call of `Driver.iterate`. After a resume, it covers the earlier runs too.

    Attributes
    ----------
    name : str or None
        The name that the loop was given.
    params : dict or None
        The parameters that it was given.
    iterations : int
        The number of steps that were done.
    converged : bool
        Whether ``until`` ended the loop, and not ``max_iter``.
    history : list
        The value of ``metric(state)`` after each step, if the loop had a metric.
    seconds : float
        The time that all steps took.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     _ = mr.iterate(lambda x: x // 2, 8, max_iter=10, until=lambda old, new: new == 1, metric=abs)
    ...     mr.last_loop.iterations, mr.last_loop.converged, mr.last_loop.history
    (3, True, [4, 2, 1])
    """

    name: str | None
    params: Mapping[str, Any] | None
    iterations: int = 0
    converged: bool = False
    history: list[Any] = field(default_factory=list)
    seconds: float = 0.0


class LoopHooks:
    """The hooks by which checkpoints save and restore a loop's state. The default saves nothing."""

    def start(self, state: Any) -> Any:
        """Return the state to go on from, given the one that the user passed."""
        return state() if callable(state) else state

    def before_step(self, state: Any, copied: bool) -> None:
        """``copied`` says that ``state`` is a copy, which the step cannot change."""

    def finish(self, state: Any) -> None:
        """Called with the last state."""


def run_loop(
    record: Loop,
    step: Callable[[State], State],
    state: State,
    max_iter: int,
    until: Callable[[State, State], Any] | None,
    metric: Callable[[State], Any] | None,
    show_progress: Callable[[Loop], None],
    hooks: LoopHooks,
) -> State:
    """Return the last state, and keep ``record`` up to date."""
    start = perf_counter() - record.seconds
    while record.iterations < max_iter and not record.converged:
        # A step may change its state in place, and until must still see what it was.
        old = state if until is None else copy_of(state)
        hooks.before_step(old, until is not None)
        state = step(state)
        if state is None and old is not None:
            raise TypeError("step returned None: it must return the new state")
        score = None if metric is None else copy_of(metric(state))
        converged = until is not None and bool(until(old, state))
        record.iterations, record.converged = record.iterations + 1, converged
        if metric is not None:
            record.history.append(score)
        record.seconds = perf_counter() - start
        show_progress(record)
    hooks.finish(state)
    return state


def copy_of(value: Any) -> Any:
    """Like ``copy.deepcopy``, but quicker for the arrays, tuples and numbers that most states are made of."""
    kind = type(value)
    if kind is np.ndarray and not value.dtype.hasobject:
        return value.copy("K")
    if kind is tuple:
        return tuple(map(copy_of, value))
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return kind._make(map(copy_of, value))
    return value if kind is float or kind is int else copy.deepcopy(value)
