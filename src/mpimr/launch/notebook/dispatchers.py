"""Rounds that an interrupt from a notebook cannot tear."""

import os
import signal
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from mpimr.comm.local import LocalTransport
from mpimr.driver.dispatcher import Dispatcher
from mpimr.launch.supervision.processes import handling


class _InterruptibleDispatcher(Dispatcher, ABC):
    @abstractmethod
    def _guard(self) -> AbstractContextManager[None]: ...

    def ask(self, *arguments: Any, **options: Any) -> Any:
        with self._guard():
            return super().ask(*arguments, **options)

    def reduce(self, *arguments: Any, **options: Any) -> None:
        with self._guard():
            super().reduce(*arguments, **options)


class ProxyDispatcher(_InterruptibleDispatcher):
    """The workers follow this process from folder to folder."""

    _folder = ""

    def _guard(self) -> AbstractContextManager[None]:
        with suppress(OSError):
            if (folder := os.getcwd()) != self._folder:
                self._folder = self.new_folder = folder
        return handling(signal.SIGINT, self.interrupt)  # a notebook sets its own before each cell


class InProcessDispatcher(_InterruptibleDispatcher):
    """With the worker in this process, a round can be dropped wherever it stands."""

    @contextmanager
    def _guard(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            assert isinstance(self.transport, LocalTransport)
            self.transport.clear()
            self.relink(self.transport, self.ranks)
            self.spoil()
            raise
