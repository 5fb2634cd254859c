"""Ranks that run beside this process, and take their work from it alone.

Rank 0 connects to a socket in a folder that only this user can enter, and which is then removed. So nothing
is left to connect to.
"""

import _thread
import os
import select
import socket
import tempfile
import threading
from dataclasses import replace
from functools import partial

from mpimr import protocol
from mpimr._errors import LaunchError
from mpimr.api.driver import Driver
from mpimr.comm.socket_proxy import lend
from mpimr.launch.job import Job
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.relaunch import workers_for
from mpimr.launch.supervision.spawn import spawn

_LONGEST_FOLDER = 70  # a socket's whole path must fit in about 100 bytes
_ENDING_SECONDS = 5.0


class BackgroundRanks:
    def __init__(self, settings: Settings) -> None:
        self._settings = replace(settings, trace=None, interactive=True)
        self._called_off, self._ended = threading.Event(), threading.Event()
        self._error: BaseException | None = None
        self._connection: socket.socket | None = None
        self._begun = False

    def connect(self) -> socket.socket:
        """Start the ranks, and wait until they are ready."""
        short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
        with (
            tempfile.TemporaryDirectory(prefix="mpimr-", dir=None if short else "/tmp") as folder,
            socket.socket(socket.AF_UNIX) as listener,
        ):
            listener.bind(path := os.path.join(folder, "socket"))
            listener.listen(1)
            # Jupyter would show all the output of a threading.Thread in the cell that started it.
            _thread.start_new_thread(self._attend, (path,))
            self._begun, calls = True, select.poll()
            calls.register(listener, select.POLLIN)
            while not calls.poll(50):
                if self._ended.is_set():
                    raise self._error or LaunchError("the ranks ended as they started")
            self._connection = listener.accept()[0]
        self._connection.settimeout(None)
        return self._connection

    def await_end(self) -> None:
        self._ended.wait(_ENDING_SECONDS)

    def why_ended(self) -> str:
        self.await_end()
        return str(self._error or "the ranks have ended")

    def abandon(self) -> None:
        """Have the ranks killed. Any thread may call this."""
        self._called_off.set()

    def end(self) -> None:
        """The same, and wait until none is left."""
        self.abandon()
        if self._begun:
            self._ended.wait()

    def _attend(self, path: str) -> None:
        try:
            job = Job(partial(_serve, path), self._settings.quiet, None, self._settings)
            spawn(job, workers_for(self._settings), called_off=self._called_off)
        except BaseException as error:
            self._error = error
        finally:
            self._ended.set()

    def __del__(self) -> None:
        if self._connection is not None:
            self._connection.close()


def _serve(path: str, driver: Driver) -> None:
    """The ``main`` of rank 0."""
    with socket.socket(socket.AF_UNIX) as connection, driver._rounds.lending() as transport:
        connection.connect(path)
        lend(transport, connection, lambda head: head[0] == protocol.STOP)
