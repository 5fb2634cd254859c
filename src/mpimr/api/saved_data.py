"""How a checkpoint saves and restores data sets, variables and other objects with private attributes.

The tuples that ``substitute`` returns are part of the checkpoint format. Add new kinds or new keys, and go
on restoring the old ones.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from mpimr.api.dataset import Dataset
from mpimr.api.handle import ArrayHandle
from mpimr.api.profile import Profile
from mpimr.api.variable import Variable
from mpimr.checkpoint.manager import ReleasedError
from mpimr.checkpoint.names import belongs_to_mpimr
from mpimr.driver.input_server import InputServer
from mpimr.io.reader import Block, Plan
from mpimr.ops.load.driver import Sourced
from mpimr.ops.shuffle.program import Program
from mpimr.ops.shuffle.spec import Spec
from mpimr.worker.task import task

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

# The attributes of a partition's task, by the names under which they are saved.
_TASK_ATTRIBUTES = {
    "source": "source",
    "first_row": "first_row",
    "is_empty": "_vacant",
    "rows": "_rows",
    "first_input_row": "_first_input_row",
    "dropped_rows": "_dropped",
}


class DriverAccess:
    """The ``RunAccess`` of a driver, for its ``CheckpointManager``."""

    def __init__(self, driver: "Driver") -> None:
        self._driver = driver
        self.reproducible = driver.reproducible

    def note(self, message: str) -> None:
        self._driver.note(message)

    def warn(self, message: str) -> None:
        self._driver.warn(message)

    def scan(self, fn: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        return self._driver._scan(fn, items)

    def substitute(self, obj: Any) -> tuple[Any, ...] | None:
        if isinstance(obj, Dataset):
            return "partitions", self._fetch_partitions(obj), _details_of(obj)
        if isinstance(obj, ArrayHandle):
            return ("fetched handle", obj.collect()) if obj.dataset is None else ("handle", obj.dataset)
        if isinstance(obj, Variable):
            return "variable", obj.collect()
        if isinstance(obj, Profile):
            return "profile", obj.seconds, obj.ranks
        if type(obj) is Program:
            return "program", obj._arguments
        return None

    def restore(self, saved: tuple[Any, ...]) -> Any:
        match saved:
            case "partitions", partitions, details:
                return self._restore_dataset(partitions, details)
            case "handle", data:
                return data.as_array()
            case "fetched handle", array:
                handle = ArrayHandle.__new__(ArrayHandle)
                handle._data, handle._fetched = None, array
                handle.shape, handle.dtype = array.shape, array.dtype
                return handle
            case "variable", array:
                return self._driver.variable(array)
            case "profile", seconds, ranks:
                return Profile(InputServer(), seconds, ranks)
            case "program", arguments:
                return Program(*arguments)
        raise ValueError(f"a checkpoint cannot hold a {saved[0]}")

    def _fetch_partitions(self, data: Dataset) -> list[tuple[Any, ...]]:
        """Return each partition's value, the attributes of its task, and its size."""
        if data._released:
            raise ReleasedError
        fetched = zip(data.map(_with_task_attributes), data._outlines, strict=True)
        partitions = [(value, attributes, outline.nbytes) for (value, attributes), outline in fetched]
        if self._driver._survival.crew is not None:  # a lost partition can now be had without its ancestors
            load = self._driver._rounds.functions.snapshot(_load_partition)
            data._lineage.start_from(Sourced(_plan_of(partitions), load, True, "static"))
        return partitions

    def _restore_dataset(self, partitions: list[tuple[Any, ...]], details: dict[str, Any]) -> Dataset:
        data = self._driver._build(_plan_of(partitions), _load_partition, True, "static")
        if details["is_keyed"]:  # of the shuffle that placed the keys, only the partitioner is still needed
            data._keyed_by = Spec(dict, None, None, details["partitioner"], len(partitions), [], None, False)
        data._is_keyed, data._ids = details["is_reduced"], details["ids"]
        data._held.all_vacant = details["all_empty"]
        return data


def _details_of(data: Dataset) -> dict[str, Any]:
    partitioner = None if data._keyed_by is None else data._keyed_by.live_partitioner()
    is_internal = belongs_to_mpimr(partitioner)  # of a built-in job, whose keys are no business of the user's
    return {
        "is_keyed": data._keyed_by is not None and not is_internal,  # whether a dict can be scattered over it
        "partitioner": None if is_internal else partitioner,
        "is_reduced": data._is_keyed,  # whether its partitions are the results of reducers
        "ids": data.ids,
        "all_empty": data._held.all_vacant,
    }


class _SavedPiece(NamedTuple):
    """A piece of a plan that carries a saved partition."""

    value: Any
    task_attributes: dict[str, Any]
    size: int
    source: None = None  # no file is needed

    def read(self) -> Block:
        return Block((self.value, self.task_attributes))


def _plan_of(partitions: list[tuple[Any, ...]]) -> Plan:
    return Plan([_SavedPiece(*partition) for partition in partitions])


def _with_task_attributes(value: Any) -> tuple[Any, dict[str, Any]]:
    return value, {name: getattr(task(), attribute) for name, attribute in _TASK_ATTRIBUTES.items()}


def _load_partition(saved: tuple[Any, dict[str, Any]]) -> Any:
    value, attributes = saved
    for name, attribute in _TASK_ATTRIBUTES.items():
        setattr(task(), attribute, attributes[name])
    return value
