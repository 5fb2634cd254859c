"""``mpimr bench``: its options, and its tables."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

import mpimr
from mpimr._errors import byte_count
from mpimr.bench.names import BENCHMARKS, SCHEMES, SHARES, SIZES
from mpimr.cli import options, scaling
from mpimr.cli.command import OptionNamingCommand
from mpimr.cli.reports import Counts, Repeats, Report, Wanted, deliver, worker_counts
from mpimr.cli.running import PoolSize
from mpimr.launch.environment import is_first_rank
from mpimr.launch.subsets import launched_workers

if TYPE_CHECKING:
    from mpimr.bench.phoenix import Settings

app = Typer(
    no_args_is_help=True, rich_markup_mode=None, help="Measure a job's scaling, and the share schemes."
)
for _command in scaling.scaling, scaling.predict:
    app.command(cls=OptionNamingCommand, context_settings={"ignore_unknown_options": True})(_command)

Names = Annotated[
    list[str] | None, Argument(metavar="[BENCHMARK]...", help=f"Of {', '.join(BENCHMARKS)}.  [default: all]")
]
Size = Annotated[
    str, Option("--size", metavar="SIZE", help="The input: tiny, or the paper's small or large.")
]
Data = Annotated[
    str | None,
    Option(metavar="DIR", help="Keep the input here, and use it again.  [default: a temporary folder]"),
]
Seed = Annotated[int, Option(metavar="N", min=0, help="The seed of the input.")]

_MODEL_WORKERS = 4, 16, 64


@app.command(cls=OptionNamingCommand)
def share(
    names: Names = None,
    workers: Counts = None,
    size: Size = "small",
    repeats: Repeats = 3,
    pool_size: PoolSize = None,
    data: Data = None,
    seed: Seed = 0,
    output: Report = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    quiet: options.Quiet = False,
) -> None:
    """Run the eight Phoenix benchmarks under master share, worker share and the default.

    Checks that the answers are equal. Under mpiexec or srun, a run takes the first of the ranks given.
    """
    from mpimr.bench import pictures
    from mpimr.bench.share import compare

    counts = worker_counts(workers)
    (size,) = _chosen("--size", [size], SIZES)
    report = _study(
        lambda settings: compare(settings, size, counts),
        (names, data, seed, repeats, pool_size, quiet),
        (Wanted(output, as_json, plot), _comparison, pictures.comparison),
    )
    if report is not None and not report["answers_equal"]:
        raise Exit(1)


@app.command(cls=OptionNamingCommand)
def model(
    names: Names = None,
    size: Annotated[
        str, Option("--size", metavar="LIST", help="Of tiny, and the paper's small and large.")
    ] = "small",
    repeats: Repeats = 3,
    pool_size: PoolSize = None,
    data: Data = None,
    seed: Seed = 0,
    output: Report = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    quiet: options.Quiet = False,
) -> None:
    """Predict both schemes on up to 64 tiles of a TILE64, from a profile on one worker here."""
    from mpimr.bench import pictures
    from mpimr.bench.model import study

    sizes = _chosen("--size", size.split(","), SIZES)
    launched_workers([1])
    _study(
        lambda settings: study(settings, sizes),
        (names, data, seed, repeats, pool_size, quiet),
        (Wanted(output, as_json, plot), _predictions, pictures.model),
    )


@app.command(cls=OptionNamingCommand)
def generate(
    folder: Annotated[str, Argument(metavar="DIR", help="Where to put the input.")],
    names: Names = None,
    size: Size = "small",
    seed: Seed = 0,
) -> None:
    """Make the benchmarks' input, and print the folder of each. What is there already is kept."""
    from mpimr.bench.inputs import ensure

    (size,) = _chosen("--size", [size], SIZES)
    with options.reporting_disk_errors():
        for name in _chosen("a benchmark", names or BENCHMARKS, BENCHMARKS) if is_first_rank() else ():
            print(ensure(folder, name, size, seed), flush=True)


