"""``mpimr.apps.wordcount``."""

from collections.abc import Iterator
from typing import Any

import mpimr
from mpimr.apps import _plots
from mpimr.apps._text.counts import WordCounts, draw, one_pass, ranked


def wordcount(
    mr: "mpimr.Driver", text: Any, *, ascii: bool = False, plot: _plots.PathLike | None = None
) -> WordCounts:
    """Count the words of ``text``: paths, a reader from ``mpimr.io.text``, or a ``Dataset`` of strings.

    A word is a letter followed by letters, combining marks, and apostrophes that a letter follows. It is
    put in lower case, and a typographic apostrophe counts as a plain one. With ``ascii``, a word is
    ``[A-Za-z][A-Za-z']*``. ``plot`` names a picture to draw. Raises ``InputError``.
    """
    _plots.check(plot)
    data = one_pass(mr, text, mpimr.io.text)
    _plots.check(plot, data.sources)
    result = ranked(_in_lower_case(data.map_reduce(_words, mpimr.SUM, bool(ascii))))
    if plot is not None:
        draw(plot, result, f"{result.counts.sum():,} words, {len(result.words):,} distinct", "occurrences")
    return result


def _words(text: str, ascii: bool) -> Iterator[tuple[Any, int]]:
    from mpimr.apps._text import tokens  # which loads numba, and the driver has no use for that

    if not isinstance(text, str):
        raise mpimr.InputError(f"wordcount needs partitions of text, not of {type(text).__name__}")
    return tokens.words(text, ascii)


def _in_lower_case(spellings: dict[bytes, int]) -> dict[str, int]:
    """Unicode's rules for case need the whole word, so they are applied last, once to each spelling."""
    text = b"\n".join(spellings).decode().lower().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
    counts: dict[str, int] = {}
    for word, count in zip(text.split("\n") if spellings else [], spellings.values(), strict=True):
        counts[word] = counts.get(word, 0) + count
    return counts
