"""Starting ranks from plain Python, showing their output, and bringing back the outcome."""

import codecs
import os
import pickle
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from mpimr._errors import LaunchError
from mpimr._pickling import dump
from mpimr.launch import environment, mpiexec
from mpimr.launch.cores import thread_settings
from mpimr.launch.job import DRIVER_FILE, JOB_FILE, OUTCOME_FILE, Job, Result, load_outcome
from mpimr.launch.processes import python_running

# After Ctrl-C, how long the driver has to unwind before the ranks are killed.
_INTERRUPT_GRACE_SECONDS = 3.0


def spawn(job: Job[Result], workers: int, time_limit: float = float("inf")) -> Result:
    """Run ``job`` on new ranks of this machine. None of them is left when this returns or raises."""
    launcher = mpiexec.find()
    advice = (
        f"check that {launcher} works, and belongs to mpi4py's MPI library; MPIMR_MPIEXEC can name another"
    )
    nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
    if nodes != "1" and not job.quiet:
        print(
            f"mpimr: warning: using 1 of {nodes} allocated nodes; start with mpiexec or srun", file=sys.stderr
        )
    with tempfile.TemporaryDirectory(prefix="mpimr-", ignore_cleanup_errors=True) as name:
        folder = Path(name)
        _write_job(folder, job)
        command = [launcher, "-n", str(workers + 1), *python_running("rank"), name]
        with _Ranks(folder, command) as ranks:
            try:
                if not ranks.relay(time_limit):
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
            raise LaunchError(f"{cause} ({os.path.basename(launcher)} gave status {ranks.status})")
        result: Result = load_outcome(folder)
        return result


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

    def __init__(self, folder: Path, command: list[str]) -> None:
        self._folder = folder
        inherited = environment.for_new_ranks()
        for stream in (sys.stdout, sys.stderr):
            if stream is not None:
                stream.flush()
        self._warden = subprocess.Popen(
            [*python_running("warden"), str(folder), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=inherited
            | mpiexec.settings(inherited)
            | thread_settings()
            | {"PYTHONIOENCODING": "utf-8:backslashreplace"},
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

    def relay(self, seconds: float) -> bool:
        """Copy the ranks' output to this process's own. True if it ended in time."""
        deadline = time.monotonic() + seconds
        while self._pipes.get_map() and time.monotonic() < deadline:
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
                    _show(getattr(sys, name), decoder.decode(chunk, final=not chunk))
        return not self._pipes.get_map()

    def interrupt(self) -> None:
        """Pass Ctrl-C on to ``main``, so that its ``finally`` blocks run."""
        with suppress(OSError, ValueError):  # not started yet, or gone
            os.kill(int((self._folder / DRIVER_FILE).read_text()), signal.SIGINT)
            self.relay(_INTERRUPT_GRACE_SECONDS)


def _show(stream: Any, text: str) -> None:
    if stream is not None and text:
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
