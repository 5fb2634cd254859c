"""Finding the words of a text, as arrays of keys."""

import unicodedata
from collections.abc import Iterator
from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from mpimr._jit import array, compile_kernel, helper
from mpimr.apps._text import swar

_UNKNOWN, _OTHER, _LETTER, _MARK, _APOSTROPHE = range(5)
_BATCH = 1 << 14  # words, which stay in the cache until they are counted


def words(text: bytes, ascii: bool) -> Iterator[tuple[Any, int]]:
    """Yield ``(word, 1)`` in UTF-8, whole arrays of them where they are short. Only A to Z are lowered."""
    encoded = text + swar.PADDING
    data, classes, at = np.frombuffer(encoded, np.uint8), _classes(ascii), 0
    short, long = np.empty((_BATCH, 2), np.uint64), np.empty((_BATCH // 4, 8), np.uint64)
    spans = np.empty((_BATCH // 16, 2), np.int64)
    while at < len(encoded) - len(swar.PADDING):
        at, shorts, longs, others, unknown = _kernel()(data, at, classes, ascii, short, long, spans)
        yield short[:shorts].view("S16").ravel(), 1
        if longs:
            yield long[:longs].view("S64").ravel(), 1
        for start, stop in spans[:others].tolist():
            yield encoded[start:stop].lower(), 1
        if unknown >= 0:
            _classify(classes, unknown)


@cache
def _classes(ascii: bool) -> NDArray[np.uint8]:
    """The class of each code point. Listing all would take longer than most jobs, so they are learnt."""
    classes = np.full(0x110000, _OTHER, np.uint8) if ascii else np.zeros(0x110000, np.uint8)
    classes[ord("'")] = _APOSTROPHE
    return classes


def _classify(classes: NDArray[np.uint8], point: int) -> None:
    for neighbour in range(point & ~255, (point | 255) + 1):
        category = unicodedata.category(character := chr(neighbour))[0]
        kind = {"L": _LETTER, "M": _MARK}.get(category, _OTHER)
        classes[neighbour] = _APOSTROPHE if character in "'\N{RIGHT SINGLE QUOTATION MARK}" else kind


@helper
def _letters(word: Any) -> Any:
    return swar.between(word | swar.ONES * np.uint64(32), ord("a"), ord("z"))


@helper
def _lowered(text: Any, at: int, count: int) -> Any:
    word = swar.leading(swar.load(text, at), count)
    return word | swar.between(word, ord("A"), ord("Z")) >> np.uint64(2)


@helper
def _decode(text: Any, at: int) -> tuple[Any, Any]:
    """The code point at ``at``, and its length."""
    lead = np.int64(text[at])
    size = 1 + (lead >= 0xC0) + (lead >= 0xE0) + (lead >= 0xF0)
    point = lead if size == 1 else lead & (0x7F >> size)
    for step in range(1, size):
        point = point << 6 | text[at + step] & 0x3F
    return min(point, 0x10FFFF), size  # bytes that are not UTF-8 must not lead outside the classes


def _scan(text: Any, at: int, classes: Any, ascii: bool, short: Any, long: Any, spans: Any) -> Any:
    """Fill the three outputs. Stop when one is full, or before a word with a code point of unknown class."""
    end, shorts, longs, others = len(text) - len(swar.PADDING), 0, 0, 0
    while at < end and shorts < len(short) and longs < len(long) and others < len(spans):
        word = swar.load(text, at)
        skipped = swar.first_selected(_letters(word) | word & swar.TOP_BITS)
        at += skipped
        if skipped == 8:
            continue
        start = at
        while True:
            run = swar.first_selected(~_letters(swar.load(text, at)) & swar.TOP_BITS)
            at += run
            if run == 8:
                continue
            byte = text[np.uint64(at)]
            if byte < 0x80 and byte != ord("'"):
                break
            point, size = _decode(text, at)
            kind = classes[point]
            if kind == _APOSTROPHE and at > start:  # inner, if a letter follows
                point, _ = _decode(text, at + size)
                follows = classes[point] if point >= 0x80 else _LETTER if 97 <= point | 32 <= 122 else _OTHER
                kind = _LETTER if ascii else _OTHER if follows > _LETTER else follows
            if kind == _UNKNOWN:
                return start, shorts, longs, others, point
            if kind == _LETTER or (kind == _MARK and at > start):
                at += size
            else:
                if at == start:
                    at = start = at + size
                break
        length = at - start
        if length <= 16:
            row = np.uint64(shorts)
            short[row, 0], short[row, 1] = (
                _lowered(text, start, length),
                _lowered(text, start + 8, length - 8),
            )
            shorts += length > 0
        elif length <= 64:
            for part in range(8):
                long[longs, part] = _lowered(text, start + 8 * part, length - 8 * part)
            longs += 1
        else:
            spans[others, 0], spans[others, 1] = start, at
            others += 1
    return at, shorts, longs, others, -1


@cache
def _kernel() -> Any:
    keys = array(np.uint64, 2, writable=True)
    inputs = array(np.uint8, 1), numba.int64, array(np.uint8, 1), numba.boolean
    return compile_kernel(_scan, *inputs, keys, keys, array(np.int64, 2, writable=True))
