"""The classes of mpimr's commands. They make a message name an option where Python names an argument."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from typer.core import TyperCommand, TyperOption

from mpimr._errors import InputError, Spelling, as_keyword, spell_arguments, using_spelling
from mpimr.launch.settings import resolve_settings


class OptionNamingCommand(TyperCommand):
    """A command whose errors, notes and warnings say ``--max-iter`` where Python says ``max_iter``.

    An argument stands for the option whose parameter in the command's function has the same name.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        remaining = super().parse_args(ctx, args)
        # Run settings are checked this early because `submit` and `batch` parse a job without invoking it.
        if "round_timeout" in ctx.params:
            with _final_spelling(self._option_spelling()):
                resolve_settings(ctx.params)
        return remaining

    def invoke(self, ctx: Any) -> Any:
        with _final_spelling(self._option_spelling()):
            return super().invoke(ctx)

    def _option_spelling(self) -> Spelling:
        options = [parameter for parameter in self.params if isinstance(parameter, TyperOption)]
        flags = {option.name: option.opts[0] for option in options}
        negations = {option.name: option.secondary_opts[0] for option in options if option.secondary_opts}
        return partial(_as_option, flags, negations)


class ScriptCommand(OptionNamingCommand):
    """``mpimr run``. An error in its options names the option; the script's own errors stay as in Python."""

    def invoke(self, ctx: Any) -> Any:
        with _final_spelling(as_keyword):
            return TyperCommand.invoke(self, ctx)


@contextmanager
def _final_spelling(spelling: Spelling) -> Iterator[None]:
    """Use ``spelling`` in this block, and for an ``InputError`` that leaves it, whichever rank raised that.

    The error loses its marks, so a command that ran this one, such as ``bench scaling``, leaves it as it is.
    """
    with using_spelling(spelling):
        try:
            yield
        except InputError as error:
            raise InputError(spell_arguments(error._template)) from None


def _as_option(flags: dict[Any, str], negations: dict[Any, str], name: str, value: str) -> str:
    """Spell an argument as it is typed in a shell or, if the command has no such option, as in Python."""
    if name not in flags:
        return as_keyword(name, value)
    if value in ("", "True"):
        return flags[name]
    if value == "False":
        return negations.get(name, f"no {flags[name]}")
    text = value.removeprefix('"').removesuffix('"')
    return f"{flags[name]} {shlex.quote(text)}"
