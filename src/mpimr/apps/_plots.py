"""What the applications' pictures have in common."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import mpimr

PathLike = str | os.PathLike[str]

_ENDINGS = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def check(path: PathLike | None, inputs: Iterable[str] = ()) -> None:
    """Refuse, before the work, a picture that could not be saved."""
    if path is not None:
        mpimr.io.check_output(path, inputs, _ENDINGS)


def save(figure: Any, path: PathLike) -> None:
    with mpimr.io.replacing(path) as aside, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # labels come from the input, in any script
        figure.savefig(aside, dpi=110)
