"""What the plots of the applications have in common. matplotlib is imported only to draw."""

import os
import warnings
from collections.abc import Iterable
from typing import Any

import mpimr

PathLike = str | os.PathLike[str]

_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def check(path: PathLike | None, inputs: Iterable[str] = ()) -> None:
    """Raise ``InputError`` before a job starts if its plot could not be saved, or would replace an input."""
    if path is not None:
        mpimr.io.check_output(path, inputs, _SUFFIXES)


def colours(clusters: Any) -> Any:
    """Return a colour for each of an array of cluster numbers: ten strong ones, then ten pale, in turn."""
    from matplotlib import colormaps

    return colormaps["tab20"]([*range(0, 20, 2), *range(1, 20, 2)])[clusters % 20]


def label(text: str, max_length: int = 32) -> str:
    """Return a name from the input, short enough to draw and with its control characters escaped."""
    if len(text) > max_length:
        text = f"{text[: max_length // 2 - 1]}...{text[2 - max_length // 2 :]}"
    return repr(text)[1:-1]


def dot_size(count: int) -> float:
    """Return the size of the markers in a scatter plot of ``count`` points."""
    return min(40, max(6, 3000 / max(count, 1)))


def figure(width: float, height: float) -> Any:
    """Return a figure of this size in inches. It bypasses pyplot, so it needs no display."""
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def save(figure: Any, path: PathLike) -> None:
    """Write ``figure`` to ``path``, which is replaced only once the new file is complete."""
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_usetex(False)  # whatever the user's settings: TeX would run a label
    with mpimr.io.replacing(path) as temporary, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # labels come from the input, in any script
        figure.savefig(temporary, dpi=110)
