"""What the text jobs share: their input, counts in order, and a picture of those."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import mpimr
from mpimr.apps import _plots

_MOST_BARS = 30


@dataclass(frozen=True, eq=False)
class WordCounts:
    words: NDArray[Any]
    """The distinct words, by count downwards, and then by code point."""
    counts: NDArray[np.int64]


def ranked(counts: Mapping[str, int]) -> WordCounts:
    words = sorted(counts)
    numbers = np.fromiter(map(counts.__getitem__, words), np.int64, len(words))
    order = (-numbers).argsort(kind="stable")
    return WordCounts(text_array(words)[order], numbers[order])


def text_array(texts: Sequence[str]) -> NDArray[Any]:
    return np.array(texts, np.dtypes.StringDType())


def one_pass(mr: "mpimr.Driver", source: Any, reader: Callable[[Any], Any]) -> "mpimr.Dataset":
    """A data set as it is; or a reader, or ``reader`` of some paths, cached without being kept in memory."""
    if isinstance(source, mpimr.Dataset):
        return source
    named = isinstance(source, str | os.PathLike | list | tuple)
    return mr.cache(reader(source) if named else source, resident=False)


def draw(path: _plots.PathLike, result: WordCounts, title: str, unit: str) -> None:
    """A bar for each of the commonest words."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    words, counts = result.words[:_MOST_BARS].tolist(), result.counts[:_MOST_BARS]
    figure = Figure(figsize=(8, 1.6 + 0.22 * len(words)), layout="constrained")
    axes = figure.subplots()
    axes.bar_label(axes.barh(range(len(words)), counts), [f"{count:,}" for count in counts], padding=3)
    labels = [repr(word if len(word) <= 48 else f"...{word[-45:]}")[1:-1] for word in words]
    axes.set_yticks(range(len(words)), labels, parse_math=False)
    axes.set(title=title, xlabel=unit, ylim=(max(len(words), 1) - 0.4, -0.6), xmargin=0.15)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    _plots.save(figure, path)
