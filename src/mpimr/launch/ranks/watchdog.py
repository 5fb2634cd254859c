"""The driver's care of its ranks: regrouping those that live, and ending a run that is stuck."""

import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import Self

from mpimr._errors import RankLostError
from mpimr.comm.transport import DriverTransport
from mpimr.comm.world import World
from mpimr.driver.dispatcher import Dispatcher

_LEAST_PATIENCE_SECONDS = 10.0


class Watchdog:
    """``limit`` is that of a round, in seconds. A thread keeps time, as the driver may be stuck in MPI."""

    def __init__(
        self,
        world: World,
        rounds: Dispatcher,
        limit: float | None,
        surviving: bool,
        abort: Callable[[BaseException], object],
    ) -> None:
        self.surviving, self.is_loss = surviving, world.is_loss
        self._world, self._rounds, self._limit, self._abort = world, rounds, limit or math.inf, abort
        self._start, self._deadline = monotonic(), math.inf
        self._ended = threading.Event()
        self._verdict: RankLostError | None = None

    def __enter__(self) -> Self:
        if self.surviving or self._limit < math.inf:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def regroup(self, error: BaseException) -> tuple[DriverTransport, list[int]]:
        if self._verdict is not None:  # the stuck worker was only the first that the abort has ended
            raise self._verdict
        _, *workers = self._meet(error, go_on=True)
        return self._world.driver_end(), workers

    def stop(self) -> bool:
        """See ``Dispatcher.stop``. A worker that dies now no longer matters."""
        if self._verdict is not None:
            self._abort(self._verdict)
        loss = None
        try:
            if not self._rounds.stop():
                return False
        except Exception as error:
            if not (self.surviving and self._world.is_loss(error)):
                self._abort(self._world.explained(error))
            loss = error
        if self.surviving:
            self._meet(loss, go_on=False)
        return True

    def _meet(self, error: BaseException | None, go_on: bool) -> list[int]:
        """Workers first end their tasks. To wait longer than the run has lasted is worse than a restart."""
        self._deadline = monotonic() + max(_LEAST_PATIENCE_SECONDS, monotonic() - self._start)
        try:
            return self._world.regroup(error, go_on)[0]
        finally:
            self._deadline = math.inf

    def _watch(self) -> None:
        seen, since = None, monotonic()
        while not self._ended.wait(min(self._limit / 10, 1)):
            if (current := self._rounds.current()) != seen or current is None:
                seen, since = current, monotonic()
            if monotonic() > since + self._limit:
                self._verdict = RankLostError(f"a round took more than its limit of {self._limit:g} s")
            if monotonic() > self._deadline:
                self._verdict = RankLostError("a worker has died, and the others did not regroup in time")
            if self._verdict is not None:
                self._rounds.condemn(
                    self._verdict
                )  # the launcher wakes a stopped worker as it ends the ranks
                self._abort(self._verdict)
