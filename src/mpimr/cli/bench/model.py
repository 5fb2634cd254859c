"""``mpimr bench model``: the speed-up of each share scheme that the TILE64 model predicts."""

from collections.abc import Iterator
from typing import Annotated

from typer import Option

from mpimr.bench.names import SHARES
from mpimr.cli import options
from mpimr.cli.bench import phoenix_options, reports
from mpimr.cli.printing import Summary, table
from mpimr.cli.running import PoolSize
from mpimr.launch.subsets import launched_workers

_WORKER_COUNTS_SHOWN = 4, 16, 64


def command(
    names: phoenix_options.Benchmarks = None,
    size: Annotated[
        str, Option("--size", metavar="LIST", help="Of tiny, and the paper's small and large.")
    ] = "small",
    repeats: reports.Repeats = 3,
    pool_size: PoolSize = None,
    data: phoenix_options.InputDirectory = None,
    seed: phoenix_options.Seed = 0,
    output: reports.ReportFile = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    quiet: options.Quiet = False,
) -> None:
    """Predict both schemes on up to 64 tiles of a TILE64, from a profile on one worker here."""
    from mpimr.bench import model, share_plots

    sizes = phoenix_options.chosen_sizes(size.split(","))
    launched_workers([1])  # raises if a launcher started no worker
    with phoenix_options.settings(names, data, seed, repeats, pool_size, quiet) as settings:
        reports.run_study(
            lambda: model.study(settings, sizes),
            _format_report,
            share_plots.draw_model,
            output=output,
            as_json=as_json,
            plot=plot,
        )


def _format_report(report: Summary) -> Iterator[str]:
    columns = [(share, workers) for workers in _WORKER_COUNTS_SHOWN for share in SHARES]
    titles = [f"{share} {workers}" for share, workers in columns]
    rows = [["", "size", "map ms", "reduce ms", "memory", *titles, "worker/master"]]
    for case in report["predictions"]:
        phases = case["profile"]["map"], case["profile"]["reduce"]
        seconds = [sum(phase.values()) for phase in phases]
        memory_fraction = sum(phase["read"] + phase["write"] for phase in phases) / sum(seconds)
        worker_over_master = case["worker"]["speedup"][-1] / case["master"]["speedup"][-1]
        rows.append(
            [
                case["benchmark"],
                case["size"],
                *(f"{total * 1e3:.1f}" for total in seconds),
                f"{memory_fraction:.1%}",
                *(f"{case[share]['speedup'][workers - 1]:.1f}" for share, workers in columns),
                f"{worker_over_master:.1f}",
            ]
        )
    yield "Measured on one worker, and then the speed-up predicted for each scheme on so many TILE64 tiles"
    yield from table(rows, text_columns=2)
