"""SIMD within a register (SWAR): kernels handle eight bytes of text at a time, in one 64-bit *word*.

The first byte of the text is the word's lowest. A *mask* is a word that has the top bit of each byte that
it selects.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from mpimr._jit import helper
from mpimr._simd import Lowering, intrinsic, item_pointer

PADDING = bytes(72)  # appended to a text, so that loads may run past its end

ONES = np.uint64(0x0101_0101_0101_0101)  # 1 in each byte
TOP_BITS = np.uint64(0x8080_8080_8080_8080)  # the mask of all bytes


@intrinsic
def load(_: Any, text: Any, offset: Any) -> Lowering:
    """Return the word at any offset in an array of bytes. The offset is not checked."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = item_pointer(context, builder, text, values[0], values[1], ir.IntType(64))
        return builder.load(address, align=1)

    return types.uint64(text, offset), codegen


@intrinsic
def first_selected(_: Any, mask: Any) -> Lowering:
    """Return the position of the first byte that a mask selects, or 8 if it selects none."""

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        trailing_zeros = builder.cttz(values[0], ir.IntType(1)(0))
        return builder.lshr(trailing_zeros, ir.IntType(64)(3))

    return types.int64(types.uint64), codegen


@helper
def between(word: Any, low: int, high: int) -> Any:
    """Return the mask of the bytes whose values are from ``low`` to ``high``, which are both ASCII."""
    low_bits = word & ~TOP_BITS  # so that no sum carries into the next byte
    mask = low_bits + ONES * np.uint64(128 - low)  # the top bit is set from low up
    mask &= ~(low_bits + ONES * np.uint64(127 - high))  # and cleared above high
    return mask & ~word & TOP_BITS


@helper
def leading(word: Any, count: int) -> Any:
    """Return the first ``count`` bytes of a word, and zeros after them. ``count`` may lie outside 0 to 8."""
    half_shift = np.uint64(4 * min(max(count, 0), 8))  # one shift by 64 bits would be undefined
    return word & ~(~np.uint64(0) << half_shift << half_shift)
