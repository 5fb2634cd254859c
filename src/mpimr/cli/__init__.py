"""The ``mpimr`` command: parse, call, print."""

import sys
from typing import Annotated, NoReturn

import typer

import mpimr
from mpimr.cli import batch, bench, data, doctor, kmeans, mds, numeric, pagerank, script, swg, text
from mpimr.launch import status_file
from mpimr.launch.environment import is_first_rank

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("kmeans")(kmeans.kmeans)
app.command("anneal")(kmeans.anneal)
app.command("pagerank")(pagerank.command)
app.command("swg")(swg.command)
app.command("mds")(mds.command)
app.command("wordcount")(text.wordcount)
app.command("reverse-index")(text.reverse_index)
app.command("string-match")(text.string_match)
app.command("histogram")(numeric.histogram)
app.command("pca")(numeric.pca)
app.command("linreg")(numeric.linreg)
app.command("matmul")(numeric.matmul)
app.command("run", context_settings={"allow_interspersed_args": False})(script.command)
app.command("submit", context_settings={"ignore_unknown_options": True, "help_option_names": ["--help"]})(
    batch.submit
)
app.command("batch")(batch.batch)
app.command("doctor")(doctor.command)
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
    # What every rank finds wrong, one says. The others leave quietly, lest the launcher cut it off.
    if not is_first_rank():
        sys.exit(0)
    print(f"mpimr: {error}", file=sys.stderr)
    sys.exit(status)
