"""``mpimr run``: run a user's script, with mpimr's options as the defaults of its calls of ``mpimr.run``."""

import os
import runpy
import shlex
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument

import mpimr
from mpimr import _log
from mpimr.cli.running import Running, option_names, with_common_options
from mpimr.launch.environment import is_first_rank
from mpimr.launch.settings import DECLARATIONS, variable_name


@with_common_options
def command(
    running: Running,
    script: Annotated[str, Argument(metavar="SCRIPT", help="A Python script that calls mpimr.run.")],
    arguments: Annotated[
        list[str] | None, Argument(metavar="[ARGS]...", help="Passed to the script.")
    ] = None,
) -> None:
    """Run a script that calls mpimr.run.

    Options go before SCRIPT; all that follows it is the script's own. Bad input gets a one-line error.
    """
    check_script(script)
    if is_first_rank() and not running["quiet"]:
        warn_of_misplaced_options(script, arguments or [], "mpimr run")
    given = {name: value for name, value in running.items() if value is not None and value is not False}
    if given.keys() & {"workers", "hosts"}:  # either option replaces both defaults
        os.environ.pop(variable_name("workers"), None)
        os.environ.pop(variable_name("hosts"), None)
    for name, value in given.items():
        os.environ[variable_name(name)] = "1" if value is True else str(value)
    sys.argv = [script, *(arguments or [])]
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    runpy.run_path(script, run_name="__main__")


def check_script(script: str) -> None:
    """Raise ``InputError`` unless ``script`` is a Python file."""
    if not os.path.isfile(script):
        raise mpimr.InputError(f"{script}: no such file")
    if not script.endswith(".py"):
        raise mpimr.InputError(f"{script}: is not a Python script; for a table, try `mpimr kmeans`")


def warn_of_misplaced_options(script: str, arguments: list[str], command_start: str) -> None:
    """Warn of options of mpimr among a script's ``arguments``, where mpimr does not see them.

    An option that stands in quotes in the script's source is taken to be one that the script parses.
    ``command_start`` is what comes before the options in the right form of the command.
    """
    settings = {option: name for name in DECLARATIONS for option in option_names(name)}
    source = Path(script).read_text(errors="replace").replace("'", '"')
    misplaced, right_form = [], []
    for position, word in enumerate(arguments):
        option = word.partition("=")[0]
        if option in settings and f'"{option}"' not in source:
            has_value = word == option and DECLARATIONS[settings[option]].kind.option_type is not bool
            misplaced.append(option)
            right_form += arguments[position : position + 2] if has_value else [word]
    if misplaced:
        _log.warn(
            f"what follows {script} goes to that script, so mpimr ignores {' and '.join(misplaced)}; "
            f"put mpimr's options first: {command_start} {shlex.join([*right_form, script])} ..."
        )
