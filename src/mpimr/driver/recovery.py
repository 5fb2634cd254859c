"""Going on after a worker has died, where MPI allows it."""

import weakref
from collections import Counter
from collections.abc import Callable
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from mpimr import protocol
from mpimr._errors import RankLostError, TaskError
from mpimr.comm.transport import DriverTransport
from mpimr.driver.partition_map import NOWHERE, PartitionMap
from mpimr.serialize.payload import serialize

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

Result = TypeVar("Result")


class Crew(Protocol):
    """The ranks that are left."""

    def is_loss(self, error: BaseException) -> bool:
        """Whether an exception says that some rank has died."""

    def shrink(self, error: BaseException) -> tuple[DriverTransport, list[int]]:
        """Return a new link, and for each of its workers the rank that it had at the start."""


class FaultHandler:
    """Without a crew, a loss is an error like any other."""

    def __init__(self, driver: "Driver") -> None:
        self._driver, self._rounds = driver, driver._rounds
        self.crew: Crew | None = None
        self.holdings: weakref.WeakSet[PartitionMap] = weakref.WeakSet()

    def run(self, attempt: Callable[[], Result]) -> Result:
        """Make the attempt, and again after each loss."""
        try:
            return attempt()
        except Exception as error:
            if self.crew is None or not self.crew.is_loss(error):
                raise
            loss = error
        return self._retry(loss, attempt)

    def _retry(self, error: Exception, attempt: Callable[[], Result]) -> Result:
        """In these attempts each worker names each task before it runs it, to show one that kills it."""
        killers, start = Counter[Any](), perf_counter()
        while self.crew is not None and self.crew.is_loss(error):
            try:
                self._regroup(error, killers)
                result = attempt()
            except Exception as again:
                error = again
            else:
                self._driver.note(f"recovered in {perf_counter() - start:.2f} s, on {self._left()}")
                return result
            finally:
                self._rounds.watching = False
        raise error

    def _regroup(self, error: Exception, killers: Counter[Any]) -> None:
        assert self.crew is not None
        rounds, driver = self._rounds, self._driver
        before, in_hand = rounds.ranks, dict(rounds.in_hand)
        transport, ranks = self.crew.shrink(error)
        places = {before.index(rank): worker for worker, rank in enumerate(ranks)}
        suspects = {
            in_hand[old]: rank for old, rank in enumerate(before) if old not in places and in_hand.get(old)
        }
        killers.update(suspects.keys())
        for rank in sorted(set(before) - set(ranks)):
            driver.note(f"warning: the worker on rank {rank} has died")
        if not ranks:
            suspect = next(map(_named, suspects), None)
            raise RankLostError("every worker has died" + f", the last in {suspect}" * bool(suspect), suspect)
        rounds.relink(transport, ranks)
        driver.workers, driver._hosts, rounds.watching = len(ranks), [], True
        live = [held for held in self.holdings if not held.released]
        for held in live:
            held.owners = [places.get(owner, NOWHERE) for owner in held.owners]
            held.whole = False
        rounds.ask(protocol.RESUME, (), [serialize({held.number: held.owners for held in live})])
        for task, rank in suspects.items():
            if killers[task] > 1:
                message = f"{_named(task)} kills each worker that runs it, last on rank {rank}"
                raise TaskError(message, task[1], task[2], rank)

    def _left(self) -> str:
        return f"{self._driver.workers} worker{'s' * (self._driver.workers > 1)}"


def _named(task: tuple[str, int, str | None]) -> str:
    role, index, source = task
    return f"{role} {index}" + (f" ({source})" if source else "")
