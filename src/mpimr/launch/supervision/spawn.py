"""Starting ranks from plain Python, showing their output, and bringing back the outcome."""

import codecs
import io
import os
import pickle
import selectors
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from threading import Event
from types import SimpleNamespace
from typing import Any

from mpimr._errors import LaunchError, RankLostError
from mpimr.launch import environment, mpiexec
from mpimr.launch.job import DRIVER_FILE, JOB_FILE, OUTCOME_FILE, STARTED_FILE, Job, Result, load_outcome
from mpimr.launch.ranks.affinity import thread_settings
from mpimr.launch.supervision.processes import ULFM_EXIT_WRAPPER, handling, python_running
from mpimr.serialize.pickling import dump

# After Ctrl-C, how long the driver has to unwind before the ranks are killed.
_INTERRUPT_GRACE_SECONDS = 3.0
_PROBE_SECONDS = 30.0
_ANSWER = "mpimr-was-here"


def spawn(
    job: Job[Result], workers: int, time_limit: float = float("inf"), called_off: Event | None = None
) -> Result:
    """Run ``job`` on new ranks, with rank 0 on this machine. None is left when this returns or raises."""
    launcher, settings = mpiexec.find(), job.settings
    advice = (
        f"check that {launcher} works, and belongs to mpi4py's MPI library; MPIMR_MPIEXEC can name another"
    )
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    if nodes != "1" and settings.hosts is None and not job.quiet:
        print(
            f"mpimr: warning: using 1 of {nodes} allocated nodes; start with mpiexec or srun", file=sys.stderr
        )
    places, here = (
        (["-n", str(workers + 1)], workers + 1) if settings.hosts is None else _places(settings.hosts)
    )
    flags, variables = mpiexec.for_recovery(launcher) if settings.recovers_in_place else ([], {})
    with tempfile.TemporaryDirectory(prefix="mpimr-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _write_job(folder, job)
        wrapper = ULFM_EXIT_WRAPPER if flags else ()
        command = [launcher, *flags, *places, *wrapper, *python_running("ranks.entry_point"), name]
        with _Ranks(folder, here, command, _environment(settings.hosts is None) | variables) as ranks:
            try:
                with handling(signal.SIGUSR1, ranks.warn) if settings.checkpoint else nullcontext():
                    if not ranks.relay(time_limit, called_off):
                        raise LaunchError(f"the ranks did not finish within {time_limit:g} s; {advice}")
            except KeyboardInterrupt:
                ranks.interrupt()
                raise
        if not (folder / OUTCOME_FILE).exists():
            if (folder / DRIVER_FILE).exists():
                cause = (
                    "a rank crashed, exited or was killed before main was done, perhaps for lack of memory"
                )
            else:
                cause = f"the ranks did not start; {advice}"
            raise RankLostError(f"{cause} ({os.path.basename(launcher)} gave status {ranks.status})")
        result: Result = load_outcome(folder)
        return result


def is_reachable(host: str) -> bool:
    """Whether the launcher can start a process there.

    It has two tries, since Open MPI 5 fails if its daemon gets the process id of one that was killed there.
    """
    return _echoes(host) or _echoes(host)


def _echoes(host: str) -> bool:
    """Only the output tells: Open MPI 5 may miss the end of so short a process, and then waits for ever."""
    with tempfile.TemporaryDirectory(prefix="mpimr-") as name:
        command, heard = [mpiexec.find(), "-host", f"{host}:1", "-n", "1", "echo", _ANSWER], io.StringIO()
        with _Ranks(Path(name), 0, command, _environment(one_host=False), heard) as ranks:
            deadline = time.monotonic() + _PROBE_SECONDS
            while time.monotonic() < deadline and _ANSWER not in heard.getvalue().splitlines():
                if ranks.relay(0.1):
                    break
            ranks.relay(1)  # a launcher that ends by itself clears up better
    return _ANSWER in heard.getvalue().splitlines()


def _places(hosts: Sequence[tuple[str, int]]) -> tuple[list[str], int]:
    """The launcher's options, and the number of ranks on this host."""
    here = socket.gethostname()
    local = [name for name, _ in hosts if name == "localhost" or name.split(".")[0] == here.split(".")[0]]
    counts = {here: 1 + sum(count for name, count in hosts if name in local)}
    counts |= {name: count for name, count in hosts if name not in local}
    listed = ",".join(f"{name}:{count}" for name, count in counts.items())
    return ["-host", listed, "-n", str(sum(counts.values()))], counts[here]


def _environment(one_host: bool) -> dict[str, str]:
    inherited = environment.for_new_ranks(one_host)
    own = mpiexec.settings(inherited, one_host) | thread_settings()
    return inherited | own | {"PYTHONIOENCODING": "utf-8:backslashreplace"}


def _write_job(folder: Path, job: Job[Any]) -> None:
    with open(folder / JOB_FILE, "wb") as file:
        pickle.dump(([os.path.abspath(entry) for entry in sys.path], sys.argv), file)
        try:
            dump(job, file)
        except OSError:
            raise
        except Exception as error:
            raise TypeError(
                f"main, or something that it refers to, cannot be sent to rank 0: {error}"
            ) from None


class _Ranks:
    """The launcher and all under it, run by a warden that kills them when its input is closed."""

    def __init__(
        self,
        folder: Path,
        ranks_here: int,
        command: list[str],
        variables: dict[str, str],
        kept: io.StringIO | None = None,
    ) -> None:
        """With ``kept``, the standard output goes there, and nothing is shown."""
        self._folder, self._warned = folder, False
        self._streams = sys if kept is None else SimpleNamespace(stdout=kept, stderr=None)
        for stream in (sys.stdout, sys.stderr):
            if stream is not None:
                stream.flush()
        self._warden = subprocess.Popen(
            [*python_running("supervision.reaper"), str(folder), str(ranks_here), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=variables,
            start_new_session=True,  # Ctrl-C reaches this process alone
        )
        self._pipes = selectors.DefaultSelector()
        for pipe, name in ((self._warden.stdout, "stdout"), (self._warden.stderr, "stderr")):
            assert pipe is not None
            self._pipes.register(
                pipe, selectors.EVENT_READ, (name, codecs.getincrementaldecoder("utf-8")("replace"))
            )

    def __enter__(self) -> "_Ranks":
        return self

    def __exit__(self, *_: object) -> None:
        assert self._warden.stdin is not None
        self._warden.stdin.close()
        with self._warden, self._pipes, suppress(OSError):  # the reader of our own output may be gone
            self.relay(_INTERRUPT_GRACE_SECONDS)
        self.status = self._warden.returncode

    def relay(self, seconds: float, called_off: Event | None = None) -> bool:
        """Copy the ranks' output to this process's own. True if it ended in time, or is ``called_off``."""
        deadline = time.monotonic() + seconds
        while self._pipes.get_map() and time.monotonic() < deadline:
            if called_off is not None and called_off.is_set():
                return True
            if self._warned and (self._folder / STARTED_FILE).exists():
                self._warned = False
                self._signal_driver(signal.SIGUSR1)
            ready = self._pipes.select(0.2)
            if not ready and self._warden.poll() is not None:
                return True
            for key, _ in ready:
                name, decoder = key.data
                chunk = os.read(key.fd, 1 << 16)
                if not chunk:
                    self._pipes.unregister(key.fileobj)
                with (
                    suppress(OSError) if name == "stderr" else nullcontext()
                ):  # a lost log is no reason to stop
                    _show(getattr(self._streams, name), decoder.decode(chunk, final=not chunk))
        return not self._pipes.get_map()

    def interrupt(self) -> None:
        """Pass Ctrl-C on to ``main``, so that its ``finally`` blocks run."""
        if self._signal_driver(signal.SIGINT):
            self.relay(_INTERRUPT_GRACE_SECONDS)

    def warn(self, *_: object) -> None:
        """Pass the warning of a time limit on to ``main``, once that can hear it."""
        self._warned = True

    def _signal_driver(self, number: signal.Signals) -> bool:
        with suppress(OSError, ValueError):  # not started yet, or gone
            os.kill(int((self._folder / DRIVER_FILE).read_text()), number)
            return True
        return False


def _show(stream: Any, text: str) -> None:
    if stream is not None and text:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
