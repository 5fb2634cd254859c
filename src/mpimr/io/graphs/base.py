"""The interface that each format of graphs implements, and the edges that its pieces give."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from mpimr.io.reader import Piece, Scan

# The formats. The last is a list of vertices, with one id a row and perhaps a weight.
EDGES, ADJACENCY, VERTICES = "edges", "adjacency", "vertices"


@dataclass(frozen=True)
class GraphOptions:
    """The arguments of ``graph`` that say how to interpret a file. Checkpoints depend on these names."""

    format: str
    weighted: bool
    names: bool
    columns: Sequence[str | int] | None = None
    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    dataset: str | None = None


class Links(NamedTuple):
    """The edges of one piece, with the file's ids. Where those are names, it has positions in ``names``."""

    sources: NDArray[Any]
    targets: NDArray[Any]
    weights: NDArray[np.float64] | None = None  # of the edges or, in a list of vertices, of ``lone``
    lone: NDArray[Any] = np.empty(0, np.uint64)  # vertices that are in the graph even if they have no edge
    names: NDArray[Any] | None = None


class GraphFile(Protocol):
    """The description of one file."""

    @property
    def size(self) -> int:
        """The bytes by which the number of its partitions is chosen."""

    @property
    def ids_are_names(self) -> bool: ...

    @property
    def notes(self) -> Sequence[str]:
        """Guesses about the file that the user should hear of."""

    @property
    def sequential(self) -> bool:
        """Whether neighbouring pieces are read faster than scattered ones."""

    @property
    def announced_entries(self) -> int | None:
        """The number of entries that its header claims, if it has such a header."""

    def cut(self, count: int, ids_are_names: bool, scan: Scan) -> Sequence[Piece]:
        """Return pieces whose values are ``Links``, and whose rows are their entries.

        Ids are names in all files of a graph if they are in any.
        """


def compact_ids(ids: NDArray[Any]) -> NDArray[Any]:
    """Return the ids as uint32 if they fit, which halves their memory, and else as uint64."""
    return ids.astype(np.uint32 if ids.max(initial=0) < 2**32 else np.uint64, copy=False)
