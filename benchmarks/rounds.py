"""An empty fold, 1 KB each way on two workers, against raw mpi4py, Dask and PySpark."""

import json
import os
from statistics import median
from time import perf_counter

import numpy as np
from common import Figure, on_ranks, ratios, spark

import mpimr

REPEATS = 15
VALUE = np.ones(128)


def echo(partition, value):
    return value


def seconds_per_round(run_round, count):
    for _ in range(count // 10):
        run_round()
    start = perf_counter()
    for _ in range(count):
        result = run_round()
    seconds = perf_counter() - start
    assert result is None or (result == 2 * VALUE).all()
    return seconds / count


def time_raw_and_mpimr():
    """Time raw mpi4py and mpimr in turn, on the same three ranks, and print the times as JSON."""
    from mpi4py import MPI

    comm, value, total = MPI.COMM_WORLD, VALUE.copy(), np.empty(128)
    contribution = np.zeros(128) if comm.rank == 0 else value
    cores = os.sched_getaffinity(0)

    def raw():
        comm.Bcast(value, 0)
        comm.Reduce(contribution, total, MPI.SUM, 0)
        return total if comm.rank == 0 else None

    def main(mr):
        data = mr.cache([0, 1])
        return seconds_per_round(lambda: data.fold(echo, broadcast=VALUE), 3000)

    times = {"raw": [], "pinned": [], "mpimr": []}
    for _ in range(REPEATS):
        times["raw"].append(seconds_per_round(raw, 3000))
        if comm.rank:
            os.sched_setaffinity(0, {sorted(cores)[(comm.rank - 1) % len(cores)]})
        times["pinned"].append(seconds_per_round(raw, 3000))
        os.sched_setaffinity(0, cores)
        times["mpimr"].append(mpimr.run(main))
    if comm.rank == 0:
        print(json.dumps(times))


def dask_round():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, host="127.0.0.1") as client:
        parts = client.scatter([0, 1])

        def run_round():
            return sum(client.gather(client.map(echo, parts, value=VALUE, pure=False)))

        return min(seconds_per_round(run_round, 100) for _ in range(3))


def spark_round():
    """Return the seconds of a round over a cached RDD: the best of a broadcast variable and a closure."""
    with spark() as session:
        context = session.sparkContext
        parts = context.parallelize([0, 1], 2).cache()

        def by_variable():
            value = context.broadcast(VALUE)
            return parts.map(lambda _: value.value).reduce(np.add)

        def by_closure(value=VALUE):
            return parts.map(lambda _: value).reduce(np.add)

        return min(seconds_per_round(run_round, 30) for run_round in (by_variable, by_closure) * 2)


def measure():
    times = on_ranks(3, __file__)
    mpimr_times, dask = times["mpimr"], dask_round()
    micros = {name: f"{median(values) * 1e6:.0f} us" for name, values in times.items()}
    detail = f"{micros['mpimr']} against {micros['raw']}"
    yield Figure("empty round / raw Bcast + Reduce", ratios(mpimr_times, times["raw"]), detail, most=4)
    yield Figure(
        "  the same, with the raw workers pinned",
        ratios(mpimr_times, times["pinned"]),
        micros["pinned"],
        most=4,
    )
    yield Figure(
        "Dask distributed / empty round",
        [dask / t for t in mpimr_times],
        f"Dask {dask * 1e3:.1f} ms",
        least=100,
    )
    with mpimr.start(2) as mr:
        data = mr.cache([0, 1])
        micros = [
            seconds_per_round(lambda: data.fold(echo, broadcast=VALUE), 3000) * 1e6 for _ in range(REPEATS)
        ]
    yield Figure("us for an empty round from mpimr.start", micros)
    spark_seconds = spark_round()
    yield Figure(
        "PySpark / empty round",
        [spark_seconds / t for t in mpimr_times],
        f"{spark_seconds * 1e3:.0f} ms",
        least=1000,
    )


if __name__ == "__main__":
    time_raw_and_mpimr()
