"""``mpimr bench share``: the Phoenix benchmarks, measured under each share scheme."""

from collections.abc import Iterator

from typer import Exit

from mpimr.bench.names import SCHEMES
from mpimr.cli import options
from mpimr.cli.bench import phoenix_options, reports
from mpimr.cli.printing import Summary, table
from mpimr.cli.running import PoolSize

_MAX_WORKERS_SHOWN = 8


def command(
    names: phoenix_options.Benchmarks = None,
    workers: reports.WorkerCounts = None,
    size: phoenix_options.Size = "small",
    repeats: reports.Repeats = 3,
    pool_size: PoolSize = None,
    data: phoenix_options.InputDirectory = None,
    seed: phoenix_options.Seed = 0,
    output: reports.ReportFile = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    quiet: options.Quiet = False,
) -> None:
    """Run the eight Phoenix benchmarks under master share, worker share and the default.

    Checks that the answers are equal. Under mpiexec or srun, a run takes the first of the ranks given.
    """
    from mpimr.bench import share, share_plots

    counts = reports.worker_counts(workers)
    (size,) = phoenix_options.chosen_sizes([size])
    with phoenix_options.settings(names, data, seed, repeats, pool_size, quiet) as settings:
        report = reports.run_study(
            lambda: share.study(settings, size, counts),
            _format_report,
            share_plots.draw_comparison,
            output=output,
            as_json=as_json,
            plot=plot,
        )
    if report is not None and not report["answers_equal"]:
        raise Exit(1)


def _format_report(report: Summary) -> Iterator[str]:
    yield f"Seconds on {report['size']} input, and speed-up (x). * marks more workers than cores."
    yield from table(list(_time_rows(report)))

    runs = [run for run in report["runs"] if "master" in run]  # those under a share scheme
    parts = [*runs[0]["master"], "sum", "total"]
    flows = ["master>pending", "master<completed", "workers<pending", "workers>completed"]
    for title, columns, cells in (
        ("The master's time in ms (equation 3)", parts, _master_time_cells),
        ("Throughput in MB/s (equations 4, 5 and 7)", flows, _throughput_cells),
        ("MB that left/entered each rank's memory", ["rank 0", "ranks 1, 2, ..."], _traffic_cells),
    ):
        rows = [[run["benchmark"], run["scheme"], str(run["workers"]), *cells(run)] for run in runs]
        yield ""
        yield title
        yield from table([["", "share", "workers", *columns], *rows], text_columns=2)
    yield ""
    yield from report["differences"] or ["All answers are equal."]


def _time_rows(report: Summary) -> Iterator[list[str]]:
    """Yield a row for each benchmark and number of workers. The report has its schemes' runs in a row."""
    yield ["", "workers", *SCHEMES, *(f"{scheme} x" for scheme in SCHEMES), "master/worker"]
    for start in range(0, len(report["runs"]), len(SCHEMES)):
        runs = report["runs"][start : start + len(SCHEMES)]
        first = runs[0]
        mark = "*" if first["workers"] > report["machine"]["cores"] * first["hosts"] else ""
        yield [
            first["benchmark"],
            f"{mark}{first['workers']}",
            *(f"{run['seconds']:.3f}" for run in runs),
            *(f"{run['speedup']:.2f}" for run in runs),
            f"{first['master_over_worker']:.2f}",
        ]


def _master_time_cells(run: Summary) -> list[str]:
    parts = run["master"].values()
    return [f"{seconds * 1e3:.1f}" for seconds in (*parts, sum(parts), run["seconds"])]


def _throughput_cells(run: Summary) -> list[str]:
    return ["in place" if rate is None else f"{rate / 1e6:,.0f}" for rate in run["throughput"].values()]


def _traffic_cells(run: Summary) -> list[str]:
    master, *workers = (f"{rank['sent'] / 1e6:.1f}/{rank['received'] / 1e6:.1f}" for rank in run["ranks"])
    if len(workers) > _MAX_WORKERS_SHOWN:
        workers[_MAX_WORKERS_SHOWN:] = ["..."]
    return [master, " ".join(workers)]
