"""The options of ``share``, ``model`` and ``generate``, the commands that use the Phoenix benchmarks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import mpimr
from mpimr._errors import byte_count
from mpimr.bench.names import BENCHMARKS, SIZES
from mpimr.cli.job import reporting_disk_errors

if TYPE_CHECKING:
    from mpimr.bench.phoenix import PhoenixSettings

Benchmarks = Annotated[
    list[str] | None, Argument(metavar="[BENCHMARK]...", help=f"Of {', '.join(BENCHMARKS)}.  [default: all]")
]
Size = Annotated[
    str, Option("--size", metavar="SIZE", help="The input: tiny, or the paper's small or large.")
]
InputDirectory = Annotated[
    str | None,
    Option(metavar="DIR", help="Keep the input here, and use it again.  [default: a temporary folder]"),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of the input.")]


def chosen_benchmarks(names: list[str] | None) -> list[str]:
    """Check the names, and return each once. No names mean all benchmarks."""
    return _check_choices("a benchmark", names or BENCHMARKS, BENCHMARKS)


def chosen_sizes(sizes: list[str]) -> list[str]:
    """Check the sizes, and return each once."""
    return _check_choices("--size", sizes, SIZES)


@contextmanager
def settings(
    names: list[str] | None, data: str | None, seed: int, repeats: int, pool_size: str | None, quiet: bool
) -> Iterator["PhoenixSettings"]:
    """Check these options, and give them with a directory for the input that lasts as long as the block."""
    from mpimr.bench.phoenix import PhoenixSettings, input_directory

    benchmarks = chosen_benchmarks(names)
    if pool_size is not None:
        byte_count("pool_size", pool_size)
    os.environ.pop("MPIMR_SHARE", None)  # or else the runs that are meant to use no share scheme would use it
    with reporting_disk_errors(), input_directory(data) as directory:
        yield PhoenixSettings(benchmarks, directory, seed, repeats, pool_size, quiet)


def _check_choices(what: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    if unknown := [name for name in given if name not in known]:
        raise mpimr.InputError(f"{what} must be one of {', '.join(known)}, not {unknown[0]!r}")
    return list(dict.fromkeys(given))
