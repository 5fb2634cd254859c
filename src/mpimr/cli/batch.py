"""``mpimr submit`` and ``mpimr batch``."""

import os
import sys
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

from typer import Argument, Context, Exit, Option

import mpimr
from mpimr.launch import slurm
from mpimr.launch.settings import Settings, resolve_settings


class _Launchers(StrEnum):
    MPIEXEC = "mpiexec"
    SRUN = "srun"


Launcher = Annotated[_Launchers, Option(help="What starts the ranks within the allocation.")]


def submit(
    context: Context,
    words: Annotated[list[str], Argument(metavar="[SBATCH OPTIONS] -- JOB...")],
    dry_run: Annotated[bool, Option("--dry-run", help="Print the script, and submit nothing.")] = False,
    launcher: Launcher = _Launchers.MPIEXEC,
) -> None:
    """Write a SLURM batch script for a job, and submit it.

    JOB is what would follow mpimr, or a Python script. With --checkpoint, the job saves its state before
    the time limit, requeues itself, and goes on. For example:

    mpimr submit --ntasks=65 --time=1:00:00 -- kmeans big.parquet -k 100 --checkpoint saved -o out.h5
    """
    if "--" not in sys.argv:  # which the parser has dropped
        raise mpimr.InputError(
            "put -- before the job, as in: mpimr submit --ntasks=9 -- kmeans points.csv -k 3"
        )
    cut = len(words) - (len(sys.argv) - sys.argv.index("--") - 1)
    text = slurm.script(words[:cut], checked_job(context, words[cut:]), launcher.value)
    if dry_run:
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
    else:
        raise Exit(slurm.submit(text))


def batch(
    context: Context,
    job: Annotated[list[str], Argument(metavar="-- JOB...")],
    launcher: Launcher = _Launchers.MPIEXEC,
    ranks: Annotated[int | None, Option(metavar="N", min=1, help="[default: the allocation's tasks]")] = None,
) -> None:
    """Within a batch script, run a job on the allocation, and requeue it if it has more to do."""
    words, settings = _parsed(context, job, ())
    raise Exit(slurm.run_batch(words, settings, launcher.value, ranks))


def checked_job(context: Context, job: list[str], refused: Sequence[str] = ()) -> list[str]:
    """Find a mistake in the job's options now, not after hours in the queue."""
    return _parsed(context, job, refused)[0]


def _parsed(context: Context, job: list[str], refused: Sequence[str]) -> tuple[list[str], Settings]:
    job = job[1:] if job[:1] == ["mpimr"] else job
    job = ["run", *job] if job and job[0].endswith(".py") else job
    root = context.find_root()
    commands = root.command.commands  # type: ignore[attr-defined]
    if not job or job[0] not in commands or job[0] in ("submit", "batch", *refused):
        raise mpimr.InputError(
            f"expected a job, such as kmeans, or a Python script, not {''.join(job[:1])!r}"
        )
    given = commands[job[0]].make_context(job[0], job[1:], parent=root).params
    settings = resolve_settings(given if "round_timeout" in given else {})
    if "script" in given and not os.path.isfile(given["script"]):
        raise mpimr.InputError(f"{given['script']}: no such file")
    return job, settings
