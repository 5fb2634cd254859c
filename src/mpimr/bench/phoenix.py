"""Timing the eight benchmarks of the Phoenix suite, each from input files to a written result."""

import hashlib
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median_low
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr._log import note
from mpimr._text import plural
from mpimr.bench import inputs
from mpimr.launch.environment import is_first_rank, is_rank
from mpimr.launch.subsets import run_on_first

Arrays = dict[str, NDArray[Any]]

_CLUSTERS, _ITERATIONS, _COMPONENTS = 100, 30, 10


@dataclass(frozen=True)
class PhoenixSettings:
    """Which benchmarks to run, and how. These are the options of ``mpimr bench share`` and ``model``."""

    benchmarks: Sequence[str]
    data: str  # the directory of the input, which every rank must see
    seed: int
    repeats: int
    pool_size: str | None
    quiet: bool


class PhoenixMeasurement(NamedTuple):
    """The outcome of one benchmark, under one scheme and on one number of workers."""

    profile: "mpimr.Profile"  # of the repeat with the median time
    times: list[float]  # the seconds of each repeat
    answer: dict[str, Any]  # the result's arrays of floats, and a SHA-256 digest of each other array
    input_bytes: int
    hosts: int


def measure(
    settings: PhoenixSettings, size: str, scheme: str, workers: int
) -> dict[str, PhoenixMeasurement] | None:
    """Run the benchmarks on one set of ranks. Returns ``None`` on all ranks but the first."""
    if not settings.quiet and is_first_rank():
        note(f"{size} input, {scheme}, {plural(workers, 'worker')}")
    options = {} if scheme == "default" else {"share": scheme, "pool_size": settings.pool_size}
    return run_on_first(partial(_measure_all, settings=settings, size=size), workers, quiet=True, **options)


@contextmanager
def input_directory(given: str | None) -> Iterator[str]:
    """Give the directory for the input, by default a temporary one. Only the first rank's value is used."""
    if given is not None or not is_first_rank():
        yield given or ""
        return
    # Under a launcher there may be several hosts, which share the working directory but not $TMPDIR.
    with tempfile.TemporaryDirectory(prefix="mpimr-bench-", dir="." if is_rank() else None) as name:
        yield name


def _measure_all(mr: "mpimr.Driver", settings: PhoenixSettings, size: str) -> dict[str, PhoenixMeasurement]:
    measured = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name in settings.benchmarks:
            job, output = _JOBS[name], Path(scratch, "result.h5")
            # The first run loads kernels, and is not timed.
            _run_timed(mr, job, inputs.ensure_input(settings.data, name, "tiny", settings.seed), output)
            directory = inputs.ensure_input(settings.data, name, size, settings.seed)
            profiles = []
            for _ in range(settings.repeats):
                profile, arrays = _run_timed(mr, job, directory, output)
                profiles.append(profile)
            times = [profile.seconds for profile in profiles]
            measured[name] = PhoenixMeasurement(
                profile=profiles[times.index(median_low(times))],
                times=times,
                answer={key: _comparable(array) for key, array in arrays.items()},
                input_bytes=sum(path.stat().st_size for path in directory.rglob("*") if path.is_file()),
                hosts=len(set(mr.hosts)),
            )
    return measured


def _run_timed(
    mr: "mpimr.Driver", job: Callable[["mpimr.Driver", Path], Arrays], directory: Path, output: Path
) -> tuple["mpimr.Profile", Arrays]:
    with mr.profile() as profile:
        arrays = job(mr, directory)
        with profile.writing():
            mpimr.io.write_result(output, arrays)
    return profile, arrays


def _comparable(array: NDArray[Any]) -> Any:
    """Return floats as they are, since they are compared with a tolerance, and a digest of anything else."""
    if array.dtype.kind == "f":
        return array
    content = "\0".join(array.tolist()).encode() if array.dtype.kind == "T" else array.tobytes()
    return hashlib.sha256(content).hexdigest()


def _fields(result: Any, *names: str) -> Arrays:
    return {name: np.asarray(getattr(result, name)) for name in names}


def _kmeans(mr: "mpimr.Driver", directory: Path) -> Arrays:
    path = directory / "points.npy"
    start = np.array(np.load(path, mmap_mode="r")[:_CLUSTERS])
    result = mpimr.apps.kmeans(mr, path, _CLUSTERS, init=start, max_iter=_ITERATIONS, tol=0)
    return _fields(result, "centers", "labels")


_JOBS: dict[str, Callable[["mpimr.Driver", Path], Arrays]] = {
    "wordcount": lambda mr, directory: vars(mpimr.apps.wordcount(mr, directory / "text.txt", ascii=True)),
    "histogram": lambda mr, directory: vars(mpimr.apps.histogram(mr, directory / "image.bmp")),
    "reverse-index": lambda mr, directory: _fields(
        mpimr.apps.reverse_index(mr, directory / "pages"), "links", "pages"
    ),
    "string-match": lambda mr, directory: vars(
        mpimr.apps.string_match(mr, directory / "keys.txt", directory / "encrypted.txt")
    ),
    "pca": lambda mr, directory: _fields(
        mpimr.apps.pca(mr, directory / "table.npy", _COMPONENTS),
        "mean",
        "covariance",
        "components",
        "explained_variance",
    ),
    "kmeans": _kmeans,
    "linreg": lambda mr, directory: _fields(
        mpimr.apps.linreg(mr, directory / "pairs.bin", format="bytes"), "coefficients", "standard_errors"
    ),
    "matmul": lambda mr, directory: _fields(
        mpimr.apps.matmul(mr, directory / "a.npy", directory / "b.npy"), "product"
    ),
}
