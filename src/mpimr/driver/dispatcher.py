"""The driver's side of a round: send a command, wait for every worker, and recover if one failed."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from mpimr import protocol
from mpimr.comm.transport import DriverTransport, Message
from mpimr.comm.waiting import wait
from mpimr.driver.failure import Failure
from mpimr.driver.input_server import InputServer
from mpimr.ops.fold import layout
from mpimr.protocol import ControlUpdate
from mpimr.serialize.functions import FunctionRegistry
from mpimr.serialize.payload import Payload, nbytes
from mpimr.worker.reply_tree import Bundle

if TYPE_CHECKING:
    from mpimr.trace.recorder import DriverRecorder

# How long a failure waits for the other workers to finish their partitions before it is raised.
_PATIENCE_SECONDS = 2.0

# For each worker, its own parcels by partition.
Scatter = list[dict[int, Payload]]
# Gives the worker that asks its next task; the head is None when there is none.
Dealer = Callable[[int], Message]


class _OverdueError(Exception):
    """Some worker is still busy with a round that has failed."""


class Dispatcher:
    """Runs one round at a time.

    A round that fails or is interrupted is left *unsettled* until every worker has finished its
    part and been reset. That happens at once if they are quick, and else before the next command.
    """

    def __init__(self, transport: DriverTransport, in_process: bool, reproducible: bool = False) -> None:
        self.reproducible = reproducible
        self.functions = FunctionRegistry(in_process)
        self.released: list[int] = []  # data sets that the workers have yet to hear of
        self.new_folder: str | None = None  # likewise
        self.on_finished: Callable[[int], None] = lambda tasks: None
        self.supply = InputServer()
        self.recorder: DriverRecorder | None = None
        self.watching = False  # whether workers are to name each task before they run it
        self._in_process = in_process
        self.closed = False
        self._interrupted = False
        self._verdict: Exception | None = None
        self._give_up_at = 0.0
        self._clean = 0  # workers that have answered a reset
        self._dealer: Dealer | None = None
        self._served = 0  # counts what the driver has done for the workers
        self._begun = 0
        self.relink(transport, list(range(1, transport.workers + 1)))

    def relink(self, transport: DriverTransport, ranks: list[int]) -> None:
        """Start on a link, and forget what was under way. ``ranks`` are those that the workers began with."""
        self.workers, self.ranks, self.transport = transport.workers, ranks, transport
        self.in_hand: dict[int, Any] = {}  # what each worker last named
        self.functions.start_afresh()
        self._busy = False  # in the middle of an exchange, where an exception would tear it
        self._unsettled: Callable[[], bool] | None = None
        self._forget_replies()
        self._failures: list[Failure] = []
        self._cancelled = False
        if self.recorder is not None:
            self.recorder.relink(transport)

    def current(self) -> int | None:
        """The number of the round that is under way."""
        return self._begun if self._busy else None

    def rank_of(self, worker: int) -> int:
        return 0 if self._in_process else worker + 1

    def ask(
        self,
        name: str,
        arguments: tuple[Any, ...],
        payloads: list[Payload],
        scatter: Scatter | None = None,
        dealer: Dealer | None = None,
    ) -> list[Message]:
        """Run a command that each worker answers with a message. Workers may merge theirs on the way."""
        self._begin(name, (scatter is not None, *arguments), payloads)
        for worker, own in enumerate(scatter or ()):
            self.transport.send(worker, list(own), list(own.values()))
        self._finish(self._all_replied, dealer)
        replies = self._replies
        self._forget_replies()
        return [replies[worker] for worker in sorted(replies)]

    def reduce(
        self,
        name: str,
        arguments: tuple[Any, ...],
        payloads: list[Payload],
        buffer: NDArray[Any],
        dealer: Dealer | None = None,
    ) -> None:
        """Run a command that the workers answer by reducing into ``buffer``."""
        self._begin(name, arguments, payloads)
        self._finish(self.transport.start_reduce(buffer), dealer, buffer)

    def spoil(self) -> None:
        """Count the last round as failed, so that the workers are reset before the next."""
        if self._unsettled is None:
            self._unsettled = lambda: True

    @contextmanager
    def or_reset(self) -> Iterator[None]:
        """For rounds between which the workers hold something that must not be left to later ones."""
        try:
            yield
        except BaseException:
            self.spoil()
            raise

    @contextmanager
    def lending(self) -> Iterator[DriverTransport]:
        """For another driver's rounds. If the block raises, one of them may have been cut off."""
        self._busy = True
        yield self.transport
        self._busy = False

    def send_news(self) -> None:
        """Tell the workers of released data now, unless they may be busy: then the next command will."""
        if self.at_rest:
            self.ask(protocol.NEWS, (), [])

    def interrupt(self, *_: object) -> None:
        """Handle SIGINT: put it off to where the link stays usable, unless it is the second."""
        if self._busy and not self._interrupted:
            self._interrupted = True
        else:
            raise KeyboardInterrupt

    def condemn(self, error: Exception) -> None:
        """From another thread: raise ``error`` from the round under way, even if it still ends."""
        self.closed, self._verdict, self._interrupted = True, error, True

    @property
    def at_rest(self) -> bool:
        """Whether the workers are there, and all wait for a command."""
        return not (self.closed or self._busy or self._unsettled)

    @property
    def torn(self) -> bool:
        """Whether an exception cut an exchange in two. Meaningful only between rounds."""
        return self._busy

    def close(self) -> None:
        """Refuse further rounds."""
        self.closed = True

    def stop(self) -> bool:
        """Let the workers go. False if that cannot be done, because one is stuck in a task."""
        self.close()
        if self.torn:
            return False
        try:
            self._settle(deadline=perf_counter() + _PATIENCE_SECONDS / 2)
        except _OverdueError:
            return False
        self.transport.broadcast((protocol.STOP, (), None, -1), [])
        return True

    def _begin(self, name: str, arguments: tuple[Any, ...], payloads: list[Payload]) -> None:
        if self.closed:
            raise self._verdict or RuntimeError(
                "this run has ended: a Driver and its data sets work only inside main, or until close()"
            )
        if self._busy:
            raise RuntimeError(
                "another round is under way or was cut off: rounds run one at a time, from main. "
                "After a second interrupt in a notebook, call mpimr.start again"
            )
        self._busy = True
        self._begun += 1
        if self._unsettled is not None:
            try:
                self._settle(deadline=math.inf)
            except _OverdueError:
                self._busy = self._interrupted = False
                raise self._verdict or KeyboardInterrupt from None
        self._failures.clear()
        if self.recorder is not None:
            subject = arguments[name != protocol.FOLD :]  # of other commands, the first says if items follow
            self.recorder.begin(self._begun, name, subject[0] if subject else -1, sum(map(nbytes, payloads)))
        news = None
        shipper = self.functions
        if self.released or shipper.shipped or self.new_folder:
            released = [self.released.pop() for _ in range(len(self.released))]  # finalisers may append
            self.supply.forget(released)
            news = ControlUpdate(
                released, shipper.forgotten, shipper.shipped, list(map(str, sys.path)), self.new_folder
            )
            self.new_folder = None
            payloads = payloads + shipper.payloads
            shipper.forgotten, shipper.shipped, shipper.payloads = [], [], []
        self.transport.broadcast((name, arguments, news, self._begun), payloads)

    def _finish(
        self, finished: Callable[[], bool], dealer: Dealer | None, buffer: NDArray[Any] | None = None
    ) -> None:
        try:
            if dealer is None and not (self.supply.active or self.watching):
                wait(finished, self._watch)
            else:
                self._serve(finished, dealer)
        except _OverdueError:
            self._unsettled = finished
        except KeyboardInterrupt:
            if self._in_process:  # it came from the task, so nothing is in flight
                self._busy = False
                self.spoil()
            raise
        else:
            failed = self._failed if buffer is None else buffer.item(layout.FAILED) > 0
            if failed or self._failures or self._cancelled:
                self._reset()
        if self.recorder is not None:
            self.recorder.end()
        self._busy = False
        if self._interrupted:
            self._interrupted = False
            self.spoil()  # its replies must not pass for those of the next round
            raise self._verdict or KeyboardInterrupt
        if self._failures:
            raise min(self._failures, key=lambda failure: failure.partition or 0).exception()

    def _serve(self, finished: Callable[[], bool], dealer: Dealer | None) -> None:
        """Hand out tasks and input until the round ends. Each restarts the wait, so the next comes soon."""

        def stirred() -> bool:
            self.collect()
            return self._served != served or finished()

        self._dealer = dealer
        try:
            with self.supply.timing("idle"):
                while not finished():
                    served = self._served
                    wait(stirred, self._watch, eager=dealer is None and not self.supply.streaming)
                    if self._interrupted or self._failures:
                        self._check()
        finally:
            self._dealer = None

    def _watch(self) -> None:
        self.collect()
        self._check()

    def _check(self) -> None:
        """While a round drags on, look for a failure or an interrupt, and spare the workers the rest."""
        if not self._cancelled and (self._failures or self._interrupted):
            self._cancelled = True
            self._give_up_at = perf_counter() + _PATIENCE_SECONDS
            self.transport.cancel(-1 if self._interrupted else self._failures[0].partition or 0)
        if self._cancelled and (self._interrupted or perf_counter() > self._give_up_at):
            raise _OverdueError

    def _settle(self, deadline: float) -> None:
        """Wait for the workers that were still busy when a round was given up, and reset all."""

        def watch() -> None:
            self.collect()
            if self._interrupted or perf_counter() > deadline:
                raise _OverdueError

        if self._unsettled is not None:
            with self.supply.timing("idle"):
                wait(self._unsettled, watch)
            self._unsettled = None
            self._reset()

    def _reset(self) -> None:
        """Clear all scratch. Replies keep their order, so this also brings in every failure."""
        self.transport.broadcast((protocol.RESET, (self._cancelled,), None, -1), [])
        self._clean = 0
        with self.supply.timing("idle"):
            wait(self._all_clean)
        self._cancelled = False
        self._forget_replies()

    def _forget_replies(self) -> None:
        self._replies: dict[int, Message] = {}
        self._answered, self._failed = 0, False

    def collect(self) -> None:
        """Take in the replies that have arrived, and answer the requests among them."""
        while (arrival := self.transport.poll()) is not None:
            worker, ((outcome, head), payloads) = arrival
            if outcome == protocol.DONE:
                bundle = Bundle.of(head, payloads)
                self._replies |= bundle.replies
                self._answered += bundle.workers
                self._failed |= bundle.failed
            elif outcome == protocol.FAILED:
                self._failures.append(head)
            elif outcome == protocol.CLEAN:
                self._clean += 1
            elif outcome == protocol.FINISHED:
                self.on_finished(head)
            else:
                self._attend(worker, outcome, head)
                self._served += 1
        if self.supply.streaming:
            self._served += self.supply.feed()

    def _attend(self, worker: int, request: str, details: Any) -> None:
        if request == protocol.WANT:
            stop = self._failures or self._interrupted
            self.transport.send(worker, *((None, []) if stop or not self._dealer else self._dealer(worker)))
        elif request == protocol.SUPPLY:
            self.supply.hear(worker, details)
        elif request == protocol.STARTED:
            self.in_hand[worker] = details
            self.transport.send(worker, self.watching, [])
        else:
            self.transport.send(worker, perf_counter(), [])

    def _all_replied(self) -> bool:
        self.collect()
        return self._answered == self.workers

    def _all_clean(self) -> bool:
        self.collect()
        return self._clean == self.workers
