"""Option groups: options that several commands share, and that reach each of them as one dict."""

import inspect
from collections.abc import Callable
from enum import Enum
from functools import wraps
from typing import Any

CommandFunction = Callable[..., None]


def option_group(name: str, template: CommandFunction) -> Callable[[CommandFunction], CommandFunction]:
    """Return a decorator that gives a command the options declared by the signature of ``template``.

    They follow the command's own options in its help. Their values are passed as a dict, to the command's
    parameter ``name``.
    """
    shared = inspect.signature(template).parameters

    def decorate(command: CommandFunction) -> CommandFunction:
        @wraps(command)
        def with_group(**values: Any) -> None:
            group = {key: _plain_value(values.pop(key)) for key in shared}
            command(**values, **{name: group})

        # typer reads a command's options from its signature and annotations.
        parameters = {**inspect.signature(command).parameters, **shared}
        del parameters[name]
        with_group.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
        with_group.__annotations__ = {key: parameter.annotation for key, parameter in parameters.items()}
        return with_group

    return decorate


def _plain_value(value: Any) -> Any:
    return value.value if isinstance(value, Enum) else value
