"""The options that say how a job is run. They are derived from ``Settings``, and every job has them."""

import inspect
from typing import Annotated, Any

from typer import Option

from mpimr.cli.groups import option_group
from mpimr.launch.settings import DECLARATIONS

Running = dict[str, Any]  # arguments of mpimr.run


def option_names(setting: str) -> list[str]:
    """Return how a setting is written on the command line, such as ``--workers`` and ``-w``."""
    long, short = f"--{setting.replace('_', '-')}", DECLARATIONS[setting].short_option
    return [long, short] if short else [long]


def _option(setting: str) -> Any:
    declaration = DECLARATIONS[setting]
    return Option(*option_names(setting), metavar=declaration.kind.metavar, help=declaration.help)


def _parameter(setting: str) -> inspect.Parameter:
    value_type = DECLARATIONS[setting].kind.option_type
    value_type, default = (bool, False) if value_type is bool else (value_type | None, None)
    annotation = Annotated[value_type, _option(setting)]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default, annotation=annotation
    )


def _template() -> None:
    """Carries the signature that ``option_group`` adds to a command."""


_template.__signature__ = inspect.Signature(list(map(_parameter, DECLARATIONS)))  # type: ignore[attr-defined]
with_common_options = option_group("running", _template)

# For commands that take only some of the options.
Workers = Annotated[int | None, _option("workers")]
HostList = Annotated[str | None, _option("hosts")]
PoolSize = Annotated[str | None, _option("pool_size")]
