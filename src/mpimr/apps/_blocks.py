"""Helpers for a shuffle whose keys are block numbers, and which has one reducer for each block."""

from typing import Any


def block_partitioner(block: int, _: int) -> int:
    """The partitioner of such a shuffle: block i goes to reducer i."""
    return block


def only_value(reduced: dict[int, Any]) -> Any:
    """Return the value of a reducer's only key."""
    (value,) = reduced.values()
    return value