def _study(run: Callable[["Settings"], Any], asked: tuple[Any, ...], wanted: tuple[Any, ...]) -> Any:
    from mpimr.bench.phoenix import Settings, input_folder

    names, data, seed, repeats, pool_size, quiet = asked
    names = _chosen("a benchmark", names or BENCHMARKS, BENCHMARKS)
    if pool_size is not None:
        byte_count("--pool-size", pool_size)
    os.environ.pop("MPIMR_SHARE", None)  # the default must be the default
    with options.reporting_disk_errors(), input_folder(data) as folder:
        return deliver(lambda: run(Settings(names, folder, seed, repeats, pool_size, quiet)), *wanted)


def _chosen(what: str, given: Sequence[str], known: Sequence[str]) -> list[str]:
    if unknown := [name for name in given if name not in known]:
        raise mpimr.InputError(f"{what} must be one of {', '.join(known)}, not {unknown[0]!r}")
    return list(dict.fromkeys(given))


def _comparison(report: dict[str, Any]) -> str:
    runs, cores = report["runs"], report["machine"]["cores"]
    shared = [run for run in runs if "master" in run]
    times = [["", "workers", *SCHEMES, *(f"{scheme} x" for scheme in SCHEMES), "master/worker"]]
    for at in range(0, len(runs), len(SCHEMES)):
        same = runs[at : at + len(SCHEMES)]
        crowded = same[0]["workers"] > cores * same[0]["hosts"]
        times.append(
            [
                *(same[0]["benchmark"], f"{'*' * crowded}{same[0]['workers']}"),
                *(f"{run['seconds']:.3f}" for run in same),
                *(f"{run['speedup']:.2f}" for run in same),
                f"{same[0]['master_over_worker']:.2f}",
            ]
        )

    def table(title: str, columns: list[str], cells: Callable[[Any], list[str]]) -> list[str]:
        rows = [[run["benchmark"], run["scheme"], str(run["workers"]), *cells(run)] for run in shared]
        return ["", title, *options.aligned([["", "share", "workers", *columns], *rows], 2)]

    def parts(run: Any) -> list[str]:
        spent = [*run["master"].values(), sum(run["master"].values()), run["seconds"]]
        return [f"{seconds * 1e3:.1f}" for seconds in spent]

    def rates(run: Any) -> list[str]:
        return ["in place" if rate is None else f"{rate / 1e6:,.0f}" for rate in run["throughput"].values()]

    def crossed(run: Any) -> list[str]:
        master, *workers = (f"{rank['sent'] / 1e6:.1f}/{rank['received'] / 1e6:.1f}" for rank in run["ranks"])
        return [master, " ".join(workers[:8]) + " ..." * (len(workers) > 8)]

    flows = ["master>pending", "master<completed", "workers<pending", "workers>completed"]
    return "\n".join(
        [
            f"Seconds on {report['size']} input, and speed-up (x). * marks more workers than cores.",
            *options.aligned(times),
            *table("The master's time in ms (equation 3)", [*shared[0]["master"], "sum", "total"], parts),
            *table("Throughput in MB/s (equations 4, 5 and 7)", flows, rates),
            *table("MB that left/entered each rank's memory", ["rank 0", "ranks 1, 2, ..."], crossed),
            "",
            *(report["differences"] or ["All answers are equal."]),
        ]
    )


def _predictions(report: dict[str, Any]) -> str:
    shown = [(share, count) for count in _MODEL_WORKERS for share in SHARES]
    rows = [["", "size", "map ms", "reduce ms", "memory", *(f"{s} {n}" for s, n in shown), "worker/master"]]
    for case in report["predictions"]:
        phases = [case["profile"][phase] for phase in ("map", "reduce")]
        totals = [sum(phase.values()) for phase in phases]
        memory = sum(phase["read"] + phase["write"] for phase in phases) / sum(totals)
        speedups = [case[share]["speedup"][count - 1] for share, count in shown]
        rows.append(
            [
                *(case["benchmark"], case["size"], *(f"{total * 1e3:.1f}" for total in totals)),
                *(f"{memory:.1%}", *(f"{speedup:.1f}" for speedup in speedups)),
                f"{speedups[-1] / speedups[-2]:.1f}",
            ]
        )
    title = "Measured on one worker, and then the speed-up predicted for each scheme on so many TILE64 tiles"
    return "\n".join([title, *options.aligned(rows, 2)])
