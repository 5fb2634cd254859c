"""A Bloom filter of lines, with one hash function.

String match uses it to skip the lines that cannot be in a set, without making a Python object of each.
"""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from mpimr._jit import array, compile_kernel
from mpimr.apps._text import swar

_NEWLINE = ord("\n")
_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)


def build_filter(lines: list[bytes]) -> NDArray[np.uint8]:
    """Return a bit array with a bit set for each line. At most about one other line in 64 passes it."""
    bits = np.zeros(8 << max(len(lines), 1024).bit_length(), np.uint8)
    _run(b"\n".join(lines), bits, insert=True)
    return bits


def candidates(text: bytes, bits: NDArray[np.uint8]) -> list[bytes]:
    """Return the lines of ``text`` that pass the filter."""
    return _run(text, bits, insert=False).tobytes().split(b"\n")[:-1]


def _run(text: bytes, bits: NDArray[np.uint8], insert: bool) -> NDArray[np.uint8]:
    data = np.frombuffer(b"".join([text, b"\n", swar.PADDING]), np.uint8)
    passed = np.empty_like(data)
    return passed[: _kernel()(data, bits, bits if insert else passed, insert)]


def _scan(text: Any, bits: Any, out: Any, insert: bool) -> int:
    """Copy the lines whose bits are set to ``out``, and return their total length.

    With ``insert``, set the bit of each line in ``out`` instead.
    """
    end, position, filled = len(text) - len(swar.PADDING), 0, 0
    shift = np.uint64(61 - int(np.log2(len(bits)) + 0.5))  # leaves the number of a bit
    while position < end:
        start, line_hash, run = position, np.uint64(0), 8
        while run == 8:
            word = swar.load(text, position)
            run = swar.first_selected(swar.between(word, _NEWLINE, _NEWLINE))
            line_hash ^= swar.leading(word, run)
            line_hash = (line_hash ^ line_hash >> np.uint64(32)) * _MULTIPLIER
            position += run
        position += 1
        byte, bit = (
            line_hash >> shift >> np.uint64(3),
            np.uint8(1) << np.uint8(line_hash >> shift & np.uint64(7)),
        )
        if insert:
            out[byte] |= bit
        elif bits[byte] & bit:
            for source in range(start, position):
                out[filled] = text[source]
                filled += 1
    return filled


@cache
def _kernel() -> Any:
    read_only = array(np.uint8, 1)
    return compile_kernel(_scan, read_only, read_only, array(np.uint8, 1, writable=True), numba.boolean)
