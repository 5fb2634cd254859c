"""How each data set was made. With those of its parents, a recipe can build it again on any workers."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr import protocol
from mpimr._errors import InputError
from mpimr.driver.partition_map import NOWHERE, PartitionMap, Pool, in_order
from mpimr.driver.placement import Schedule, choices_for, place
from mpimr.io.nodes import holders
from mpimr.io.reader import Plan
from mpimr.ops.shuffle.spec import Spec
from mpimr.serialize.functions import Function, serialize_for_workers
from mpimr.serialize.payload import Payload, copy_payload, serialize
from mpimr.worker.partition import Outline


def stamps_of(plan: Plan) -> dict[str, Any]:
    """The size and the time of change of each file that the driver can see."""
    stamps = {}
    for path in {piece.source for piece in plan.pieces if piece.source and not holders(piece.source)}:
        with suppress(OSError):
            stamps[path] = (status := os.stat(path)).st_size, status.st_mtime_ns
    return stamps


class Built(NamedTuple):
    """What building tells about each partition.

    Rows are known for arrays and tables only, and outlines only where the partitions are resident.
    """

    outlines: list[Outline] | None
    rows: list[int] | None = None
    dropped: int = 0
    numbering: NDArray[Any] | None = None  # see Partition.load


@dataclass(frozen=True)
class Sourced:
    """Read the pieces of a plan, and pass each through ``load``."""

    plan: Plan
    load: Function | None
    resident: bool
    schedule: Schedule
    stamps: dict[str, Any] = field(default_factory=dict)  # of its files, where it may be built again

    def build(self, held: PartitionMap, hosts: Callable[[], list[str]]) -> Built:
        plan, rounds = self.plan, held.rounds
        choices = choices_for(plan, rounds.workers, hosts)
        held.owners = place(plan, self.schedule, choices, rounds.workers, rounds.reproducible)
        held.sources = [piece.source for piece in plan.pieces]
        offered = rounds.supply.offer(held.number, plan, self.resident)
        pieces = [serialize_for_workers(piece, "the source") for piece in offered]
        pulled = self.schedule == "dynamic" and rounds.workers > 1
        rows, dropped = None, 0
        numbering = None
        tabular = plan.row_shape is not None
        if tabular or not pulled:
            replies = held.ask(protocol.READ, (len(pieces), self.resident, tabular), [], pieces)
        if tabular:  # row numbers are known only when all pieces are read, and load may ask for them
            kept, lost = np.array(in_order(head for head, _ in replies)).T
            numbering = np.column_stack([kept, kept.cumsum() - kept, (kept + lost).cumsum() - kept - lost])
            rows, dropped = kept.tolist(), int(lost.sum())
            if plan.check is not None:
                plan.check(int(kept.sum()), dropped)
        load = None if self.load is None else rounds.functions.number(self.load)
        replies = held.ask(protocol.LOAD, (load, len(pieces) if pulled else None), [serialize(numbering)])
        if pulled:
            by_size = sorted(range(len(pieces)), key=lambda index: -plan.pieces[index].size)
            order = range(len(pieces)) if plan.sequential else by_size
            held.pool = Pool([copy_payload(piece) for piece in pieces], choices, order)
        return Built(
            in_order(head for head, _ in replies) if self.resident else None, rows, dropped, numbering
        )

    def rebuild(
        self, held: PartitionMap, indices: set[int], numbering: Any, hosts: Callable[[], list[str]]
    ) -> None:
        """Build only some partitions, whose rows have been numbered before."""
        rounds, pieces = held.rounds, self.plan.pieces
        some = replace(self.plan, pieces=[pieces[index] for index in sorted(indices)])
        for path, stamp in stamps_of(some).items():
            if self.stamps.get(path, stamp) != stamp:
                raise InputError(f"{path}: has changed, so a lost partition cannot be read from it again")
        choices = choices_for(some, rounds.workers, hosts)
        owners = dict(
            zip(
                sorted(indices),
                place(some, "static", choices, rounds.workers, rounds.reproducible),
                strict=True,
            )
        )
        held.owners = [owners.get(index, NOWHERE) for index in range(len(pieces))]
        payloads = [serialize(piece if index in indices else None) for index, piece in enumerate(pieces)]
        held.ask(protocol.READ, (len(pieces), self.resident, False), [], payloads)
        load = None if self.load is None else rounds.functions.number(self.load)
        held.ask(protocol.LOAD, (load, None), [serialize(numbering)])

    def deal_again(self, held: PartitionMap, hosts: Callable[[], list[str]]) -> None:
        """Let the workers that are left draw from the pool of a dynamic data set."""
        assert held.pool is not None
        held.pool = replace(held.pool, choices=choices_for(self.plan, held.rounds.workers, hosts))
        held.owners = [0] * len(held.owners)


@dataclass(frozen=True)
class Derived:
    """Map a function over the partitions of a parent."""

    fn: Function
    broadcast: list[Payload]
    scatter: list[Payload] | None

    def build(self, held: PartitionMap, parent: PartitionMap) -> Built:
        arguments = held.rounds.functions.number(self.fn), held.number
        replies = parent.ask(protocol.MAP, arguments, self.broadcast, self.scatter)
        held.owners, held.sources = list(parent.owners), parent.sources
        return Built(in_order(head for head, _ in replies))


@dataclass(frozen=True)
class Shuffled:
    """Map a parent to pairs, and reduce them by key, perhaps beside the partitions of a second."""

    spec: Spec


Recipe = Sourced | Derived | Shuffled
