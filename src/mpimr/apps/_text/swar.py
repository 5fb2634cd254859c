"""Eight bytes at a time in one 64-bit word, for kernels. A mask has the top bit of each byte it picks."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from mpimr._jit import helper

PADDING = bytes(72)  # after a text, so that loads may run past its end

ONES = np.uint64(0x0101_0101_0101_0101)
TOPS = np.uint64(0x8080_8080_8080_8080)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, text: Any, offset: Any) -> Any:
    """The word at any offset of an array of bytes, unchecked. The first byte is the lowest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), ir.IntType(64).as_pointer())
        return builder.load(address, align=1)

    return types.uint64(text, offset), build


@intrinsic  # type: ignore[untyped-decorator]
def first(_: Any, mask: Any) -> Any:
    """The position of the first byte that a mask picks; 8 if none."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.lshr(builder.cttz(arguments[0], ir.IntType(1)(0)), ir.IntType(64)(3))

    return types.int64(types.uint64), build


@helper
def between(word: Any, low: int, high: int) -> Any:
    """The mask of the bytes from ``low`` to ``high``, which are both ASCII."""
    seven = word & ~TOPS
    return (seven + ONES * np.uint64(128 - low)) & ~(seven + ONES * np.uint64(127 - high)) & ~word & TOPS


@helper
def leading(word: Any, count: int) -> Any:
    """The first ``count`` bytes, and zeros after. ``count`` may lie outside 0 to 8."""
    bits = np.uint64(4 * min(max(count, 0), 8))
    return word & ~(~np.uint64(0) << bits << bits)
