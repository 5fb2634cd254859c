"""The hooks by which a share scheme makes the driver read the input and feed it to the workers."""

from collections.abc import Sequence
from typing import Any

from mpimr.io.reader import Plan
from mpimr.serialize.payload import Payload


class InputServer:
    """Driver-side hooks that feed input to workers.

    The default does nothing: workers read their own input.
    """

    enabled = False
    """Whether the driver has work to do during a round."""
    has_work = False
    """Whether some worker is waiting for that work now."""

    def pieces_for_workers(self, dataset: int, plan: Plan, resident: bool) -> Sequence[Any]:
        """Return what the workers are to be sent for each piece of a new data set."""
        return plan.pieces

    def store(self, dataset: int) -> str | None:
        """Move the partitions of a new resident data set to where they are kept. May return a warning."""
        return None

    def fetch(self, dataset: int, indices: range) -> list[Payload] | None:
        """Return these partitions, if the driver can get them without a round."""
        return None

    def release(self, ids: list[int]) -> None:
        """Forget these data sets."""

    def work(self) -> bool:
        """Do some of what the workers have requested, without waiting. Return whether there was any."""
        return False
