"""The program of the ranks that ``spawn`` starts."""

import io
import os
import pickle
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

from mpimr._errors import LaunchError
from mpimr.comm.world import World
from mpimr.launch.job import ABORT_FILE, DRIVER_FILE, JOB_FILE, SEATED_FILE, save_error, save_result
from mpimr.launch.ranks.abort import Terminated
from mpimr.launch.ranks.bootstrap import join_world
from mpimr.launch.ranks.driver_main import run_on_ranks
from mpimr.launch.ranks.worker_main import serve
from mpimr.launch.run import inside_run
from mpimr.launch.supervision.exit_cleanup import flush_output
from mpimr.launch.supervision.shm_cleanup import note_segments

_FOLDERS = "MPIMR_CACHE_DIR", "MPIMR_SPILL_DIR"  # which not every launcher passes on to other hosts


def main() -> None:
    """Take part in the job in the folder given as the argument. Rank 0 leaves the outcome there."""
    folder = Path(sys.argv[1])
    # Only rank 0 need see the folder. The others may be on other hosts.
    with open(folder / JOB_FILE, "rb") if folder.exists() else nullcontext() as file:
        surroundings = file and pickle.load(file)
        if surroundings:
            sys.path[:], sys.argv = surroundings
        try:
            world = join_world()
        except LaunchError as error:
            save_error(folder, error)
            return
        folders = {name: os.environ[name] for name in _FOLDERS if name in os.environ}
        (sys.path[:], sys.argv), folders = world.from_driver((surroundings, folders))
        os.environ.update(folders | dict(os.environ))
        with inside_run():
            if world.rank == 0:
                assert file is not None
                _drive(folder, file, world)
            else:
                serve(world)


def _drive(folder: Path, file: io.BufferedReader, world: World) -> None:
    def abort(error: BaseException) -> NoReturn:
        flush_output()
        if isinstance(error, Terminated):  # the launcher is ending the job, and knows why
            os._exit(1)
        save_error(folder, error)
        time.sleep(0.1)  # for the launcher to forward the output
        (folder / ABORT_FILE).touch()
        time.sleep(10)
        world.abort(1)

    note_segments(folder)
    (folder / DRIVER_FILE).write_text(str(os.getpid()))
    try:
        job = pickle.load(file)
    except BaseException as error:
        abort(error)

    def main(driver: Any) -> Any:
        (folder / SEATED_FILE).touch()
        return job.main(driver)

    try:
        save_result(folder, run_on_ranks(replace(job, main=main), world, None, abort))
    except BaseException as error:
        save_error(folder, error)
    (folder / DRIVER_FILE).unlink()
