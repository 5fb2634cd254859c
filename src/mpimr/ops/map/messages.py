"""The commands of ``map`` and ``collect``."""

from dataclasses import dataclass

from mpimr.ops.base import PartitionsKept
from mpimr.protocol import Command, PartitionValues, TaskCommand


@dataclass
class Map(TaskCommand[PartitionValues]):
    """Apply the function to each partition, and reply with the results."""


@dataclass
class MapAndKeep(TaskCommand[PartitionsKept]):
    """Apply the function to each partition, and keep the results as the data set ``target``."""

    target: int


@dataclass
class Fetch(Command[PartitionValues]):
    """Reply with these partitions."""

    dataset: int
    indices: range
