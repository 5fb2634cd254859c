"""The program of the ranks that ``spawn`` starts."""

import io
import os
import pickle
import sys
import time
from pathlib import Path
from typing import NoReturn

from mpimr._errors import LaunchError
from mpimr.launch.job import ABORT_FILE, DRIVER_FILE, JOB_FILE, save_error, save_result
from mpimr.launch.leftovers import flush_output
from mpimr.launch.run import inside_run
from mpimr.launch.session import Terminated, join_world, run_on_ranks, serve
from mpimr.transport.world import World


def main() -> None:
    """Take part in the job in the folder given as the argument. Rank 0 leaves the outcome there."""
    folder = Path(sys.argv[1])
    with open(folder / JOB_FILE, "rb") as file:
        import_path, sys.argv = pickle.load(file)
        sys.path[:] = import_path
        try:
            world = join_world()
        except LaunchError as error:
            save_error(folder, error)
            return
        with inside_run():
            if world.rank == 0:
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

    (folder / DRIVER_FILE).write_text(str(os.getpid()))
    try:
        job = pickle.load(file)
    except BaseException as error:
        abort(error)
    try:
        save_result(folder, run_on_ranks(job, world, None, abort))
    except BaseException as error:
        save_error(folder, error)
    (folder / DRIVER_FILE).unlink()
