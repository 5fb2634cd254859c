"""Run the tests marked ``mpi`` inside MPI: python tests/on_ranks.py RANKS... [-- PYTEST OPTIONS]

The tests run once for each number of ranks. Options that start with ``tests/`` choose files or directories.
"""

import os
import sys
import tempfile
from itertools import takewhile

from harness import PYTHON, ROOT, Command, launcher

from mpimr.launch.environment import is_first_rank, is_rank

TIME_LIMIT = 1200
PYTEST_OPTIONS = ["-q", "--color=no", "--with-mpi", "-m", "mpi", "-p", "no:cacheprovider"]


def mpi_test_files():
    """The files with tests marked ``mpi``. Every rank pays for importing a module, so others are left out."""
    files = sorted((ROOT / "tests").glob("*/test_*.py"))
    return [str(path) for path in files if "pytest.mark.mpi" in path.read_text()]


def run_pytest_on_this_rank(options):
    import pytest

    # Assertions are in main, so rank 0's output is enough. A failure on another rank still sets the status.
    if not is_first_rank():
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    files = [] if any(option.startswith("tests/") for option in options) else mpi_test_files()
    with tempfile.TemporaryDirectory() as directory:
        return pytest.main([*PYTEST_OPTIONS, f"--basetemp={directory}/t", *files, *options])


def launch(arguments):
    counts = list(takewhile(lambda argument: argument != "--", arguments))
    options = arguments[len(counts) + 1 :]
    for ranks in counts:
        print(f"MPI tests on {ranks} rank(s)", flush=True)
        words = *launcher(ranks), *PYTHON, __file__, *options
        command = Command(*words, env={"MPIMR_TEST_RANKS": ranks}, capture=False, cwd=ROOT)
        if status := command.finish(TIME_LIMIT).status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(run_pytest_on_this_rank(sys.argv[1:]) if is_rank() else launch(sys.argv[1:]))
