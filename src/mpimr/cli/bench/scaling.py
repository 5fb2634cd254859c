"""``mpimr bench scaling``: a job's speed-up and parallel efficiency, measured."""

import shlex
from collections.abc import Iterator
from typing import Annotated

from typer import Argument, Context, Option

import mpimr
from mpimr.bench.names import workers_label
from mpimr.cli import options
from mpimr.cli.batch import checked_job
from mpimr.cli.bench import reports
from mpimr.cli.printing import Summary, table

_NOT_JOBS = "bench", "data", "doctor"
_ALL_PAIRS_JOBS = "mds", "swg"


def command(
    context: Context,
    job: Annotated[list[str], Argument(metavar="JOB...")],
    workers: reports.WorkerCounts = None,
    weak: Annotated[bool, Option("--weak", help="Let the input grow with the workers.")] = False,
    warmup: reports.Warmup = 1,
    repeats: reports.Repeats = 3,
    output: reports.ReportFile = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    quiet: options.Quiet = False,
) -> None:
    """Measure a job's time, speed-up and parallel efficiency on several numbers of workers.

    JOB is what would follow mpimr, or a Python script with its arguments. After --, all options are the
    job's. {workers} in JOB stands for the number of workers; without it, --weak gives each worker a copy
    of the input. Under mpiexec or srun, a run takes the first of the ranks given. For example:

    mpimr bench scaling kmeans points.npy -k 100 --max-iter 50 --tol 0 --workers 1,2,4
    """
    from mpimr.bench import scaling_plots

    counts = reports.worker_counts(workers)
    reports.run_study(
        lambda: measure_job(context, job, counts, warmup=warmup, repeats=repeats, weak=weak, quiet=quiet),
        _format_report,
        scaling_plots.draw_measurement,
        output=output,
        as_json=as_json,
        plot=plot,
        job=job,
    )


def measure_job(
    context: Context, job: list[str], counts: list[int], *, warmup: int, repeats: int, weak: bool, quiet: bool
) -> Summary | None:
    """Run the command line ``job`` on each number of workers. Only the first rank gets the report."""
    from mpimr.bench.scaling import study
    from mpimr.bench.sweep import PLACEHOLDER, SweepSettings

    command_lines = {
        workers: checked_job(context, [word.replace(PLACEHOLDER, str(workers)) for word in job], _NOT_JOBS)
        for workers in counts
    }

    def program(workers: int) -> None:
        name, *arguments = command_lines[workers]
        root = context.find_root()
        job_command = root.command.commands[name]  # type: ignore[attr-defined]
        with job_command.make_context(name, arguments, parent=root) as job_context:
            job_command.invoke(job_context)

    copy_input = weak and not any(PLACEHOLDER in word for word in job)
    if copy_input and any(name in _ALL_PAIRS_JOBS for name, *_ in command_lines.values()):
        raise mpimr.InputError(
            f"this job's work grows as the square of its input; name one for each size with {PLACEHOLDER}"
        )
    report = study(program, counts, SweepSettings(warmup, repeats, copy_input), weak, quiet)
    return None if report is None else {"job": shlex.join(job), **report}


def _format_report(report: Summary) -> Iterator[str]:
    runs, machine = report["runs"], report["machine"]
    yield f"{report['scaling'].capitalize()} scaling of {report['job']}"
    slurm_job = f", SLURM job {machine['slurm_job']}" if machine["slurm_job"] else ""
    size = f"{machine['cores']} cores, {machine['memory'] / 1e9:.0f} GB"
    yield f"Rank 0's host: {machine['processor']}, {size}{slurm_job}"
    yield ", ".join(text if name == "MPI" else f"{name} {text}" for name, text in machine["versions"].items())
    yield ""
    repeats, warmup = len(runs[0]["repeats"]), report["warmup"]
    yield f"Medians of {repeats}, after {warmup} to warm up; the start of the ranks is not timed"
    titles = ["workers", "seconds", "least", "most", "speed-up", "efficiency", "from tasks", "relative"]
    yield from table([titles, *map(_time_row, runs)], text_columns=0)
    yield ""
    yield "Seconds of the mean worker"
    titles = ["workers", *runs[0]["split"], "imbalance", "iterations", "caching saves"]
    yield from table([titles, *map(_split_row, runs)], text_columns=0)
    yield ""
    yield from _footnotes(report)


def _time_row(run: Summary) -> list[str]:
    return [
        workers_label(run),
        *map(reports.format_seconds, (run["seconds"], min(run["repeats"]), max(run["repeats"]))),
        f"{run['speedup']:.2f}",
        *(f"{run[key]:.0%}" for key in ("efficiency", "task_efficiency", "relative_efficiency")),
    ]


def _split_row(run: Summary) -> list[str]:
    return [
        workers_label(run),
        *map(reports.format_seconds, run["split"].values()),
        f"{run['imbalance']:.2f}",
        str(run["iterations"]),
        "-" if run["caching"] is None else reports.format_seconds(run["caching"]["saved_seconds"]),
    ]


def _footnotes(report: Summary) -> Iterator[str]:
    runs = report["runs"]
    first = runs[0]
    yield f"efficiency: T(1) / (p T(p)), with T(1) {report['serial_time']}."
    yield "from tasks: the same, with T(1) summed from the task times of each run."
    yield "relative: to the first run, as is the speed-up."
    if report["scaling"] == "weak":
        yield "Both allow for the work, which is taken to grow as the workers do."
    counted = "the workers' threads" if first["p"] > first["workers"] else "the workers"
    sharing = ", ".join(str(run["workers"]) for run in runs if not run["driver_has_own_core"])
    driver_core = f"With {sharing} workers it had none of its own." if sharing else "It had one of its own."
    yield f"p counts {counted}, not the driver's core. {driver_core}"
    if (caching := first["caching"]) and caching["rounds"] > 1:
        seconds = reports.format_seconds(caching["read_seconds"])
        yield (
            f"caching saves: a measured re-reading ({seconds} s in the first run), "
            f"for each of {caching['rounds'] - 1:,} further rounds."
        )
    if any(run["oversubscribed"] for run in runs):
        yield "* More workers than cores: this does not show how the job scales."
    if len({run["iterations"] for run in runs}) > 1:
        yield "warning: the runs differ in their iterations, and so in their work; fix the number."
