"""Every rank runs every test here. The assertions are inside ``main``, and so on rank 0."""

import os
from pathlib import Path

import pytest

import mpimr


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.mpi)
    ranks = os.environ.get("MPIMR_TEST_RANKS")
    items[:] = [
        item for item in items if all(str(*m.args) == ranks for m in item.iter_markers("ranks_exactly"))
    ]


@pytest.fixture
def world():
    from mpi4py import MPI

    assert int(os.environ.get("MPIMR_TEST_RANKS", MPI.COMM_WORLD.size)) == MPI.COMM_WORLD.size
    return MPI.COMM_WORLD


@pytest.fixture
def drive(world):
    """A decorator that runs ``main`` at once, and checks that it was called."""

    def drive(main, **options):
        def checked(mr):
            assert mr.workers == world.size - 1
            main(mr)
            return "done"

        assert mpimr.run(checked, **options) == ("done" if world.rank == 0 else None)

    return drive
