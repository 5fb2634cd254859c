"""Messages name a command's options, where Python names arguments; and no rank's error is lost."""

import socket

import pytest
import typer
from harness import MPIMR, ROOT, Command, in_process, launcher

import mpimr
from mpimr._errors import argument
from mpimr.cli import app
from mpimr.cli.command import OptionNamingCommand
from mpimr.cli.job import run_job
from mpimr.cli.options import Header

BLOBS = ROOT / "data" / "blobs.csv"

# A command whose job fails, or notes something, in the place that --where names.
PROGRAM = """
    import typer
    import mpimr, mpimr.cli
    from mpimr import _log
    from mpimr._errors import argument
    from mpimr.cli.command import OptionNamingCommand
    from mpimr.cli.job import run_job

    def fail(*_):
        raise mpimr.InputError(f"raise {argument('max_iter')} or {argument('depth', 2)}")

    mpimr.cli.app = typer.Typer()

    @mpimr.cli.app.command(cls=OptionNamingCommand)
    def trial(where: str, max_iter: int = 1):
        def main(mr):
            _log.note(f"a note on {argument('max_iter')}")
            _log.warn(f"a warning on {argument('max_iter', 5)}")
            mr.cache([1, 2]).map(fail) if where == "worker" else fail()

        run_job(main, {"workers": 2}, str)

    mpimr.cli.main()
"""


@pytest.mark.parametrize(
    ("name", "value", "in_python", "in_a_shell"),
    [
        ("k", None, "k", "-k"),
        ("max_iter", None, "max_iter", "--max-iter"),
        ("max_iter", 5, "max_iter=5", "--max-iter 5"),
        ("header", False, "header=False", "--no-header"),
        ("header", True, "header=True", "--header"),
        ("drop_missing", True, "drop_missing=True", "--drop-missing"),
        ("delimiter", "tab", 'delimiter="tab"', "--delimiter tab"),
        ("delimiter", ";", 'delimiter=";"', "--delimiter ';'"),
        ("paths", None, "paths", "paths"),
        ("resident", False, "resident=False", "resident=False"),
    ],
)
def test_spelling(name, value, in_python, in_a_shell):
    def fail(_):
        raise mpimr.InputError(f"try {argument(name, value)}.")

    def command(
        paths: str,
        k: int = typer.Option(1, "-k", "--clusters"),
        max_iter: int = 1,
        header: Header = None,
        drop_missing: bool = typer.Option(False, "--drop-missing"),
        delimiter: str = ",",
    ):
        run_job(fail, {"workers": 0}, str)

    trial = typer.Typer()
    trial.command(cls=OptionNamingCommand)(command)
    with pytest.raises(mpimr.InputError) as from_command:
        trial(["a.csv"], standalone_mode=False)
    with pytest.raises(mpimr.InputError) as from_python:
        mpimr.run(fail, workers=0)
    assert (str(from_python.value), str(from_command.value)) == (f"try {in_python}.", f"try {in_a_shell}.")


def test_every_command_names_its_options():
    def leaves(command):
        if not hasattr(command, "commands"):
            return [command]
        return [leaf for inner in command.commands.values() for leaf in leaves(inner)]

    commands = leaves(typer.main.get_command(app))
    assert len(commands) >= 27
    assert [command.name for command in commands if not isinstance(command, OptionNamingCommand)] == []


@pytest.mark.parametrize(
    ("words", "option"),
    [
        (["kmeans", BLOBS, "-k", 0], "-k"),
        (["kmeans", BLOBS, "-k", 2, "--max-iter", -1], "--max-iter"),
        (["pca", BLOBS, "--memory", 5], "--memory"),
        (["run", "--threads", 0, "job.py"], "--threads"),
        (["batch", "--", "pca", BLOBS, "--threads", 0], "--threads"),
        (["bench", "scaling", "pca", BLOBS, "--threads", 0], "--threads"),
        (["bench", "share", "--pool-size", 5], "--pool-size"),
    ],
)
def test_real_commands(words, option):
    with pytest.raises(mpimr.InputError, match=f"^{option} must be"):
        in_process(*words)


@pytest.mark.ranks
@pytest.mark.slow(after=1)
@pytest.mark.parametrize("by_launcher", [False, True])
@pytest.mark.parametrize("where", ["worker", "driver"])
def test_messages_from_other_ranks(write, by_launcher, where):
    before = launcher(3) if by_launcher else []
    done = Command(*before, MPIMR[0], write(PROGRAM, "program"), where).finish()
    assert done.status == 2
    assert [line for line in done.err.splitlines() if line.startswith("mpimr")] == [
        "mpimr: a note on --max-iter",
        "mpimr: warning: a warning on --max-iter 5",
        "mpimr: raise --max-iter or depth=2",
    ]


@pytest.mark.ranks
def test_a_script_keeps_the_names_of_python(write):
    script = write("import mpimr\nmpimr.run(print, threads=0)", "job.py")
    for command in ["run"], ["bench", "scaling", "-q"]:
        done = Command(*MPIMR, *command, script).finish()
        assert (done.status, done.err.split(" must ")[0]) == (2, "mpimr: threads")


@pytest.mark.parametrize(
    ("words", "variables", "status", "message"),
    [
        (["pca", BLOBS], {"MPI4PY_LIBMPI": "absent.so"}, 1, "cannot load an MPI library"),
        (["pca", BLOBS], {"MPIMR_THREADS": "0"}, 2, "MPIMR_THREADS must be"),
        (["run", "absent.py"], {}, 2, "absent.py: no such file"),
        (["pca", BLOBS, "--threads", 0], {}, 0, None),
        (["pca"], {}, 0, None),
    ],
)
@pytest.mark.slow(after=1)
def test_another_rank_reports_only_what_may_be_its_own_fault(words, variables, status, message):
    done = Command(*MPIMR, *words, env={"PMI_SIZE": "3", "PMI_RANK": "2", **variables}).finish()
    assert done.status == status
    if message is None:
        assert done.err == ""
    else:
        (line,) = done.err.splitlines()
        assert line.startswith(f"mpimr: on {socket.gethostname()}: ")
        assert message in line
