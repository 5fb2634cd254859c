"""Shuffles whose keys are the numbers of blocks, with a reducer for each."""

from typing import Any


def own_reducer(block: int, _: int) -> int:
    return block


def only_value(reduced: dict[int, Any]) -> Any:
    (value,) = reduced.values()
    return value
