"""The same bits on these ranks as in one process."""

import operator

import numpy as np
import pytest
from harness import ROOT

import mpimr
from mpimr import apps

pytestmark = pytest.mark.mpi

rng = np.random.default_rng(0)
WILD = rng.normal(size=(3000, 3)) * 10.0 ** rng.integers(-8, 8, (3000, 1))
POINTS = rng.normal(size=(4000, 3))
LINKS = np.column_stack([rng.integers(300, size=(9000, 2)), rng.random(9000)])


def sums(mr):
    found = []
    for schedule in "static", "random", "dynamic":
        data = mr.cache(WILD, partitions=37, schedule=schedule)
        found += [
            data.fold(lambda rows: {"sums": rows.sum(axis=0), "n": len(rows), "f": np.float32(rows[0, 0])}),
            data.fold(lambda rows: rows.sum(), op=operator.add),
            data.map_reduce(lambda rows: ((n % 5, x) for n, x in enumerate(rows[:, 0].tolist())), mpimr.SUM),
            data.map_reduce(lambda rows: (np.arange(len(rows)) % 5, rows), mpimr.SUM, as_arrays=True),
        ]
    np.testing.assert_equal(found[:4] * 3, found)
    np.testing.assert_allclose(found[0]["sums"], WILD.sum(axis=0))
    assert (found[0]["n"], type(found[0]["f"])) == (3000, np.float32)
    return found, mr.cache(WILD[:3], partitions=11, quiet=True).fold(np.min, op=mpimr.MIN)


JOBS = {
    "sums": sums,
    "kmeans": lambda mr: operator.attrgetter("centers", "inertia")(apps.kmeans(mr, POINTS, 7, max_iter=20)),
    "anneal": lambda mr: apps.anneal(mr, POINTS, 2, cooling=0.6).centers,
    "pagerank": lambda mr: (
        apps.pagerank(mr, mr.cache(LINKS, as_links, partitions=9), max_iter=9, tol=0).ranks
    ),
    "mds": lambda mr: apps.mds(mr, POINTS[:200], points=True, partitions=7, max_iter=9).coordinates,
    "pca": lambda mr: apps.pca(mr, POINTS).components,
    "linreg": lambda mr: apps.linreg(mr, POINTS).coefficients,
    "matmul": lambda mr: apps.matmul(mr, POINTS, POINTS[:9].T).product,
    "swg": lambda mr: apps.swg(mr, ROOT / "data" / "repeats.fa", block_size=16).mean,
}


def as_links(rows):
    return rows[:, 0].astype(int), rows[:, 1].astype(int), rows[:, 2]


@pytest.mark.parametrize("job", JOBS)
def test_the_bits_do_not_depend_on_the_workers(world, job):
    alone, together = (mpimr.run(JOBS[job], workers=n, reproducible=True, quiet=True) for n in (0, None))
    np.testing.assert_equal(together, alone)
    assert (alone is None) == (world.rank > 0)


@pytest.mark.ranks_exactly(3)
def test_these_sums_do_depend_on_them_otherwise(world):
    def main(mr):
        return mr.cache(WILD, partitions=37).fold(lambda rows: rows[:80].ravel()).tolist()

    assert mpimr.run(main, workers=0) != mpimr.run(main) or world.rank > 0
