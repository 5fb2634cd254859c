"""Interrupting a task whose round was cancelled, so that a notebook need not wait for the task's end."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from mpimr.worker.task import running

_INTERVAL_SECONDS = 0.2
_SIGNAL = signal.SIGURG  # libraries leave this one alone, whereas Arrow gives up its work on SIGINT


@contextmanager
def interrupting_tasks(check: Callable[[FrameType | None], None]) -> Iterator[None]:
    """While a task runs, call ``check(frame)`` periodically from a signal handler.

    An exception that ``check`` raises appears inside the task, and so ends it.
    """
    done, main_thread = threading.Event(), threading.get_ident()

    def send_signals() -> None:
        while not done.wait(_INTERVAL_SECONDS):
            if running.task is not None:
                signal.pthread_kill(main_thread, _SIGNAL)

    previous = signal.signal(_SIGNAL, lambda _, frame: check(frame))
    signal.siginterrupt(_SIGNAL, False)  # the task's system calls restart, instead of failing with EINTR
    sender = threading.Thread(target=send_signals, daemon=True)
    sender.start()
    try:
        yield
    finally:
        done.set()
        sender.join()
        signal.signal(_SIGNAL, previous)
