"""Ending the children of a rank that is killed before it can end them itself.

A launcher kills a rank's process group, which a child can leave. So a rank marks its environment,
which children inherit, and keeps a shell waiting on a pipe. If the pipe closes unannounced, the shell
becomes a Python that kills every process with the mark.
"""

import os
import subprocess
import sys
import weakref
from contextlib import suppress

from mpimr.launch.environment import RANK_MARK
from mpimr.launch.supervision.processes import python_running

_armed: "weakref.WeakSet[OrphanKiller]" = weakref.WeakSet()


class OrphanKiller:
    def __init__(self) -> None:
        mark = os.urandom(16).hex()
        self._shell = subprocess.Popen(
            [
                "/bin/sh",
                "-c",
                'read -r _; exec "$@"',
                "mpimr-sweeper",
                *python_running("supervision.orphan_killer"),
                mark,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.environ[RANK_MARK] = mark
        _armed.add(self)

    def dismiss(self) -> None:
        os.environ.pop(RANK_MARK, None)
        self._shell.kill()
        self._shell.wait()
        self._let_go()

    def _let_go(self) -> None:
        assert self._shell.stdin is not None
        self._shell.stdin.close()


def _let_go_in_child() -> None:
    for sweeper in _armed:  # else a forked child would hold the pipe open
        sweeper._let_go()


os.register_at_fork(after_in_child=_let_go_in_child)


def main() -> None:
    import psutil

    for _ in range(3):  # one may be starting another
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(RANK_MARK) == sys.argv[1]:
                    process.kill()
