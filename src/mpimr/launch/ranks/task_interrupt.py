"""Breaking off a task whose round was cancelled, so that a notebook need not wait for its end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from mpimr.worker.task import running

_SECONDS = 0.2
_SIGNAL = signal.SIGURG  # which libraries leave alone: Arrow would give up its work on SIGINT


@contextmanager
def nudging(check: Callable[[FrameType | None], None]) -> Iterator[None]:
    """Call ``check`` now and then from within a task, as the handler of a signal. It may raise."""
    ended, main = threading.Event(), threading.get_ident()

    def nudge() -> None:
        while not ended.wait(_SECONDS):
            if running.task is not None:
                signal.pthread_kill(main, _SIGNAL)

    previous = signal.signal(_SIGNAL, lambda _, frame: check(frame))
    signal.siginterrupt(_SIGNAL, False)
    (thread := threading.Thread(target=nudge, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        signal.signal(_SIGNAL, previous)
