"""Sums by key against Dask, and a shuffle ten times the size of its memory."""

from statistics import median

import numpy as np
from common import Figure, memory, ratios, timed

import mpimr

PAIRS, KEYS, PARTS = 50_000_000, 1_000_000, 16
REPEATS = 3
MB = 1e6


def pairs(part, spread):
    """Return a partition's keys and values. With ``spread``, the keys lie anywhere in 64 bits."""
    rng = np.random.default_rng(part)
    keys = rng.integers(KEYS, size=PAIRS // PARTS)
    if spread:
        keys = np.random.default_rng(PARTS).integers(-(2**63), 2**63, KEYS)[keys]
    return keys, rng.random(len(keys))


def mpimr_sums(spread):
    """Return the median seconds of a round over cached data, and its result."""

    def main(mr):
        data = mr.cache(range(PARTS), lambda part: pairs(part, spread))
        rounds = [
            timed(data.map_reduce, lambda partition: partition, mpimr.SUM, as_arrays=True) for _ in range(4)
        ]
        return median(seconds for seconds, _ in rounds[1:]), rounds[-1][1]

    return mpimr.run(main, workers=2)


def frame(parts, spread):
    import pandas

    keys, values = map(np.concatenate, zip(*(pairs(part, spread) for part in parts), strict=True))
    return pandas.DataFrame({"key": keys, "value": values})


def dask_sums(spread):
    """Return the same for Dask: the best of threads and processes, and of few and many partitions."""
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


def array_pairs(part):
    """Yield 250 MB a partition, as arrays: keys, and rows of 12 numbers."""
    rng = np.random.default_rng(part)
    for _ in range(25):
        yield rng.integers(100_000, size=96_154), rng.integers(1000, size=(96_154, 12))


def python_pairs(part):
    """Yield 250 MB a partition, as Python tuples: text keys, and 500 bytes each."""
    rng = np.random.default_rng(part)
    for _ in range(500):
        block = rng.bytes(500_000)
        for index, key in enumerate(rng.integers(100_000, size=1000).tolist()):
            yield f"key {key}", block[index * 500 : index * 500 + 500]


def ordered_digest(first_numbers):
    """Return a digest that depends on the order of a key's values."""
    return sum(index * number for index, number in enumerate(first_numbers, 1))


def expected_digests(emit):
    counts, digests = {}, {}
    for part in range(8):
        for keys, values in emit(part):
            emitted = (
                zip(keys.tolist(), values[:, -1].tolist(), strict=True)
                if emit is array_pairs
                else [(keys, values[-1])]
            )
            for key, number in emitted:
                counts[key] = counts.get(key, 0) + 1
                digests[key] = digests.get(key, 0) + counts[key] * number
    return digests


def large_shuffle(emit):
    """Return the seconds, the digest of each key, and a worker's peak bytes."""

    def digest(key, values):
        return ordered_digest(
            values[:, -1].tolist() if emit is array_pairs else [value[-1] for value in values]
        )

    def main(mr):
        data = mr.cache(range(8))
        return *timed(data.map_reduce, emit, digest), data.fold(lambda _: memory("VmHWM"), op=mpimr.MAX)

    return mpimr.run(main, workers=2, memory="200MB")


def measure():
    for spread in False, True:
        mpimr_times, dask_times = [], []
        for _ in range(REPEATS):
            (mpimr_seconds, found), (dask_seconds, expected) = mpimr_sums(spread), dask_sums(spread)
            np.testing.assert_array_equal(found[0], expected[0])
            np.testing.assert_allclose(found[1], expected[1], rtol=1e-12)
            mpimr_times.append(mpimr_seconds)
            dask_times.append(dask_seconds)
        name = f"Dask / mpimr, sum of 50M pairs by 1M {'64-bit' if spread else 'dense'} keys"
        yield Figure(
            name,
            ratios(dask_times, mpimr_times),
            f"{median(dask_times):.2f} s, {median(mpimr_times):.2f} s",
            least=3,
        )

    for emit, form in (array_pairs, "arrays"), (python_pairs, "Python pairs"):
        seconds, result, peak = large_shuffle(emit)
        assert result == expected_digests(emit)
        name = f"a worker's peak MB, 2 GB of {form}, memory=200MB"
        yield Figure(name, [peak / MB], f"right answer in {seconds:.1f} s", most=500)
