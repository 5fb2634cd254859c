"""``mpimr run``."""

import os
import runpy
import sys
from typing import Annotated

from typer import Argument

import mpimr
from mpimr.cli.running import Running, with_common_options
from mpimr.launch.settings import resolve_settings, variable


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
    if not os.path.isfile(script):
        raise mpimr.InputError(f"{script}: no such file")
    if not script.endswith(".py"):
        raise mpimr.InputError(f"{script}: is not a Python script; for a table, try `mpimr kmeans`")
    resolve_settings(running)
    for name, value in running.items():
        if value is not None and value is not False:
            os.environ[variable(name)] = str(int(value) if value is True else value)
    sys.argv = [script, *(arguments or [])]
    sys.path.insert(0, os.path.dirname(os.path.abspath(script)))
    runpy.run_path(script, run_name="__main__")
