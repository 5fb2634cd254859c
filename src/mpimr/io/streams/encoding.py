"""Choosing the encoding of a text file: UTF-8, UTF-16, UTF-32 or Windows-1252."""

import codecs
import math

from mpimr._errors import InputError, argument

SAMPLE_BYTES = 64 << 10  # of a large file, from which its encoding is chosen

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}

# An error handler that decodes a stray byte as Windows-1252. It is for files where UTF-8 was a guess:
# one can be ASCII for long before its first accent.
CP1252_FALLBACK = "mpimr-or-cp1252"


def _decode_as_cp1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", "replace"), error.end


codecs.register_error(CP1252_FALLBACK, _decode_as_cp1252)


def codec_name(encoding: str) -> str:
    """Return Python's own name for a text encoding. Raises ``InputError`` if there is none."""
    try:
        name = codecs.lookup(encoding).name
        b" ".decode(name, "ignore")  # refuses codecs that are not text encodings
    except (LookupError, ValueError):
        raise InputError(f"there is no text encoding called {encoding!r}") from None
    return name


def evident_encoding(sample: bytes) -> tuple[str | None, int]:
    """Return the encoding that a file's start leaves no doubt of, and the length of its byte order mark.

    That is the one of the mark or, without a mark, UTF-16 if nearly every other byte is zero. This is not
    left to charset-normalizer, which swaps the byte order of short files and takes binary data for UTF-16.
    """
    for mark, name in _BYTE_ORDER_MARKS.items():
        if sample.startswith(mark):
            return name, len(mark)
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) * 0.4 and min(even, odd) < len(sample) * 0.01:
        return "utf-16-be" if even > odd else "utf-16-le", 0
    return None, 0


def guess_encoding(sample: bytes) -> str:
    """Return the encoding of a file that starts with ``sample``."""
    evident, _ = evident_encoding(sample)
    if evident or sample.isascii():  # most data is ASCII, and so spares each worker the import
        return evident or "utf-8"
    from charset_normalizer import from_bytes

    matches = from_bytes(
        _without_cut_character(sample),
        cp_isolation=["utf_8", "cp1252"],  # offered others, it misreads Windows-1252
        threshold=math.inf,  # or it rejects text that is full of symbols
        preemptive_behaviour=False,  # or it believes a "charset=" in the text
    )
    # Its ranking can put Windows-1252 first for valid UTF-8, which text is hardly ever by chance.
    return "utf-8" if any("utf_8" in match.could_be_from_charset for match in matches) else "cp1252"


def _without_cut_character(sample: bytes) -> bytes:
    """A sample may end inside a UTF-8 character, and would then be taken for another encoding."""
    decoder = codecs.getincrementaldecoder("utf-8")("ignore")
    decoder.decode(sample[-3:])
    incomplete, _ = decoder.getstate()
    return sample.removesuffix(incomplete)


def decode(content: bytes) -> str:
    """Return the text of a whole file, without its byte order mark."""
    return content.decode(guess_encoding(content), CP1252_FALLBACK).removeprefix("\N{BYTE ORDER MARK}")


def refuse_binary(path: str, sample: bytes) -> None:
    """Raise ``InputError`` if a file, in an encoding of single bytes or UTF-8, does not start like text."""
    if b"\0" in sample[: 1 << 10]:
        raise InputError(
            f"{path}: holds binary data in no known format; if it is text, give {argument('encoding')}"
        )
