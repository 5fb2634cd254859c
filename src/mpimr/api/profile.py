"""``Driver.profile``: how long a block took and, under a share scheme, where its time and bytes went."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from mpimr.driver.dispatcher import Dispatcher
from mpimr.trace.recorder import ReadRecorder, Recorder, Totals

_DRIVER_PHASES = "read", "fill", "drain", "write", "compute", "sync", "idle"
_POOL_PHASES = tuple(
    f"{pool}_{access}" for pool in ("input", "intermediate", "output") for access in ("read", "write")
)
_WORKER_PHASES = "map", "reduce", *_POOL_PHASES, "sync", "idle"
# The share paper's names for the driver's accesses to the pools.
_DRIVER_NAMES = {"input_write": "fill", "input_read": "drain", "output_read": "drain"}


@dataclass(frozen=True)
class RankProfile:
    """One rank's part of a `Profile`.

    Attributes
    ----------
    seconds : dict of str to float
        The time in each phase. The driver's phases are ``read`` (the input files), ``fill`` (the input
        pool), ``drain`` (the pools), ``write``, ``compute``, ``sync`` and ``idle``. A worker's are ``map``,
        ``reduce``, ``sync``, ``idle``, and a read and a write of each pool, such as ``input_read``.
    handled : dict of str to int
        The bytes that each phase read from a pool or wrote to one. Data that is used in place counts once.
    sent, received : int
        The bytes that left and entered this rank's memory, whichever rank moved them.
    windows : dict of str to int
        The size in bytes of this rank's part of the input, the intermediate and the output window.

    Examples
    --------
    >>> import mpimr
    >>> def main(mr):
    ...     with mr.profile() as profile:
    ...         mr.cache(range(4)).fold(abs)
    ...     return profile
    >>> driver, worker = mpimr.run(main, workers=1, share="worker").ranks
    >>> worker.seconds["map"] > 0, driver.windows["input"]
    (True, 0)
    """

    seconds: dict[str, float]
    handled: dict[str, int]
    sent: int
    received: int
    windows: dict[str, int]


@dataclass
class Profile:
    """The measurements of one ``with mr.profile()`` block. They are complete when the block has ended.

    Attributes
    ----------
    seconds : float
        The time that the block took.
    ranks : list of RankProfile
        The driver, and then the workers. Only a share scheme measures them; without one, the list is empty.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr, mr.profile() as profile:
    ...     total = mr.cache(range(4)).fold(abs)
    >>> profile.seconds > 0, profile.ranks
    (True, [])
    """

    _recorder: Recorder | None = field(repr=False, compare=False)
    seconds: float = 0.0
    ranks: list[RankProfile] = field(default_factory=list)

    def writing(self) -> AbstractContextManager[None]:
        """Count a block as the driver's ``write`` phase, apart from the rounds that it runs.

        Returns
        -------
        context manager
            For a ``with`` block in which the driver writes its result.

        Examples
        --------
        >>> import mpimr, numpy as np
        >>> with mpimr.start(workers=0, quiet=True) as mr, mr.profile() as profile:
        ...     total = mr.cache(np.ones((4, 2))).fold(lambda rows: rows.sum(axis=0))
        ...     with profile.writing():
        ...         np.save("total.npy", total)
        """
        return nullcontext() if self._recorder is None else self._recorder.phase("write")

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (None, self.seconds, self.ranks)


@contextmanager
def profiling(dispatcher: Dispatcher) -> Iterator[Profile]:
    """The driver's totals are read after the workers' at the start, and before them at the end.

    So the rounds that read the workers' totals are not counted.
    """

    def workers_totals() -> list[Totals]:
        return [reply.totals for reply in dispatcher.ask(ReadRecorder(stop_trace=False))]

    recorder, by_rank = dispatcher.recorder, dispatcher.input_server.enabled
    workers_before = workers_totals() if by_rank else []
    profile, before, start = Profile(recorder), [recorder.totals(), *workers_before], perf_counter()
    yield profile
    profile.seconds = perf_counter() - start
    if by_rank:
        profile.ranks += _differences(before, [recorder.totals(), *workers_totals()])


def _differences(before: list[Totals], after: list[Totals]) -> Iterator[RankProfile]:
    sent, received = Counter[int](), Counter[int]()
    for old, new in zip(before, after, strict=True):
        for (source, target), size in new.moved.items():
            sent[source] += size - old.moved.get((source, target), 0)
            received[target] += size - old.moved.get((source, target), 0)
    for rank, (old, new) in enumerate(zip(before, after, strict=True)):
        seconds, handled = (
            _increase(rank, old.seconds, new.seconds),
            _increase(rank, old.handled, new.handled),
        )
        handled = {phase: handled[phase] for phase in (_POOL_PHASES if rank else ("fill", "drain"))}
        yield RankProfile(seconds, handled, sent[rank], received[rank], new.windows)


def _increase(rank: int, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    increase = dict.fromkeys(_WORKER_PHASES if rank else _DRIVER_PHASES, 0)
    for phase, amount in new.items():
        increase[phase if rank else _DRIVER_NAMES.get(phase, phase)] += amount - old.get(phase, 0)
    return increase
