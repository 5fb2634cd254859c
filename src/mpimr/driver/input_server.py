"""How partitions reach the workers. By default each reads and keeps its own; see ``share`` for the rest."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

from mpimr.io.reader import Plan

if TYPE_CHECKING:
    from mpimr.driver.partition_map import PartitionMap


class InputServer:
    """The driver's part in it, which by default is none."""

    active = False
    """Whether the driver has work to do during a round."""
    streaming = False
    """Whether some worker is waiting for that work now."""

    def offer(self, dataset: int, plan: Plan, resident: bool) -> Sequence[Any]:
        """Return what the workers are to be given for each piece."""
        return plan.pieces

    def stow(self, held: "PartitionMap") -> str | None:
        """Put the partitions of a new resident data set where they are to live. May return a note."""
        return None

    def fetch(self, held: "PartitionMap", wanted: range) -> list[Any] | None:
        """Return partitions, if that needs no round."""
        return None

    def forget(self, datasets: list[int]) -> None:
        """Hear of released data sets."""

    def hear(self, worker: int, request: Any) -> None:
        """Hear a worker's request."""

    def feed(self) -> bool:
        """Do some of what was requested, without waiting. Return whether there was any."""
        return False

    def timing(self, part: str) -> AbstractContextManager[None]:
        """Charge the time of a block to one part of a profile."""
        return nullcontext()

    def readings(self, at_start: bool) -> list[Any]:
        """Each rank's meter and windows, if ranks have any. The driver's leaves out this very round."""
        return []
