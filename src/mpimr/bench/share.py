"""Comparing the times and the answers of the Phoenix benchmarks under each share scheme, and under none."""

import platform
from collections.abc import Sequence
from typing import Any

import numpy as np

import mpimr
from mpimr._resources import usable_cores
from mpimr.bench import phoenix
from mpimr.bench.names import SCHEMES
from mpimr.bench.phoenix import PhoenixMeasurement, PhoenixSettings

# Relative to an array's largest value. Sums of floats depend on which worker had which partition.
_TOLERANCE = 1e-9


def study(settings: PhoenixSettings, size: str, workers: Sequence[int]) -> dict[str, Any] | None:
    """Run every scheme on each number of workers. Only the first rank gets the report."""
    runs: dict[str, list[dict[str, Any]]] = {name: [] for name in settings.benchmarks}
    answers: dict[str, Any] = {}  # of each benchmark's first run, which the others must match
    differences = []
    for count in workers:
        for scheme in SCHEMES:
            for name, measured in (phoenix.measure(settings, size, scheme, count) or {}).items():
                runs[name].append(
                    {"benchmark": name, "scheme": scheme, "workers": count, **_run_fields(measured)}
                )
                differences += [
                    f"{name}: {array} differs under {scheme} on {count} workers"
                    for array in differing_arrays(answers.setdefault(name, measured.answer), measured.answer)
                ]
    if not answers:
        return None
    for benchmark_runs in runs.values():
        seconds = {(run["scheme"], run["workers"]): run["seconds"] for run in benchmark_runs}
        for run in benchmark_runs:
            run["speedup"] = seconds[run["scheme"], min(workers)] / run["seconds"]
            run["master_over_worker"] = seconds["master", run["workers"]] / seconds["worker", run["workers"]]
    machine = {"cores": usable_cores(), "processor": platform.machine(), "mpimr": mpimr.__version__}
    return {
        "size": size,
        "seed": settings.seed,
        "machine": machine,
        "answers_equal": not differences,
        "differences": differences,
        "runs": [run for benchmark_runs in runs.values() for run in benchmark_runs],
    }


def differing_arrays(expected: dict[str, Any], found: dict[str, Any]) -> list[str]:
    """Return the names of the arrays in which two values of ``PhoenixMeasurement.answer`` differ."""

    def same(a: Any, b: Any) -> bool:
        if isinstance(a, str) or isinstance(b, str):
            return type(a) is type(b) and bool(a == b)
        return a.shape == b.shape and bool(np.abs(a - b).max() <= _TOLERANCE * np.abs(a).max())

    return [name for name in expected if not same(expected[name], found[name])]


def _run_fields(measured: PhoenixMeasurement) -> dict[str, Any]:
    profile = measured.profile
    fields = {"seconds": profile.seconds, "repeats": measured.times, "input_bytes": measured.input_bytes}
    fields["hosts"] = measured.hosts
    if not profile.ranks:  # only a share scheme measures them
        return fields
    master, *workers = profile.ranks
    return fields | {
        "master": master.seconds,
        "throughput": {
            "master_to_pending": _throughput([master], "fill"),
            "master_from_completed": _throughput([master], "drain"),
            "workers_from_pending": _throughput(workers, "input_read"),
            "workers_to_completed": _throughput(workers, "output_write"),
        },
        "ranks": [vars(rank) for rank in profile.ranks],
    }


def _throughput(ranks: Sequence["mpimr.RankProfile"], part: str) -> float | None:
    """Return bytes a second, summed over the ranks; ``None`` if the data was used in place, not copied."""
    return sum(rank.handled[part] / rank.seconds[part] for rank in ranks if rank.seconds[part]) or None
