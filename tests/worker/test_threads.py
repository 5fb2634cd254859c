"""Several tasks at a time on one worker."""

import threading
from collections import Counter

import numpy as np
import pytest
from harness import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import mpimr

pytestmark = pytest.mark.mpi

ROWS = np.random.default_rng(0).normal(size=(5000, 3))


def test_tasks_run_together_and_each_knows_itself(drive):
    def meet(n):
        vars(mpimr).setdefault("_meeting", threading.Barrier(3)).wait(30)  # fails unless three run at once
        return n, mpimr.task().index

    def main(mr):
        count = 6 * max(mr.workers, 1)
        assert mr.cache(range(count)).map(meet) == [(n, n) for n in range(count)]

    drive(main, threads=3, quiet=True)
    vars(mpimr).pop("_meeting", None)


def test_every_kind_of_round(drive):
    def main(mr):
        data = mr.cache(ROWS, lambda rows: rows + 0 * mpimr.task().first_row, partitions=23)
        assert_allclose(data.fold(lambda rows, x: rows.sum(axis=0) * x, 2), 2 * ROWS.sum(axis=0))
        assert data.fold(np.max, op=max) == ROWS.max()
        assert_array_equal(np.vstack(data.map(np.negative, keep=True).collect()), -ROWS)
        counts = data.map_reduce(lambda rows: ((int(x), 1) for x in rows[:, 0]), mpimr.SUM)
        assert counts == Counter(map(int, ROWS[:, 0]))
        with pytest.raises(mpimr.TaskError, match=r"partition 9\b"):
            data.map(lambda _: 1 // (mpimr.task().index not in (9, 17)))
        assert data.fold(len) == len(ROWS)

    drive(main, threads=4, quiet=True)


def applications(mr):
    aligned = mpimr.apps.swg(mr, ROOT / "data" / "repeats.fa", block_size=8).distances.collect()
    return [
        aligned,
        mpimr.apps.mds(mr, aligned, 3, max_iter=5).coordinates,
        mpimr.apps.kmeans(mr, mr.cache(ROWS, partitions=16), 7, max_iter=5).centers,
        mpimr.apps.pagerank(mr, ROOT / "data" / "links.csv").ranks,
        mpimr.apps.wordcount(mr, mr.cache(mpimr.io.text(ROOT / "README.md"), partitions=8)).counts,
    ]


@pytest.mark.ranks_exactly(3)
def test_the_applications_give_the_same_bits():
    alone, threaded = (mpimr.run(applications, threads=n, reproducible=True, quiet=True) for n in (1, 4))
    for ours, expected in zip(threaded or (), alone or (), strict=True):
        assert_array_equal(ours, expected)
