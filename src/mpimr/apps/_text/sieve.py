"""Passing over the lines that cannot be in a set, without making a Python object of each."""

from functools import cache
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from mpimr._jit import array, compile_kernel
from mpimr.apps._text import swar

_MULTIPLIER = np.uint64(0x9E37_79B9_7F4A_7C15)


def sieve_for(lines: list[bytes]) -> NDArray[np.uint8]:
    """Bits, set at the hash of each line: so few that about one other line in 64 gets through."""
    sieve = np.zeros(8 << max(len(lines), 1024).bit_length(), np.uint8)
    _sift(b"\n".join(lines), sieve, learn=True)
    return sieve


def candidates(text: bytes, sieve: NDArray[np.uint8]) -> list[bytes]:
    return _sift(text, sieve, learn=False).tobytes().split(b"\n")[:-1]


def _sift(text: bytes, sieve: NDArray[np.uint8], learn: bool) -> NDArray[np.uint8]:
    data = np.frombuffer(b"".join([text, b"\n", swar.PADDING]), np.uint8)
    passed = np.empty_like(data)
    return passed[: _kernel()(data, sieve, sieve if learn else passed, learn)]


def _scan(text: Any, sieve: Any, out: Any, learn: bool) -> int:
    """Copy the lines whose bits are set to ``out``, and return their length; or ``learn``: set them there."""
    end, at, filled = len(text) - len(swar.PADDING), 0, 0
    shift = np.uint64(61 - int(np.log2(len(sieve)) + 0.5))
    while at < end:
        start, mixed, run = at, np.uint64(0), 8
        while run == 8:
            word = swar.load(text, at)
            run = swar.first_selected(swar.between(word, 10, 10))
            mixed ^= swar.leading(word, run)
            mixed = (mixed ^ mixed >> np.uint64(32)) * _MULTIPLIER
            at += run
        at += 1
        byte, bit = mixed >> shift >> np.uint64(3), np.uint8(1) << np.uint8(mixed >> shift & np.uint64(7))
        if learn:
            out[byte] |= bit
        elif sieve[byte] & bit:
            for position in range(start, at):
                out[filled] = text[position]
                filled += 1
    return filled


@cache
def _kernel() -> Any:
    given = array(np.uint8, 1)
    return compile_kernel(_scan, given, given, array(np.uint8, 1, writable=True), numba.boolean)
