"""The ``mpimr`` command: parse, call, print."""

import socket
import sys
import time
from typing import Annotated, NoReturn

import typer

import mpimr
from mpimr.cli import batch, bench, data, doctor, kmeans, mds, numeric, pagerank, script, swg, text
from mpimr.cli.command import OptionNamingCommand, ScriptCommand
from mpimr.launch import status_file
from mpimr.launch.environment import is_first_rank

_FIRST_RANK_HEAD_START_SECONDS = 5

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("kmeans", cls=OptionNamingCommand)(kmeans.kmeans)
app.command("anneal", cls=OptionNamingCommand)(kmeans.anneal)
app.command("pagerank", cls=OptionNamingCommand)(pagerank.command)
app.command("swg", cls=OptionNamingCommand)(swg.command)
app.command("mds", cls=OptionNamingCommand)(mds.command)
app.command("wordcount", cls=OptionNamingCommand)(text.wordcount)
app.command("reverse-index", cls=OptionNamingCommand)(text.reverse_index)
app.command("string-match", cls=OptionNamingCommand)(text.string_match)
app.command("histogram", cls=OptionNamingCommand)(numeric.histogram)
app.command("pca", cls=OptionNamingCommand)(numeric.pca)
app.command("linreg", cls=OptionNamingCommand)(numeric.linreg)
app.command("matmul", cls=OptionNamingCommand)(numeric.matmul)
app.command("run", cls=ScriptCommand, context_settings={"allow_interspersed_args": False})(script.command)
app.command(
    "submit",
    cls=OptionNamingCommand,
    context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]},
)(batch.submit)
app.command("batch", cls=OptionNamingCommand)(batch.batch)
app.command("doctor", cls=OptionNamingCommand)(doctor.command)
app.add_typer(bench.app, name="bench")
app.add_typer(data.app, name="data")


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"mpimr {mpimr.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit."),
    ] = False,
) -> None:
    """Iterative MapReduce on MPI.

    A job starts its own ranks, or uses those of mpiexec or srun. Exit status: 0 done, 1 failed,
    2 bad usage or bad input, 75 saved and stopped on a warning signal, 130 interrupted.
    """


def main() -> NoReturn:
    """Run the command in ``sys.argv``, and exit with its status."""
    status_file.writer()
    try:
        app(prog_name="mpimr", standalone_mode=is_first_rank())
    except typer.TyperException as error:  # bad usage, which typer has shown itself on the first rank
        _fail(error, 2)
    except mpimr.InputError as error:
        _fail(error, 2)
    except mpimr.LaunchError as error:
        _fail(error, 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _fail(error: Exception, status: int) -> NoReturn:
    """Print ``error`` as one line and exit. Under a launcher, every rank that has an error comes here."""
    if is_first_rank():
        print(f"mpimr: {error}", file=sys.stderr)
    elif _is_the_same_on_all_ranks(error):
        sys.exit(0)  # on a failure, the launcher might kill the first rank before it has printed the error
    else:
        # If the first rank has this error too, most launchers end the job meanwhile, and it is printed once.
        time.sleep(_FIRST_RANK_HEAD_START_SECONDS)
        print(f"mpimr: on {socket.gethostname()}: {error}", file=sys.stderr)
    sys.exit(status)


def _is_the_same_on_all_ranks(error: Exception) -> bool:
    """Whether an error follows from the command line alone, and from nothing on this host.

    Ranks cannot ask each other, since MPI may be what failed. Only the first rank checks a job's files, so
    the others depend on their host for three things: the MPI library, the environment, and a user's script.
    """
    if isinstance(error, mpimr.LaunchError):
        return "srun --mpi" in str(error)  # srun was given the wrong --mpi, which holds for all its ranks
    if isinstance(error, mpimr.InputError):
        return "MPIMR_" not in str(error) and not any(word.endswith(".py") for word in sys.argv[1:])
    return True
