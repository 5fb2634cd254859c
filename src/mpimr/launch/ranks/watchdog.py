"""The driver's watchdog: it shrinks the world when a worker dies, and aborts a run that is stuck."""

import math
import threading
from collections.abc import Callable
from time import monotonic
from typing import Self

from mpimr._errors import RankLostError
from mpimr.comm.transport import DriverTransport
from mpimr.comm.world import World
from mpimr.driver.dispatcher import Dispatcher

_MIN_SHRINK_TIMEOUT_SECONDS = 10.0


class Watchdog:
    """Times the rounds, and each shrink, from a thread, because the driver itself may be stuck inside MPI.

    ``round_timeout`` is in seconds. ``surviving`` says whether the run goes on without a dead worker.
    ``abort`` ends all ranks, given the reason.
    """

    def __init__(
        self,
        world: World,
        dispatcher: Dispatcher,
        round_timeout: float | None,
        surviving: bool,
        abort: Callable[[BaseException], object],
    ) -> None:
        self.surviving, self.is_loss = surviving, world.is_loss
        self._world, self._dispatcher, self._abort = world, dispatcher, abort
        self._round_timeout = round_timeout or math.inf
        self._run_start = monotonic()
        self._shrink_deadline = math.inf
        self._timeout_error: RankLostError | None = None
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        if self.surviving or self._round_timeout < math.inf:
            threading.Thread(target=self._watch, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()

    def shrink(self, error: BaseException) -> tuple[DriverTransport, list[int]]:
        """After the loss that ``error`` reports, return a transport to the live workers, and their ranks."""
        if self._timeout_error is not None:  # the loss is only the first effect of the abort
            raise self._timeout_error
        _driver, *workers = self._shrink_in_time(error, resume=True)
        return self._world.driver_transport(), workers

    def stop(self) -> bool:
        """Stop the workers; false if one is stuck in a task. A worker that dies now no longer matters."""
        if self._timeout_error is not None:
            self._abort(self._timeout_error)
        loss = None
        try:
            if not self._dispatcher.stop():
                return False
        except Exception as error:
            if not (self.surviving and self.is_loss(error)):
                self._abort(self._world.as_rank_loss(error))
            loss = error
        if self.surviving:
            self._shrink_in_time(loss, resume=False)
        return True

    def _shrink_in_time(self, error: BaseException | None, resume: bool) -> list[int]:
        # Workers first finish their tasks. A restart beats waiting for longer than the run has lasted.
        now = monotonic()
        self._shrink_deadline = now + max(_MIN_SHRINK_TIMEOUT_SECONDS, now - self._run_start)
        try:
            ranks, _ = self._world.shrink(error, resume)
            return ranks
        finally:
            self._shrink_deadline = math.inf

    def _watch(self) -> None:
        timeout = self._round_timeout
        last_round, round_start = None, monotonic()
        while not self._closed.wait(min(timeout / 10, 1)):
            current_round = self._dispatcher.current_round()
            if current_round is None or current_round != last_round:
                last_round, round_start = current_round, monotonic()
            if monotonic() > self._shrink_deadline:
                self._time_out("a worker has died, and the others did not regroup in time")
            elif monotonic() > round_start + timeout:
                self._time_out(f"a round took more than its limit of {timeout:g} s")

    def _time_out(self, reason: str) -> None:
        self._timeout_error = error = RankLostError(reason)
        # The round may yet finish, since the launcher wakes a stopped worker as it ends the ranks.
        self._dispatcher.abort(error)
        self._abort(error)
