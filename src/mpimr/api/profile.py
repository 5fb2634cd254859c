"""What ``Driver.profile`` measures."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any

from mpimr.driver.input_server import InputServer

_DRIVER_PARTS = "read", "fill", "drain", "write", "compute", "sync", "idle"
_POOL_PARTS = tuple(
    f"{pool}_{way}" for pool in ("input", "intermediate", "output") for way in ("read", "write")
)
_WORKER_PARTS = "map", "reduce", *_POOL_PARTS, "sync", "idle"
_FOR_THE_DRIVER = {"input_write": "fill", "input_read": "drain", "output_read": "drain"}


@dataclass(frozen=True)
class RankProfile:
    """One rank's part of a ``Profile``."""

    seconds: dict[str, float]
    """By part. The driver's are read, fill, drain, write, compute, sync and idle. A worker's are map,
    reduce, sync, idle, and a read and a write of each pool, such as ``input_read``."""
    handled: dict[str, int]
    """The bytes that each part read from a pool or wrote to one. What is used in place counts once."""
    sent: int
    """The bytes that went from this rank's memory to another's, whichever rank moved them."""
    received: int
    windows: dict[str, int]
    """The size of this rank's part of the input, the intermediate and the output window."""


@dataclass
class Profile:
    """The measurements of one ``with mr.profile()`` block, complete when it has ended."""

    _supply: InputServer = field(repr=False, compare=False)
    seconds: float = 0.0
    ranks: list[RankProfile] = field(default_factory=list)
    """The driver, and then the workers. Only a share scheme measures them: else the list is empty."""

    def writing(self) -> AbstractContextManager[None]:
        """Count a block as the driver's ``write``, apart from the rounds that it runs."""
        return self._supply.timing("write")

    def __reduce__(self) -> tuple[Any, ...]:
        return Profile, (InputServer(), self.seconds, self.ranks)


@contextmanager
def measuring(supply: InputServer) -> Iterator[Profile]:
    profile, before, start = Profile(supply), supply.readings(at_start=True), perf_counter()
    yield profile
    profile.seconds = perf_counter() - start
    after = supply.readings(at_start=False)
    crossed = Counter[tuple[int, int]]()
    for (old, _), (new, _) in zip(before, after, strict=True):
        crossed.update(new.crossed)
        crossed.subtract(old.crossed)
    sent, received = Counter[int](), Counter[int]()
    for (source, target), size in crossed.items():
        sent[source] += size
        received[target] += size
    for rank, ((old, _), (new, windows)) in enumerate(zip(before, after, strict=True)):
        seconds, handled = _growth(rank, old.seconds, new.seconds), _growth(rank, old.handled, new.handled)
        handled = {part: handled[part] for part in (_POOL_PARTS if rank else ("fill", "drain"))}
        profile.ranks.append(RankProfile(seconds, handled, sent[rank], received[rank], windows))


def _growth(rank: int, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    growth = dict.fromkeys(_WORKER_PARTS if rank else _DRIVER_PARTS, 0)
    for part, amount in new.items():
        growth[part if rank else _FOR_THE_DRIVER.get(part, part)] += amount - old.get(part, 0)
    return growth
