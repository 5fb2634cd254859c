"""``mpimr.io.graph``: from files in any of the formats to one list of pieces."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mpimr._errors import InputError
from mpimr.io.graphs.arrays import ArrayGraph
from mpimr.io.graphs.base import GraphFile, Options
from mpimr.io.graphs.layout import find_layout
from mpimr.io.graphs.renumbering import renumbering_pass
from mpimr.io.graphs.text import TextGraph
from mpimr.io.paths import Paths, as_list, expand
from mpimr.io.reader import DistinctKeys, Plan, Reader, Scan, SecondPass, partitions_per_file, scan_here
from mpimr.io.streams import Stream
from mpimr.io.tables import base as tables
from mpimr.io.tables.plan import checked_delimiter, describe_binary
from mpimr.io.text_files import describe_text, encodings_for_data


def graph(
    paths: Paths,
    *,
    format: Literal["edges", "adjacency"] = "edges",
    undirected: bool = False,
    weighted: bool = False,
    vertices: Paths | None = None,
    names: bool = False,
    columns: Sequence[str | int] | None = None,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    dataset: str | None = None,
) -> "Graph":
    """A graph, for ``Driver.cache``. Partitions are ``(sources, targets)``, and weights if ``weighted``.

    Sources and targets are int32 positions in the data set's ``ids``, which are sorted: unsigned 64-bit
    numbers, or text if the file has names or ``names`` is set. Links that repeat are all kept.
    ``undirected`` adds the reverse of each. ``vertices`` is a file that lists ids, which need have no link.

    The files are edge lists in text, ``.npy``, HDF5 or Parquet, or Matrix Market; or with
    ``format="adjacency"``, lines of a vertex and its targets. ``columns`` names the source, the target and
    the weight of an edge list, or gives their positions. The other arguments are as for ``table``.
    """
    if format not in ("edges", "adjacency"):
        raise InputError(f"format must be 'edges' or 'adjacency', not {format!r}")
    if format == "adjacency" and (weighted or columns is not None):
        raise InputError("an adjacency list has no weights and no columns to choose")
    if columns is not None and (isinstance(columns, str) or len(columns) not in (2, 3)):
        raise InputError(
            f"columns must be those of the source, the target and perhaps the weight, not {columns!r}"
        )
    options = Options(
        format, weighted, names, columns, header, checked_delimiter(delimiter), encoding, dataset
    )
    return Graph(as_list(paths), [] if vertices is None else as_list(vertices), undirected, options)


def vertex_weights(path: Paths, *, names: bool = False, encoding: str | None = None) -> dict[Any, float]:
    """Read, here and now, a file with an id on each line, and perhaps a weight after it, by default 1."""
    options = Options("vertices", True, names, None, None, None, encoding, None)
    found: dict[Any, float] = {}
    for file in (_describe(options, name) for name in expand(path, ())[0]):
        links = file.cut(1, file.named, scan_here)[0].read().value
        ids: NDArray[Any] = links.lone if links.names is None else links.names[links.lone]
        weights = np.ones(len(ids)) if links.weights is None else links.weights
        for vertex, weight in zip(ids.tolist(), weights.tolist(), strict=True):
            found[vertex] = found.get(vertex, 0) + weight
    return found


@dataclass(frozen=True)
class Graph(Reader):
    """What ``graph`` returns. Its pieces give ``Links``, which the runtime renumbers."""

    repeatable = False
    has_second_pass = True

    paths: list[str]
    vertices: list[str]
    undirected: bool
    options: Options

    def second_pass(self, distinct_keys: DistinctKeys, files: list[str]) -> SecondPass:
        return renumbering_pass(distinct_keys, files[0], self.undirected, self.options.weighted)

    def plan(self, partitions: int | None, scan: Scan) -> Plan:
        paths = expand(self.paths, ())[0]
        files: list[GraphFile] = scan(partial(_describe, self.options), paths)
        if self.vertices:
            listed = Options(
                "vertices", False, self.options.names, None, None, None, self.options.encoding, None
            )
            files += scan(partial(_describe, listed), expand(self.vertices, ())[0])
        named, counts = (
            any(file.named for file in files),
            partitions_per_file(partitions, [file.size for file in files]),
        )
        pieces = [
            piece for file, count in zip(files, counts, strict=True) for piece in file.cut(count, named, scan)
        ]
        claims = [file.announced for file in files[: len(paths)]]
        check = None if None in claims else partial(_check_entries, paths[0], sum(filter(None, claims)))
        notes = [note for file in files[:3] for note in file.notes]
        return Plan(pieces, (), notes=notes, sequential=any(file.sequential for file in files), check=check)


def _describe(options: Options, path: str) -> GraphFile:
    if (table := describe_binary(Stream.of(path), tables.Options(options.dataset))) is not None:
        return ArrayGraph.of(table, options)
    file = describe_text(encodings_for_data(options.encoding), "strict", True, path)
    layout = find_layout(file, options)
    skipped = sum(4 * len(line) + 8 for _, line in islice(file.numbered_lines(), layout.skipped))
    return TextGraph(file, layout, options.weighted, file.start + skipped if skipped else 0)


def _check_entries(path: str, announced: int, found: int, _: int) -> None:
    if found != announced:
        raise InputError(f"{path}: announces {announced} entries, but has {found}; is it cut off?")
