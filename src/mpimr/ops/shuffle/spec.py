"""The arguments of one ``map_reduce``."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from mpimr.ops.fold.schema import Op
from mpimr.ops.shuffle.program import Program
from mpimr.ops.shuffle.routing import Partitioner
from mpimr.serialize.functions import Function, FunctionRegistry, FunctionSnapshot
from mpimr.serialize.payload import Payload, copy_payload, deserialize_writable

Reduction = Callable[..., Any] | Op | None


@dataclass(frozen=True)
class Spec:
    map: Function
    reduce: Function | Op | None
    combiner: Function | Op | None
    partitioner: Function | None
    count: int  # of reducers
    broadcast: list[Payload]
    scatter: list[Payload] | None
    as_arrays: bool

    def checked(self) -> "Spec":
        """Refuse what is no function, and give external programs their roles."""
        if not (self.partitioner is None or callable(self.partitioner)):
            raise TypeError(f"partitioner must be a function of (key, partitions), not {self.partitioner!r}")
        reduce, combiner = _reduction("reduce", self.reduce), _reduction("combiner", self.combiner)
        return dataclasses.replace(
            self,
            map=self.map._pairs if isinstance(self.map, Program) else self.map,
            reduce=reduce,
            combiner=reduce if combiner is None and isinstance(reduce, Op) else combiner,
        )

    def frozen(self, shipper: FunctionRegistry) -> "Spec":
        """A copy for a recipe, which later changes to the caller's values do not reach."""
        functions = {name: getattr(self, name) for name in ("map", "reduce", "combiner", "partitioner")}
        fixed: dict[str, Any] = {
            name: shipper.snapshot(fn, for_later=name == "partitioner")
            for name, fn in functions.items()
            if callable(fn)
        }
        scatter = None if self.scatter is None else [copy_payload(item) for item in self.scatter]
        return dataclasses.replace(
            self, broadcast=[copy_payload(p) for p in self.broadcast], scatter=scatter, **fixed
        )

    def live_partitioner(self) -> Partitioner | None:
        """The partitioner, for use on the driver."""
        fn = self.partitioner
        return deserialize_writable(fn.payload) if isinstance(fn, FunctionSnapshot) else fn


def _reduction(name: str, given: Any) -> Function | Op | None:
    if given in (sum, min, max):
        raise TypeError(
            f"{name} is called with (key, values); for {given.__name__}, use mpimr.{given.__name__.upper()}"
        )
    if not (given is None or callable(given) or isinstance(given, Op)):
        raise TypeError(
            f"{name} must be a function of (key, values), mpimr.SUM, MIN, MAX or None, not {given!r}"
        )
    return given._reduce if isinstance(given, Program) else given
