"""Run the tests marked ``mpi`` inside MPI: python tests/on_ranks.py RANKS... [-- PYTEST OPTIONS]"""

import os
import sys
import tempfile
from itertools import takewhile

from harness import PYTHON, ROOT, Command, launcher

from mpimr.launch.environment import is_first_rank, is_rank

TIME_LIMIT = 1200


def mpi_test_files():
    """Only these are collected, since every rank pays for importing a test module."""
    files = sorted((ROOT / "tests").glob("*/test_*.py"))
    return [str(path) for path in files if "pytest.mark.mpi" in path.read_text()]


def be_a_rank(options):
    import pytest

    if (
        not is_first_rank()
    ):  # assertions are in main, so rank 0 has the story; a failure still sets the status
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with tempfile.TemporaryDirectory() as own:
        return pytest.main(
            [
                "-q",
                "--color=no",
                "--with-mpi",
                "-m",
                "mpi",
                "-p",
                "no:cacheprovider",
                f"--basetemp={own}/t",
                *mpi_test_files(),
                *options,
            ]
        )


def launch(arguments):
    counts = list(takewhile("--".__ne__, arguments))
    for ranks in counts:
        print(f"MPI tests on {ranks} rank(s)", flush=True)
        words = *launcher(ranks), *PYTHON, __file__, *arguments[len(counts) + 1 :]
        command = Command(*words, env={"MPIMR_TEST_RANKS": ranks}, capture=False, cwd=ROOT)
        if status := command.finish(TIME_LIMIT).status:
            return status
    return 0


if __name__ == "__main__":
    sys.exit(be_a_rank(sys.argv[1:]) if is_rank() else launch(sys.argv[1:]))
