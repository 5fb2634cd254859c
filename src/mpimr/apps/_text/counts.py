"""What the text jobs have in common: their result, putting it in order, and its bar chart."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import mpimr
from mpimr._runs import run_starts
from mpimr.apps import _plots

_MAX_BARS = 30


@dataclass(frozen=True, eq=False)
class WordCounts:
    """The words that `wordcount` counted, or the lines that `string_match` found.

    Attributes
    ----------
    words : ndarray of str, of shape (n,)
        The distinct words, from the commonest down. Those with equal counts are in the order of their code
        points.
    counts : ndarray of int64, of shape (n,)
        How often each occurs.

    Examples
    --------
    >>> import mpimr
    >>> with mpimr.start(workers=0, quiet=True) as mr:
    ...     result = mpimr.apps.wordcount(mr, mr.cache(["b a", "c b"]))
    >>> dict(zip(result.words.tolist(), result.counts.tolist()))
    {'b': 2, 'a': 1, 'c': 1}
    """

    words: NDArray[Any]
    counts: NDArray[np.int64]


def ranked(words: list[str], counts: ArrayLike) -> WordCounts:
    """Return words from the commonest down. The counts of a word that is listed twice are added."""
    order = np.array(sorted(range(len(words)), key=words.__getitem__), np.intp)
    texts = text_array(words)[order]
    starts = run_starts(texts)
    totals = np.add.reduceat(np.asarray(counts, np.int64)[order], starts)
    order = (-totals).argsort(kind="stable")
    return WordCounts(texts[starts[order]], totals[order])


def as_utf8(text: Any, job: str) -> bytes:
    """Return a partition of text as bytes. An error names ``job``."""
    if isinstance(text, str):
        return text.encode(errors="replace")
    if not isinstance(text, bytes):
        raise mpimr.InputError(f"{job} needs partitions of text, not of {type(text).__name__}")
    return text


def text_array(texts: Sequence[str]) -> NDArray[Any]:
    return np.array(texts, np.dtypes.StringDType())


def draw(path: _plots.PathLike, result: WordCounts, title: str, unit: str) -> None:
    """Draw a bar for each of the commonest words."""
    from matplotlib.ticker import MaxNLocator

    words, counts = result.words[:_MAX_BARS].tolist(), result.counts[:_MAX_BARS]
    figure = _plots.figure(8, 1.6 + 0.22 * len(words))
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(words)), counts), [f"{count:,}" for count in counts], padding=3)
    labels = [_plots.label(word, 48) for word in words]
    axes.set_yticks(range(len(words)), labels, parse_math=False)
    axes.set(title=title, xlabel=unit, ylim=(max(len(words), 1) - 0.4, -0.6), xmargin=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _plots.save(figure, path)
