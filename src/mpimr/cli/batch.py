"""``mpimr submit``, which writes and submits a SLURM script, and ``mpimr batch``, which that script runs."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any

from typer import Argument, Context, Exit, Option

import mpimr
from mpimr import _log
from mpimr.cli.script import check_script, warn_of_misplaced_options
from mpimr.launch import slurm
from mpimr.launch.settings import resolve_settings

Launcher = Annotated[
    slurm.LauncherName,
    Option(help="What starts the ranks within the allocation; auto is mpiexec, or srun if there is none."),
]


def submit(
    context: Context,
    words: Annotated[list[str], Argument(metavar="[SBATCH OPTIONS] -- JOB...")],
    dry_run: Annotated[bool, Option("--dry-run", help="Print the script, and submit nothing.")] = False,
    launcher: Launcher = "auto",
) -> None:
    """Write a SLURM batch script for a job, and submit it.

    JOB is what would follow mpimr, or a Python script. With --checkpoint, the job saves its state before
    the time limit, requeues itself, and goes on. For a script, such options go between run and its name:

    \b
    mpimr submit --ntasks=65 --time=1:00:00 -- kmeans big.parquet -k 100 --checkpoint saved -o out.h5
    mpimr submit --ntasks=65 --time=1:00:00 -- run --checkpoint saved job.py
    """
    if "--" not in sys.argv:  # the parser drops it from the words
        raise mpimr.InputError(
            "put -- before the job, as in: mpimr submit --ntasks=9 -- kmeans points.csv -k 3"
        )
    job_start = len(words) - len(sys.argv[sys.argv.index("--") + 1 :])
    options = words[:job_start]
    job, parameters = _parse_job(context, words[job_start:])
    if job[0] == "run":
        script, arguments = parameters["script"], list(parameters["arguments"] or ())
        warn_of_misplaced_options(script, arguments, "mpimr submit ... -- run")
    if parameters.get("checkpoint") and any(word.startswith(("-a", "--array")) for word in options):
        _log.warn(
            f"all tasks of the array would share the checkpoint {parameters['checkpoint']}; in a script, "
            "give mpimr.run a checkpoint that is named after SLURM_ARRAY_TASK_ID instead"
        )
    text = slurm.script(options, job, launcher)
    if dry_run:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    else:
        raise Exit(slurm.submit(options, text))


def batch(
    context: Context,
    job: Annotated[list[str], Argument(metavar="-- JOB...")],
    launcher: Launcher = "auto",
    ranks: Annotated[int | None, Option(metavar="N", min=1, help="[default: the allocation's tasks]")] = None,
) -> None:
    """Within a batch script, run a job on the allocation, and requeue it if it has more to do."""
    job, parameters = _parse_job(context, job)
    has_run_options = "round_timeout" in parameters  # another command's --workers may mean something else
    raise Exit(slurm.run_batch(job, resolve_settings(parameters if has_run_options else {}), launcher, ranks))


def checked_job(context: Context, job: list[str], refused: Sequence[str] = ()) -> list[str]:
    """Return a job as the words that follow ``mpimr``, after checking that it is no ``refused`` command."""
    words, _ = _parse_job(context, job, refused)
    return words


def _parse_job(
    context: Context, job: list[str], refused: Sequence[str] = ()
) -> tuple[list[str], dict[str, Any]]:
    """Return the job's words and its parameters. This finds a mistake now, not after hours in the queue."""
    if job[:1] == ["mpimr"]:
        job = job[1:]
    if job and job[0].endswith(".py"):
        job = ["run", *job]
    name, root = job[0] if job else "", context.find_root()
    commands = root.command.commands  # type: ignore[attr-defined]
    if name not in commands or name in ("submit", "batch", *refused):
        raise mpimr.InputError(f"expected a job, such as kmeans, or a Python script, not {name!r}")
    parameters = commands[name].make_context(name, job[1:], parent=root).params
    resolve_settings({})  # checks the defaults in the environment, which a batch job inherits
    if name == "run":
        check_script(parameters["script"])
    return job, parameters
