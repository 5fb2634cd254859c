"""``mpimr bench``: one module for each of its commands. The measuring itself is in ``mpimr.bench``."""

from typer import Typer

from mpimr.cli.bench import generate, model, predict, scaling, share
from mpimr.cli.command import OptionNamingCommand

app = Typer(no_args_is_help=True, help="Measure a job's scaling, and the share schemes.")

_TAKES_A_JOB = {"ignore_unknown_options": True}  # the job's options stand among the command's
app.command("scaling", cls=OptionNamingCommand, context_settings=_TAKES_A_JOB)(scaling.command)
app.command("predict", cls=OptionNamingCommand, context_settings=_TAKES_A_JOB)(predict.command)
app.command("share", cls=OptionNamingCommand)(share.command)
app.command("model", cls=OptionNamingCommand)(model.command)
app.command("generate", cls=OptionNamingCommand)(generate.command)
