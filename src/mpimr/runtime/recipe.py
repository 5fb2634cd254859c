"""How each data set was made. A recipe is enough to build its partitions again, on any workers."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from mpimr.io.reader import Plan
from mpimr.runtime import commands
from mpimr.runtime.functions import Function, pack_for_workers
from mpimr.runtime.partition import Outline
from mpimr.runtime.rounds import Rounds, Scatter
from mpimr.transport.link import Message
from mpimr.transport.parcel import Parcel, pack


class Built(NamedTuple):
    """What building tells about each partition. Rows are known for arrays and tables only."""

    outlines: list[Outline]
    rows: list[int | None]
    dropped: int = 0


@dataclass(frozen=True)
class Sourced:
    """Read the pieces of a plan, and pass each through ``load``."""

    plan: Plan
    load: Function | None
    resident: bool

    def build(self, rounds: Rounds, number: int, owners: list[int]) -> Built:
        pieces = [pack_for_workers(piece, "the source") for piece in self.plan.pieces]
        arguments = number, len(pieces), self.resident
        counts = in_order(rounds.ask(commands.READ, arguments, [], deal(pieces, owners, rounds.workers)))
        # Row numbers are known only when all pieces are read, and load may ask for them.
        kept = np.array([rows or 0 for rows, _ in counts])
        seen = kept + [dropped for _, dropped in counts]
        first_rows = np.stack([kept.cumsum() - kept, seen.cumsum() - seen])
        if self.plan.check is not None:
            self.plan.check(int(kept.sum()), int((seen - kept).sum()))
        load = None if self.load is None else rounds.functions.number(self.load)
        outlines = in_order(rounds.ask(commands.LOAD, (number, load), [pack(first_rows)]))
        return Built(outlines, [rows for rows, _ in counts], int((seen - kept).sum()))


@dataclass(frozen=True)
class Derived:
    """Map a function over the partitions of a parent."""

    parent: "Sourced | Derived"
    fn: Function
    broadcast: list[Parcel]
    scatter: list[Parcel] | None

    def build(self, rounds: Rounds, number: int, owners: list[int], parent: int) -> Built:
        """``parent`` is the number under which the workers hold the parent's partitions."""
        scatter = None if self.scatter is None else deal(self.scatter, owners, rounds.workers)
        arguments = parent, rounds.functions.number(self.fn), number
        outlines = in_order(rounds.ask(commands.MAP, arguments, self.broadcast, scatter))
        return Built(outlines, [None] * len(outlines))


Recipe = Sourced | Derived


def deal(parcels: list[Parcel], owners: list[int], workers: int) -> Scatter:
    """Address one parcel a partition to the workers that hold them."""
    scatter: Scatter = [{} for _ in range(workers)]
    for index, (parcel, owner) in enumerate(zip(parcels, owners, strict=True)):
        scatter[owner][index] = parcel
    return scatter


def in_order(replies: list[Message]) -> list[Any]:
    """Join replies whose heads are dicts by partition."""
    merged = {index: value for head, _ in replies for index, value in head.items()}
    return [merged[index] for index in range(len(merged))]
