"""Where each data set came from, and building its lost partitions again."""

import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from mpimr import protocol
from mpimr.driver.partition_map import NOWHERE, PartitionMap
from mpimr.ops.load.driver import Derived, Recipe, Shuffled, Sourced
from mpimr.ops.shuffle import driver
from mpimr.serialize.payload import serialize


@dataclass(eq=False)
class Lineage:
    """It outlives its data set, for as long as any that was made from it lives."""

    recipe: Recipe
    parents: list["Lineage"]  # of a shuffle: what was mapped, and perhaps the reducers' own data
    number: int
    partitions: int = 0
    numbering: Any = None  # of a table's rows
    variables: list[Any] = field(default_factory=list)  # that the recipe names, and the workers must keep
    _held: "weakref.ref[PartitionMap] | None" = field(default=None, repr=False)

    def built(self, held: PartitionMap, numbering: Any) -> None:
        self.partitions, self.numbering, self._held = len(held.owners), numbering, weakref.ref(held)

    def start_from(self, recipe: Sourced) -> None:
        """Forget the ancestors, as these pieces hold the partitions."""
        self.recipe, self.parents, self.numbering, self.variables = recipe, [], None, []

    @property
    def held(self) -> PartitionMap | None:
        """Where its partitions are, if the workers still keep them."""
        held = self._held and self._held()
        return held if held and held.pool is None and not held.released else None


def mend(target: Lineage, hosts: Callable[[], list[str]], numbers: Iterator[int], memory: int | None) -> None:
    """Build the lost partitions of a data set, and those of its ancestors that they are made from."""
    assert target.held is not None
    rounds, wanted = target.held.rounds, _wanted(target)
    readers = Counter(parent for node in wanted if wanted[node] for parent in node.parents)
    whole = {node: node.held for node in wanted}
    scrap: list[PartitionMap] = []

    def temporary(owners: list[int]) -> PartitionMap:
        scrap.append(PartitionMap(rounds, next(numbers), owners))
        return scrap[-1]

    def part_of(node: Lineage, indices: set[int]) -> PartitionMap:
        source = whole[node]
        assert source is not None
        part = temporary([owner if at in indices else NOWHERE for at, owner in enumerate(source.owners)])
        part.ask(protocol.BORROW, (source.number,), [serialize(sorted(indices))])
        return part

    try:
        for node in sorted(filter(wanted.get, wanted), key=lambda node: node.number):
            recipe, indices, new = node.recipe, wanted[node], temporary([])
            if isinstance(recipe, Sourced):
                recipe.rebuild(new, indices, node.numbering, hosts)
            elif isinstance(recipe, Derived):
                recipe.build(new, part_of(node.parents[0], indices))
            else:
                parent, reducers = whole[node.parents[0]], [part_of(own, indices) for own in node.parents[1:]]
                assert parent is not None
                driver.keep(recipe.spec, parent, next(iter(reducers), None), memory, new, indices)
            if (live := node.held) is not None:
                live.ask(protocol.BORROW, (new.number,), [serialize(sorted(indices))])
                live.owners = [max(old, own) for old, own in zip(live.owners, new.owners, strict=True)]
            whole[node] = live or new
            readers.subtract(node.parents)
            for parent_node in node.parents:
                if not readers[parent_node] and (done := whole[parent_node]) and done is not parent_node.held:
                    done.release()
            for own in scrap:
                if own is not whole[node] and own not in whole.values():
                    own.release()
            scrap = [own for own in scrap if not own.released]
    finally:
        for own in scrap:
            own.release()


def _wanted(target: Lineage) -> dict[Lineage, set[int]]:
    """The partitions to build of each ancestor. Chains may be long, so this does not recurse."""
    wanted: dict[Lineage, set[int]] = {}
    waiting = {target: set[int]()}
    while waiting:
        node = max(waiting, key=lambda node: node.number)  # all that need it come later than it
        needed, held = waiting.pop(node), node.held
        wanted[node] = needed if held is None else {at for at, owner in enumerate(held.owners) if owner < 0}
        for position, parent in enumerate(node.parents if wanted[node] else ()):
            everything = position == 0 and isinstance(node.recipe, Shuffled)
            waiting.setdefault(parent, set()).update(range(parent.partitions) if everything else wanted[node])
    return wanted
