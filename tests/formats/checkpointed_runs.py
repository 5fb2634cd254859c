"""Small runs that are stopped midway, and the script that saves their checkpoints as fixtures.

    PYTHON tests/formats/checkpointed_runs.py tests/formats/checkpoints-N.zip

``checkpoints-1.zip`` was written by release 8a8b097 on Python 3.11, and ``checkpoints-2.zip`` by the first
version with format 2. Never write either again, and change no run below: each stands for a user's script
that must go on from its old checkpoint. The runs use only the public interface of 8a8b097.
"""

import os
import shutil
import struct
import sys
import tempfile
from contextlib import chdir, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import mpimr

POINTS = (np.arange(180).reshape(60, 3) ** 2 * 37 % 101).astype(float)
LINKS = np.column_stack([np.arange(90) % 31 * 3, np.arange(90) ** 2 % 37 * 3])
DISTANCES = np.abs(POINTS[:20, None] - POINTS[:20]).sum(axis=2)
WEIGHTS = 1.0 + np.add.outer(np.arange(20), np.arange(20)) % 3
SEQUENCES = {f"s{n}": "".join("ACGT"[(n + 1) * at * at // 7 % 4] for at in range(30)) for n in range(8)}


class StopError(Exception):
    pass


class StepCounter:
    """Counts the steps that really run, of all loops, and stops the run once ``limit`` are done."""

    __slots__ = "count", "limit"  # which a resume does not compare, unlike the attributes in a __dict__

    def __init__(self, limit=None):
        self.count, self.limit = 0, limit

    def counted(self, step):
        def counted_step(*arguments):
            if self.count == self.limit:
                raise StopError
            result = step(*arguments)
            self.count += 1
            return result

        return counted_step


def counting(run, counter, mr):
    """Call ``run(mr)``, with the steps of its loops and of its checkpointed functions counted."""
    iterate, checkpointed = mr.iterate, mr.checkpointed
    mr.iterate = lambda step, *rest, **options: iterate(counter.counted(step), *rest, **options)
    mr.checkpointed = lambda fn, **options: checkpointed(counter.counted(fn), **options)
    return run(mr)


def write_inputs():
    """Write the files that the runs read into the current directory."""
    np.savetxt("points.csv", POINTS, "%d", ",")
    np.savetxt("other.csv", POINTS[::-1], "%d", ",")
    np.savetxt("links.csv", LINKS, "%d", ",")
    np.savetxt("other_links.csv", LINKS[1:], "%d", ",")
    np.savetxt("distances.csv", DISTANCES, "%d", ",")
    lines = Path("points.csv").read_text().splitlines()
    Path("gaps.csv").write_text("\n".join([*lines[:5], "1,,3", *lines[5:]]) + "\n")
    bitmap_header = struct.pack("<2sI4xIIiiHH24x", b"BM", 66, 54, 40, 4, 1, 1, 24)  # of 4 x 1 pixels
    Path("image.bmp").write_bytes(bitmap_header + bytes(range(12)))
    Path("words.txt").write_text("to be or not to be\n")
    Path("sequences.fa").write_text("".join(f">{name}\n{text}\n" for name, text in SEQUENCES.items()))


def kmeans(mr, points="points.csv", k=4, **options):
    result = mpimr.apps.kmeans(mr, points, k, **{"n_init": 2, "tol": 0} | options)
    return result.centers, result.labels.collect(), result.iterations


def anneal(mr, points=POINTS, cooling=0.6):
    result = mpimr.apps.anneal(mr, points, 3, cooling=cooling)
    return result.centers, result.labels.collect(), result.temperatures


def pagerank(mr, graph="links.csv", **options):
    return mpimr.apps.pagerank(mr, graph, max_iter=8, tol=0, **options).ranks


def mds(mr, distances="distances.csv", **options):
    result = mpimr.apps.mds(mr, distances, max_iter=6, tol=0, **options)
    return result.coordinates, result.stress


def mds_with_gaps(mr):
    return mds(mr, mpimr.io.table("gaps.csv", drop_missing=True), points=True)


def swg(mr, sequences="sequences.fa", **options):
    result = mpimr.apps.swg(mr, sequences, block_size=3, scores=True, **options)
    return result.distances.collect(), result.scores.collect()


def swg_then_mds(mr):
    return mds(mr, mpimr.apps.swg(mr, SEQUENCES, block_size=3))


def replayed(mr, rate=0.5):
    data = mr.cache(POINTS, partitions=3)
    gradient = mr.checkpointed(
        lambda x, rows: x - rows.fold(lambda part: part.sum(axis=0)) / 60, name="slope", params={"rate": rate}
    )
    x = np.zeros(3)
    for _ in range(6):
        x = x - rate * gradient(x, data)
    return x


def jobs_then_loop(mr, scale=2.0):
    """The state refers to data sets that main made before, between and after built-in jobs."""
    table = mr.cache(mpimr.io.table("gaps.csv", drop_missing=True))
    words = mpimr.apps.wordcount(mr, "words.txt")
    clusters = mpimr.apps.kmeans(mr, table, 3, max_iter=2)
    paths = mr.cache([Path("words.txt")])
    scaled = table.map(lambda rows: rows * scale, keep=True)
    ranks = mpimr.apps.pagerank(mr, "links.csv", max_iter=2, tol=0)
    aligned = mpimr.apps.swg(mr, SEQUENCES, block_size=4, scores=True)
    degrees = mr.cache(mpimr.io.graph("links.csv"), lambda links: np.bincount(links[0], minlength=40))
    positions = scaled.input_rows()
    scaled.write("scaled.npy", lambda rows: rows + 1)
    counts = table.map_reduce(lambda rows: {"rows": len(rows)}, mpimr.SUM, keep=True)
    start = 0.0, scaled, paths, degrees, counts, positions, clusters, aligned, ranks, words

    def step(state):
        assert all(ours is theirs for ours, theirs in zip(state[1:5], start[1:5], strict=True))
        return state[0] + state[1].fold(np.sum), *state[1:]

    total, *_, positions, clusters, aligned, ranks, words = mr.iterate(step, start, max_iter=4, name="after")
    handles = positions, clusters.labels, clusters.rows, aligned.distances, aligned.scores
    return total, [handle.collect() for handle in handles], ranks.ranks, words.counts


def readers(mr, encoding="latin-1"):
    """A loop is compared by the options of every kind of reader."""
    io = mpimr.io
    sources = [
        io.table("points.csv", columns=[0, 1], target=2, dtype=np.float32, header=False, delimiter=","),
        io.text("words.txt", encoding=encoding),
        io.files("words.txt", contents=True),
        io.binary("words.txt", dtype=np.uint8, width=1),
        io.images("image.bmp"),
        io.sequences("sequences.fa", encoding="utf-8"),
        io.distances("distances.csv", header=False),
        io.graph("links.csv", undirected=True, columns=[1, 0]),
    ]
    return mr.iterate(lambda x: x + 1, sum(mr.cache(source).partitions for source in sources), max_iter=4)


def job_in_a_loop(mr):
    def step(total):
        return total + mpimr.apps.kmeans(mr, POINTS + total % 3, 4, max_iter=3, tol=0).inertia

    return mr.iterate(step, 0.0, max_iter=3)


def data_sets(mr, rows=POINTS):
    """The state has a plain data set, a keyed one, a variable and a handle, all made by the step."""

    @dataclass
    class State:
        plain: object
        keyed: object
        variable: object
        handle: object

    def step(state):
        plain = state.plain.map(lambda part, shift: part + shift, state.variable, keep=True)
        bonus = {key: key + 1 for key in range(9)}
        keyed = state.keyed.map_reduce(
            lambda pairs, extra: {key: value + extra[key] for key, value in pairs.items()},
            mpimr.SUM,
            scatter=bonus,
            partitions=3,
            keep=True,
        )
        variable, _ = plain.allreduce(lambda part: part.sum(axis=0) % 5)
        return State(plain, keyed, variable, state.plain.map(np.sqrt, keep=True).as_array())

    data = mr.cache(rows, partitions=3)
    keyed = data.map_reduce(lambda part: [(int(x) % 7, 1) for x in part[:, 0]], mpimr.SUM, keep=True)
    last = mr.iterate(step, State(data, keyed, mr.variable(np.ones(3)), None), max_iter=4)
    input_rows = last.plain.map(lambda _: (mpimr.task().first_row, mpimr.task().input_rows))
    return last.plain.collect(), last.keyed.collect(), last.variable.collect(), last.handle[:], input_rows


def own_partitioner(mr):
    """Scattering a dict after the resume needs the partitioner of the saved data set."""
    homes = np.array([2, 0, 1, 1, 0, 2, 2, 0, 1])

    def step(keyed):
        return keyed.map_reduce(
            lambda pairs, extra: {key: pairs.get(key, 0) * 2 + value for key, value in extra.items()},
            lambda key, values: sum(values),
            scatter=dict.fromkeys(range(9), 1),
            partitions=3,
            partitioner=lambda key, count: homes[key] % count,
            keep=True,
        )

    start = mr.cache([{0: 5}]).map_reduce(lambda pairs: pairs, mpimr.SUM, partitions=2, keep=True)
    return mr.iterate(step, start, max_iter=4).collect()


def public_objects(mr):
    """The state has objects of each public class that can be pickled."""
    kept = {}

    def start():
        with mr.profile() as profile:
            mr.iterate(abs, -1, max_iter=1, name="inner", params={"n": 1})
        kept["loop"], kept["profile"] = mr.last_loop, profile
        fetched = mr.cache(POINTS).as_array()
        fetched.collect()
        return 0, kept | {
            "operations": [mpimr.SUM, mpimr.MIN, mpimr.MAX],
            "key": mpimr.ToAll("all"),
            "program": mpimr.Program("sort", "-u"),
            "fetched": fetched,
            "pca": mpimr.apps.pca(mr, POINTS),
            "regression": mpimr.apps.linreg(mr, POINTS[:, :2], POINTS[:, 2]),
            "product": mpimr.apps.matmul(mr, POINTS, POINTS.T[:, :2]),
            "histogram": mpimr.apps.histogram(mr, POINTS.astype(np.uint8)),
            "map": mpimr.apps.mds(mr, DISTANCES, max_iter=1),
            "annealed": mpimr.apps.anneal(mr, POINTS, 1),
            "aligned": mpimr.apps.swg(mr, SEQUENCES),
            "function": lambda x: x + len(POINTS),
        }

    count, last = mr.iterate(lambda state: (state[1]["function"](state[0]), state[1]), start, max_iter=9)
    assert last["operations"] == [mpimr.SUM, mpimr.MIN, mpimr.MAX]
    assert last["key"] == mpimr.ToAll("all")
    assert last["profile"].seconds > 0
    return {
        "count": count,
        "types": {name: type(value).__name__ for name, value in last.items()},
        "loop": [last["loop"].name, last["loop"].params, last["loop"].iterations],
        "program": repr(last["program"]),
        "handles": [last["fetched"][:], last["annealed"].labels[:], last["aligned"].distances[:]],
        "arrays": [last["pca"].mean, last["regression"].coefficients, last["product"].product],
        "more arrays": [last["histogram"].counts, last["map"].coordinates],
    }


# Each run, and the number of steps after which it is stopped.
RUNS = {
    "kmeans": (kmeans, 2),
    "kmeans_from_centers": (partial(kmeans, points=POINTS, init=POINTS[:4], n_init=1), 1),
    "anneal": (anneal, 40),
    "pagerank_of_file": (pagerank, 3),
    "pagerank_of_array": (partial(pagerank, graph=LINKS, personalize=[0, 3], partitions=2), 3),
    "mds": (mds, 3),
    "mds_of_points": (partial(mds, distances=POINTS, points=True, dims=2, seed=1), 3),
    "mds_with_gaps": (mds_with_gaps, 3),
    "mds_with_weights": (partial(mds, weights=WEIGHTS), 3),
    "mds_of_points_with_weights": (partial(mds, distances=POINTS[:20], points=True, weights=WEIGHTS), 3),
    "mds_with_missing": (partial(mds, distances=np.where(WEIGHTS == 3, np.nan, DISTANCES)), 3),
    "mds_from_start": (partial(mds, init=POINTS[:20, :2], partitions=2), 3),
    "swg": (swg, None),
    "swg_then_mds": (swg_then_mds, 3),
    "replayed": (replayed, 3),
    "jobs_then_loop": (jobs_then_loop, 5),
    "readers": (readers, 2),
    "job_in_a_loop": (job_in_a_loop, 6),
    "data_sets": (data_sets, 2),
    "data_sets_on_ranks": (data_sets, 2),
    "own_partitioner": (own_partitioner, 2),
    "own_partitioner_on_ranks": (own_partitioner, 2),
    "public_objects": (public_objects, 7),
}


def save_midway(name, directory):
    """Leave in ``directory`` the checkpoint of the run ``name`` at its stop."""
    run, limit = RUNS[name]
    workers = 2 if name.endswith("on_ranks") else 0
    main = partial(counting, run, StepCounter(limit))
    with suppress(StopError):
        mpimr.run(main, workers=workers, checkpoint=directory, checkpoint_every=1, quiet=True)
        assert limit is None, f"{name} ended before its stop"
        for block in sorted(directory.glob("*/block*"))[::2]:  # swg has no steps: it loses half its blocks
            block.unlink()
    (directory / "checkpoint.previous.h5").unlink(missing_ok=True)


if __name__ == "__main__":
    import checkpointed_runs  # under the name that the tests know it by

    archive = os.path.abspath(sys.argv[1]).removesuffix(".zip")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        write_inputs()
        for name in RUNS:
            checkpointed_runs.save_midway(name, Path("saved", name))
        shutil.make_archive(archive, "zip", "saved")
