"""``jobs/kmeans.py`` against its own NumPy in a hand-written mpi4py loop, at about 5 ms a round."""

import json
import os
import runpy
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
from common import Figure, on_ranks, overlapping_clusters, ratios
from threadpoolctl import threadpool_limits

import mpimr
from mpimr._heap import keep_temporaries

JOB = Path(__file__).parents[1] / "jobs" / "kmeans.py"
K, WIDTH, REPEATS = 32, 3, 15
ROUND_SECONDS = 0.005


def the_job(path):
    """Its seconds a round, its start, its rounds and its centers."""

    def main(mr):
        def iterate(step, start, own=mr.iterate, **options):
            seen.append(start.copy())
            seen.append(own(step, start, **options))
            return seen[-1]

        seen, mr.iterate, sys.argv[1:] = [], iterate, [str(path), str(K)]
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            runpy.run_path(JOB)["main"](mr)
        return mr.last_loop.seconds / mr.last_loop.iterations, seen[0], mr.last_loop.iterations, seen[1]

    return mpimr.run(main, workers=2, quiet=True)


def by_hand(path, blocks):
    """Two pinned ranks, no driver, and one blocking ``Allreduce`` a round."""
    from mpi4py import MPI

    comm, assign = MPI.COMM_WORLD, runpy.run_path(JOB)["assign"]
    os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[comm.rank]})
    threadpool_limits(1)
    keep_temporaries()  # as mpimr does for its workers
    parts = np.array_split(np.array_split(np.load(path), 2)[comm.rank].copy(), blocks)
    centers, totals, rounds = np.load(Path(path).with_name("start.npy")), np.empty((K, WIDTH + 1)), 0
    comm.Barrier()
    start = perf_counter()
    while rounds < 300:
        totals[:], old, rounds = 0, centers.copy(), rounds + 1
        for part in parts:
            sums, counts = assign(part, centers)
            totals[:, :-1] += sums
            totals[:, -1] += counts
        comm.Allreduce(MPI.IN_PLACE, totals)
        np.divide(totals[:, :-1], totals[:, -1:], out=centers, where=totals[:, -1:] > 0)
        if (old == centers).all():
            break
    if comm.rank == 0:
        print(json.dumps([(perf_counter() - start) / rounds, rounds, centers.tolist()]))


def prepare(path, rows):
    np.save(path, overlapping_clusters(rows, WIDTH, K)[0])
    np.save(path.with_name("start.npy"), the_job(path)[1])


def measure():
    with tempfile.TemporaryDirectory() as folder:
        prepare(path := Path(folder, "points.npy"), 100_000)
        prepare(path, rows := int(round(100_000 * ROUND_SECONDS / on_ranks(2, __file__, path, 16)[0], -4)))
        tries = {blocks: on_ranks(2, __file__, path, blocks)[0] for blocks in (1, 4, 8, 16, 32, 64)}
        best, ours, theirs = min(tries, key=tries.get), [], []
        for _ in range(REPEATS):
            (mine, _, rounds, centers), (seconds, *expected) = (
                the_job(path),
                on_ranks(2, __file__, path, best),
            )
            assert rounds == expected[0]
            np.testing.assert_allclose(centers, expected[1], atol=1e-9)
            ours.append(mine), theirs.append(seconds)
    detail = (
        f"{median(ours) * 1e3:.2f} ms against {median(theirs) * 1e3:.2f} ms in {best} blocks; {rows:,} rows"
    )
    yield Figure("jobs/kmeans.py / a hand-written loop", ratios(ours, theirs), detail, most=1.05)
    yield Figure("  the same, against one call on a rank's whole array", [median(ours) / tries[1]])


if __name__ == "__main__":
    by_hand(sys.argv[1], int(sys.argv[2]))
