"""Sums by key against Dask, and a shuffle ten times the size of its memory."""

from statistics import median

import numpy as np
from common import Figure, memory, ratios, timed

import mpimr

PAIRS, KEYS, PARTS = 50_000_000, 1_000_000, 16
REPEATS = 3
MB = 1e6


def pairs(part, spread):
    """With ``spread``, the keys lie anywhere in 64 bits."""
    rng = np.random.default_rng(part)
    keys = rng.integers(KEYS, size=PAIRS // PARTS)
    if spread:
        keys = np.random.default_rng(PARTS).integers(-(2**63), 2**63, KEYS)[keys]
    return keys, rng.random(len(keys))


def our_sums(spread):
    """The median seconds of a round over cached data, and its result."""

    def main(mr):
        data = mr.cache(range(PARTS), lambda part: pairs(part, spread))
        rounds = [timed(data.map_reduce, lambda own: own, mpimr.SUM, as_arrays=True) for _ in range(4)]
        return median(seconds for seconds, _ in rounds[1:]), rounds[-1][1]

    return mpimr.run(main, workers=2)


def frame(parts, spread):
    import pandas

    keys, values = map(np.concatenate, zip(*(pairs(part, spread) for part in parts), strict=True))
    return pandas.DataFrame({"key": keys, "value": values})


def dasks_sums(spread):
    """The same, for the best of threads and processes, and of few and many partitions."""
    import dask.dataframe
    from distributed import Client, wait

    tries = []
    for workers, threads in (1, 2), (2, 1):
        cluster = {"n_workers": workers, "threads_per_worker": threads, "processes": workers > 1}
        cluster |= {"host": "127.0.0.1"} if workers > 1 else {}  # threads talk within the process
        with Client(**cluster, dashboard_address=None, silence_logs=50, memory_limit=0):
            for partitions in 2, 8:
                groups = np.arange(PARTS).reshape(partitions, -1).tolist()
                data = dask.dataframe.from_map(
                    frame, groups, spread=spread, meta={"key": "i8", "value": "f8"}
                )
                wait(data := data.persist())
                seconds, series = timed(data.groupby("key", sort=False).value.sum().compute)
                tries.append(seconds)
    series = series.sort_index()
    return min(tries), (series.index.to_numpy(), series.to_numpy())


def rows(part):
    """250 MB a partition, as arrays: keys, and rows of 12 numbers."""
    rng = np.random.default_rng(part)
    for _ in range(25):
        yield rng.integers(100_000, size=96_154), rng.integers(1000, size=(96_154, 12))


def records(part):
    """250 MB a partition, as Python's own pairs: text keys, and 500 bytes each."""
    rng = np.random.default_rng(part)
    for _ in range(500):
        block = rng.bytes(500_000)
        for at, key in enumerate(rng.integers(100_000, size=1000).tolist()):
            yield f"key {key}", block[at * 500 : at * 500 + 500]


def in_order(first_numbers):
    """A digest that depends on the order of a key's values."""
    return sum(at * number for at, number in enumerate(first_numbers, 1))


def expected_digests(emit):
    counts, digests = {}, {}
    for part in range(8):
        for keys, values in emit(part):
            some = (
                zip(keys.tolist(), values[:, -1].tolist(), strict=True)
                if emit is rows
                else [(keys, values[-1])]
            )
            for key, number in some:
                counts[key] = counts.get(key, 0) + 1
                digests[key] = digests.get(key, 0) + counts[key] * number
    return digests


def large_shuffle(emit):
    def digest(key, values):
        return in_order(values[:, -1].tolist() if emit is rows else [value[-1] for value in values])

    def main(mr):
        data = mr.cache(range(8))
        return *timed(data.map_reduce, emit, digest), data.fold(lambda _: memory("VmHWM"), op=mpimr.MAX)

    return mpimr.run(main, workers=2, memory="200MB")


def measure():
    for spread in False, True:
        ours, theirs = [], []
        for _ in range(REPEATS):
            (mine, found), (dasks, expected) = our_sums(spread), dasks_sums(spread)
            np.testing.assert_array_equal(found[0], expected[0])
            np.testing.assert_allclose(found[1], expected[1], rtol=1e-12)
            ours.append(mine), theirs.append(dasks)
        name = f"Dask / mpimr, sum of 50M pairs by 1M {'64-bit' if spread else 'dense'} keys"
        yield Figure(name, ratios(theirs, ours), f"{median(theirs):.2f} s, {median(ours):.2f} s", least=3)

    for emit, form in (rows, "arrays"), (records, "Python pairs"):
        seconds, result, peak = large_shuffle(emit)
        assert result == expected_digests(emit)
        name = f"a worker's peak MB, 2 GB of {form}, memory=200MB"
        yield Figure(name, [peak / MB], f"right answer in {seconds:.1f} s", most=500)
