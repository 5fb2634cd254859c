"""Finding out how a text file is encoded."""

import codecs
import dataclasses
from typing import NamedTuple

from mpimr._errors import InputError
from mpimr.io.streams import Stream

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
# In these, a byte below 128 is always the ASCII character, so they can be cut and parsed as they are.
_ASCII_SAFE = ("utf-8", "utf-8-sig", "ascii", "cp1252", "iso8859-1", "iso8859-15")


class Text(NamedTuple):
    stream: Stream
    encoding: str  # of the stream's bytes
    start: int  # where they begin, after a byte order mark


def as_text(stream: Stream, encoding: str | None) -> Text:
    sample = stream.read(0, 64 << 10)
    try:
        name = codecs.lookup(encoding or _guess(sample)).name
        b" ".decode(name, "ignore")  # refuses codecs that are not text encodings
    except LookupError:
        raise InputError(f"{stream.path}: there is no text encoding called {encoding!r}") from None
    if name not in _ASCII_SAFE:
        stream, name = dataclasses.replace(stream, recode=name), "utf-8"
        sample = stream.read(0, 1 << 10)
    if b"\0" in sample[: 1 << 10]:
        raise InputError(
            f"{stream.path}: holds binary data in no known format; if it is text, give --encoding"
        )
    return Text(stream, name, len(codecs.BOM_UTF8) if sample.startswith(codecs.BOM_UTF8) else 0)


def _guess(sample: bytes) -> str:
    for mark, name in _MARKS.items():
        if sample.startswith(mark):
            return name
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) * 0.4 and min(even, odd) == 0:  # UTF-16 without its mark
        return "utf-16-be" if even else "utf-16-le"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"
