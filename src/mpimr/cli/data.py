"""``mpimr data``: keeping files on the hosts' own disks. The work is done in ``mpimr.staging``."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option, Typer

from mpimr import staging
from mpimr.cli import options
from mpimr.cli.command import OptionNamingCommand
from mpimr.cli.job import run_job
from mpimr.cli.printing import Summary
from mpimr.launch.environment import is_rank

app = Typer(
    no_args_is_help=True,
    help="Keep files on the hosts' own disks.\n\nStart these commands on all hosts, with mpiexec or srun. "
    "Files travel over MPI, and are checked by SHA-256.",
)

FolderName = Annotated[str, Argument(metavar="FOLDER", help="A folder below each host's data root.")]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE...", help="Files, globs or folders on rank 0's host.")
]
Root = Annotated[
    str | None,
    Option(metavar="DIR", help="Each host's data root.  [default: $MPIMR_DATA_ROOT, or one in $TMPDIR]"),
]
Force = Annotated[bool, Option("--force", help="Replace files of the same name that differ.")]
OptionalPartitionFile = Annotated[
    str | None, Option("--output", "-o", metavar="FILE.pf", help="Also write the folder's partition file.")
]


@app.command(cls=OptionNamingCommand)
def mkdir(
    folder: FolderName, root: Root = None, as_json: options.Json = False, quiet: options.Quiet = False
) -> None:
    """Make a folder on every host."""
    _run("mkdir", root, folder, as_json, quiet)


@app.command(cls=OptionNamingCommand)
def rmdir(
    folder: FolderName, root: Root = None, as_json: options.Json = False, quiet: options.Quiet = False
) -> None:
    """Remove a folder, and all in it, from every host."""
    _run("rmdir", root, folder, as_json, quiet)


@app.command(cls=OptionNamingCommand)
def put(
    sources: Sources,
    folder: FolderName,
    replicas: Annotated[int, Option(metavar="R", help="The number of hosts that get each file.")] = 1,
    force: Force = False,
    output: OptionalPartitionFile = None,
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Spread files over the hosts, evenly by size."""
    _run("put", root, folder, as_json, quiet, sources=sources, replicas=replicas, force=force, output=output)


@app.command(cls=OptionNamingCommand)
def putall(
    sources: Sources,
    folder: FolderName,
    force: Force = False,
    output: OptionalPartitionFile = None,
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Copy files to every host."""
    _run("put", root, folder, as_json, quiet, sources=sources, replicas=None, force=force, output=output)


@app.command(cls=OptionNamingCommand)
def collect(
    folder: FolderName,
    destination: Annotated[str, Argument(metavar="DESTINATION", help="A folder on rank 0's host.")],
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Copy a folder's files from all hosts to one place.

    Files of one name that differ each get their host in the name. Nothing is overwritten.
    """
    _run("collect", root, folder, as_json, quiet, destination=destination)


@app.command("partition-file", cls=OptionNamingCommand)
def partition_file(
    folder: FolderName,
    output: Annotated[str, Option("--output", "-o", metavar="FILE.pf", help="The file to write.")],
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """List which hosts hold a folder's files, as the input of a job."""
    _run("partition-file", root, folder, as_json, quiet, output=output)


def _run(command: str, root: str | None, folder: str, as_json: bool, quiet: bool, **settings: Any) -> None:
    job = partial(staging.main, command=command, root=root, folder=folder, **settings)
    workers = None if is_rank() else 1  # without a launcher there is one host, and one worker serves it
    run_job(job, {"workers": workers, "quiet": quiet}, _format_summary, as_json)


def _format_summary(summary: Summary) -> Iterator[str]:
    for verb in "made", "removed":
        for host, path in summary.get(verb, {}).items():
            yield f"{verb:12}{host}:{path}"
    if "files" in summary:
        yield f"folder      {summary['folder']}"
        yield f"files       {len(summary['files']):,}"
        for host in summary["hosts"]:
            count = sum(host in file["hosts"] for file in summary["files"])
            yield f"  on {host}: {count:,}"
    for path in summary.get("written", ()):
        yield f"wrote       {path}"
