"""The commands of ``cache``.

Reading and loading are two rounds, because the user's ``load`` may ask for its partition's row numbers, which
are known only when all pieces have been read.
"""

from dataclasses import dataclass

from mpimr.ops.base import PartitionsKept
from mpimr.protocol import Command, Reply
from mpimr.worker.partition import RowCounts, RowNumbering


@dataclass
class PiecesRead(Reply):
    """The rows of each piece, by partition."""

    rows: dict[int, RowCounts]


@dataclass
class Read(Command[PiecesRead]):
    """Make a partition of each piece that is scattered with this command."""

    dataset: int
    partitions: int  # of the whole data set
    resident: bool
    count_rows: bool


@dataclass
class Load(Command[PartitionsKept]):
    """Give each partition its row numbers, and pass it through the user's ``load`` function, if any."""

    dataset: int
    function: int | None
    numbering: RowNumbering | None


@dataclass
class LoadOnDemand(Command[Reply]):
    """For a dynamic schedule: the same as ``Load``, but done to each piece as the driver assigns it."""

    dataset: int
    partitions: int
    function: int | None
    numbering: RowNumbering | None
