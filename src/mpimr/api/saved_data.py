"""Data sets and variables in the state of a loop."""

import weakref
from typing import TYPE_CHECKING, Any, NamedTuple

from mpimr.api.dataset import Dataset
from mpimr.api.handle import ArrayHandle
from mpimr.api.variable import Variable
from mpimr.io.reader import Block, Plan
from mpimr.ops.load.driver import Sourced
from mpimr.worker.task import task

if TYPE_CHECKING:
    from mpimr.api.driver import Driver


_OF_THE_TASK = "source", "first_row", "_vacant", "_rows", "_first_input_row", "_dropped"


class ReleasedError(Exception):
    """A step has released a data set of the state before it, which therefore cannot be saved."""


class _Piece(NamedTuple):
    value: Any
    task: dict[str, Any]
    size: int
    source: None = None  # no file is needed

    def read(self) -> Block:
        return Block((self.value, self.task))


class SavedData:
    """One made outside any loop is made again on a resume. Of others, the partitions are saved."""

    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self._remade: list[weakref.ref[Dataset]] = []
        self._places: weakref.WeakKeyDictionary[Dataset, int] = weakref.WeakKeyDictionary()

    def made_by_main(self, data: Dataset) -> None:
        self._places[data] = len(self._remade)
        self._remade.append(weakref.ref(data))

    def stand_in(self, obj: Any) -> Any:
        if isinstance(obj, ArrayHandle) and obj.dataset is not None:
            return "handle", obj.dataset
        if isinstance(obj, Variable):
            return "variable", obj.collect()
        if not isinstance(obj, Dataset):
            return None
        if obj in self._places:
            return "remade", self._places[obj]
        if obj._released:
            raise ReleasedError
        pieces = [(*own, outline.nbytes) for own, outline in zip(obj.map(_whole), obj._outlines, strict=True)]
        if self._driver._survival.crew is not None:  # cut a long chain short
            obj._lineage.start_from(self._recipe(pieces))
        return "partitions", pieces, obj._keyed_by, obj._is_keyed, obj.ids, obj._held.all_vacant

    def revive(self, saved: Any) -> Any:
        kind, first, *rest = saved
        if kind == "handle":
            return first.as_array()
        if kind == "variable":
            return self._driver.variable(first)
        if kind == "remade":
            if (data := self._remade[first]()) is None:
                raise RuntimeError("the saved state has a data set that main no longer refers to")
            return data
        data = self._driver._build(self._recipe(first).plan, _restore, True, "static")
        data._keyed_by, data._is_keyed, data._ids, data._held.all_vacant = rest
        return data

    def _recipe(self, saved: list[tuple[Any, ...]]) -> Sourced:
        load = self._driver._rounds.functions.snapshot(_restore)
        return Sourced(Plan([_Piece(*piece) for piece in saved]), load, True, "static")


def _whole(value: Any) -> tuple[Any, dict[str, Any]]:
    return value, {name: getattr(task(), name) for name in _OF_THE_TASK}


def _restore(whole: tuple[Any, dict[str, Any]]) -> Any:
    value, fields = whole
    for name, field in fields.items():
        setattr(task(), name, field)
    return value
