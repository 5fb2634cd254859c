"""``mpimr data``: its commands and their summaries."""

import json
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option, Typer

from mpimr import staging
from mpimr.cli import options
from mpimr.cli.command import OptionNamingCommand
from mpimr.launch.environment import is_rank

app = Typer(
    no_args_is_help=True,
    help="Keep files on the hosts' own disks.\n\nStart these commands on all hosts, with mpiexec or srun. "
    "Files travel over MPI, and are checked by SHA-256.",
)

Name = Annotated[str, Argument(metavar="FOLDER", help="A folder below each host's data root.")]
Sources = Annotated[
    list[str], Argument(metavar="SOURCE...", help="Files, globs or folders on rank 0's host.")
]
Root = Annotated[
    str | None,
    Option(metavar="DIR", help="Each host's data root.  [default: $MPIMR_DATA_ROOT, or one in $TMPDIR]"),
]
Force = Annotated[bool, Option("--force", help="Replace files of the same name that differ.")]
AlsoListed = Annotated[
    str | None, Option("--output", "-o", metavar="FILE.pf", help="Also write the folder's partition file.")
]


@app.command(cls=OptionNamingCommand)
def mkdir(
    folder: Name, root: Root = None, as_json: options.Json = False, quiet: options.Quiet = False
) -> None:
    """Make a folder on every host."""
    _run("mkdir", root, folder, as_json, quiet)


@app.command(cls=OptionNamingCommand)
def rmdir(
    folder: Name, root: Root = None, as_json: options.Json = False, quiet: options.Quiet = False
) -> None:
    """Remove a folder, and all in it, from every host."""
    _run("rmdir", root, folder, as_json, quiet)


@app.command(cls=OptionNamingCommand)
def put(
    sources: Sources,
    folder: Name,
    replicas: Annotated[int, Option(metavar="R", help="The number of hosts that get each file.")] = 1,
    force: Force = False,
    output: AlsoListed = None,
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Spread files over the hosts, evenly by size."""
    _run("put", root, folder, as_json, quiet, sources=sources, replicas=replicas, force=force, output=output)


@app.command(cls=OptionNamingCommand)
def putall(
    sources: Sources,
    folder: Name,
    force: Force = False,
    output: AlsoListed = None,
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """Copy files to every host."""
    _run("put", root, folder, as_json, quiet, sources=sources, replicas=None, force=force, output=output)


@app.command(cls=OptionNamingCommand)
def collect(
    folder: Name,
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
    folder: Name,
    output: Annotated[str, Option("--output", "-o", metavar="FILE.pf", help="The file to write.")],
    root: Root = None,
    as_json: options.Json = False,
    quiet: options.Quiet = False,
) -> None:
    """List which hosts hold a folder's files, as the input of a job."""
    _run("partition-file", root, folder, as_json, quiet, output=output)


def _run(command: str, root: str | None, folder: str, as_json: bool, quiet: bool, **settings: Any) -> None:
    job = partial(staging.main, command=command, root=root, folder=folder, **settings)
    options.run_job(
        job, {"workers": None if is_rank() else 1, "quiet": quiet}, json.dumps if as_json else _readable
    )


def _readable(summary: dict[str, Any]) -> str:
    lines = [
        f"{verb:12}{host}:{path}"
        for verb in ("made", "removed")
        for host, path in summary.get(verb, {}).items()
    ]
    if (files := summary.get("files")) is not None:
        lines += [f"folder      {summary['folder']}", f"files       {len(files):,}"]
        for host in summary["hosts"]:
            lines.append(f"  on {host}: {sum(host in file['hosts'] for file in files):,}")
    return "\n".join(lines + [f"wrote       {path}" for path in summary.get("written", ())])
