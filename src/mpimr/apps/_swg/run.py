"""``mpimr.apps.swg``."""

import math
import os
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

import mpimr
from mpimr._errors import whole_number
from mpimr._resources import require_spread
from mpimr.apps import _plots
from mpimr.apps._blocks import only_value, own_reducer
from mpimr.apps._plots import PathLike
from mpimr.apps._swg import pictures, saved
from mpimr.apps._swg.pictures import Digest
from mpimr.apps._swg.scoring import Encoded, encode

_LARGEST_GAP_COST = 1000


@dataclass(frozen=True, eq=False)
class SWGResult:
    """What ``swg`` found."""

    names: list[str]
    distances: "mpimr.ArrayHandle | None"
    """The matrix, which stays on the workers until it is used; ``None`` if it went to ``output`` instead."""
    scores: "mpimr.ArrayHandle | None"
    """Likewise, if scores were asked for."""
    matrix: str
    """The name of the substitution matrix."""
    least: float
    mean: float
    greatest: float
    """With ``least`` and ``mean``, of the distances between different sequences; NaN if there is only one."""


class _Layout(NamedTuple):
    items: int
    block: int
    dtypes: dict[str, np.dtype[Any]]  # of the distances, and perhaps the scores

    def span(self, block: int) -> range:
        return range(block * self.block, min((block + 1) * self.block, self.items))


def swg(
    mr: "mpimr.Driver",
    sequences: Any,
    *,
    gap_open: int = 16,
    gap_extend: int = 4,
    matrix: PathLike | None = None,
    scores: bool = False,
    dtype: DTypeLike = np.float32,
    block_size: int | None = None,
    output: PathLike | None = None,
    plot: PathLike | None = None,
) -> SWGResult:
    """Align every pair of ``sequences`` locally, and give the distances 1 - identities / alignment length.

    ``sequences`` is paths, a reader from ``mpimr.io.sequences``, a dict of sequences by name, or a
    ``Dataset`` of lists of ``(name, sequence)``. A gap of length L costs ``gap_open + (L - 1) * gap_extend``.
    ``matrix`` is ``"ednafull"``, ``"blosum62"`` or a file; by default the letters decide.
    A task aligns ``block_size`` sequences with as many others, which does not change the result.

    With ``output`` the matrices go to that file, and are not kept. ``plot`` names a picture to draw.
    Raises ``InputError``.
    """
    gaps = whole_number("gap_open", gap_open, 0), whole_number("gap_extend", gap_extend, 0)
    if not gaps[1] <= gaps[0] <= _LARGEST_GAP_COST:
        raise mpimr.InputError(
            f"gap_open must lie between gap_extend and {_LARGEST_GAP_COST}, not at {gap_open}"
        )
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise mpimr.InputError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    hdf5 = output is not None and os.fspath(output).lower().endswith((".h5", ".hdf5"))
    if scores and output is not None and not hdf5:
        raise mpimr.InputError(f"{output}: only an .h5 file can hold both distances and scores")
    names, letters, sources = _read(mr, sequences)
    _plots.check(plot, sources)
    if output is not None:
        mpimr.io.check_output(output, sources)
    if not any(letters):
        raise mpimr.InputError(f"{[*sources, 'the sequences'][0]}: no record has any letters")
    encoded, chosen = encode(names, letters, matrix, gaps)
    if empty := [name for name, sequence in zip(names, letters, strict=True) if not sequence]:
        mr.note(
            f"warning: {len(empty)} empty sequence(s), such as {empty[0]!r:.60}, are at distance 1 from all"
        )

    count = len(names)
    # Both the number of tasks and the pairs in each grow as the number of sequences does.
    usual = 32 * min(max(math.isqrt(count) // 14, 1), 16)
    block = usual if block_size is None else whole_number("block_size", block_size, 1)
    dtypes = {"distances": np.dtype(dtype), **({"scores": np.dtype(np.int32)} if scores else {})}
    labels = {"names": np.array(names, np.dtypes.StringDType())}
    attributes = {"matrix": chosen, "gap_open": gaps[0], "gap_extend": gaps[1]}
    with mr.job("swg") as results:
        job = _Job(
            mr, encoded, _Layout(count, block, dtypes), attributes | {"sequences or scores": tuple(encoded)}
        )
        handles: dict[str, Any] = {}
        if not (output is not None and hdf5 and job.write_in_place(output, labels, attributes)):
            handles = job.keep()
            if output is not None:
                bare = os.fspath(output).lower().endswith(".npy")
                header = None if bare else ["name", *names]
                mpimr.io.write_result(output, ({} if bare else labels) | handles, attributes, header)
                handles = {}
        results.update({name: handle.dataset for name, handle in handles.items()})
    if plot is not None:
        pictures.draw(plot, job.digest, names)
    return SWGResult(names, handles.get("distances"), handles.get("scores"), chosen, *job.digest.summary())


def _read(mr: "mpimr.Driver", given: Any) -> tuple[list[str], list[str], list[str]]:
    """Names, sequences and files. Every worker needs every sequence, and they are small beside the matrix."""
    if isinstance(given, dict) or (isinstance(given, list) and given and isinstance(given[0], tuple)):
        records, sources = list(given.items() if isinstance(given, dict) else given), []
    else:
        reader = mpimr.io.sequences(given) if isinstance(given, str | os.PathLike | list | tuple) else given
        data = given if isinstance(given, mpimr.Dataset) else mr.cache(reader, resident=False, quiet=True)
        records, sources = [record for part in data.collect() for record in part], data.sources
    if not records or not all(isinstance(r, tuple) and len(r) > 1 and isinstance(r[1], str) for r in records):
        raise mpimr.InputError("swg needs at least one sequence, and each as a name with a string")
    return [str(record[0]) for record in records], [record[1] for record in records], sources


class _UnreachableError(Exception):
    """Some worker does not see the result file."""


class _Job:
    """A map task for each block on or above the diagonal, and a reducer for each row of blocks."""

    digest: Digest

    def __init__(self, mr: "mpimr.Driver", encoded: Encoded, layout: _Layout, params: dict[str, Any]) -> None:
        self._mr, self._encoded, self._layout = mr, encoded, layout
        self._blocks = -(-layout.items // layout.block)
        self._saved = saved.folder_for(mr, params | {"block_size": layout.block, "types": layout.dtypes})

    def write_in_place(self, output: PathLike, labels: dict[str, Any], attributes: dict[str, Any]) -> bool:
        """Have the reducers write their own rows, if they all can."""
        shapes = {name: ((self._layout.items,) * 2, dtype) for name, dtype in self._layout.dtypes.items()}
        with suppress(_UnreachableError):
            with mpimr.io.reserving(output, shapes, labels, attributes) as rooms:
                if not all(self._mr.on_workers(rooms["distances"].reachable)):
                    raise _UnreachableError
                self._run(rooms)
            return True
        self._mr.note(f"some workers cannot reach {output}, so they keep the matrix, and rank 0 writes it")
        return False

    def keep(self) -> dict[str, "mpimr.ArrayHandle"]:
        layout, advice = self._layout, "write it to an .h5 file that all workers can reach, with -o (output=)"
        needed = layout.items**2 * sum(dtype.itemsize for dtype in layout.dtypes.values())
        require_spread(self._mr, needed, f"the matrix of {layout.items:,} sequences", advice)
        rows = self._run(None)
        return {name: rows.map(itemgetter(name), keep=True).as_array() for name in self._layout.dtypes}

    def _run(self, rooms: dict[str, Any] | None) -> "mpimr.Dataset":
        blocks, layout = self._blocks, self._layout
        pairs = [(i, j) for i in range(blocks) for j in range(i + 1, blocks)] + [
            (i, i) for i in range(blocks)
        ]
        tasks = self._mr.cache(pairs, schedule="dynamic", quiet=True)
        with tasks.progress("swg"):
            reduced = tasks.map_reduce(
                partial(_align, layout, self._saved),
                partial(_assemble, layout, rooms),
                self._encoded,
                partitions=blocks,
                partitioner=own_reducer,
                keep=True,
            )
        rows: mpimr.Dataset = reduced.map(only_value, keep=True)
        self.digest = Digest.joined(rows.map(itemgetter("digest")))
        return rows


def _align(
    layout: _Layout, folder: str | None, pair: tuple[int, int], encoded: Encoded
) -> list[tuple[int, Any]]:
    from mpimr.apps._swg.blocks import align  # which loads numba, and the driver has no use for that

    i, j = pair
    if (parts := saved.find(folder, pair)) is None:
        stacked = align(encoded, layout.span(i), layout.span(j))
        parts = [part.astype(dtype) for part, dtype in zip(stacked, layout.dtypes.values(), strict=False)]
        saved.keep(folder, pair, parts)
    return [(i, (j, parts)), *[(j, (i, [part.T for part in parts]))] * (i != j)]


def _assemble(layout: _Layout, rooms: dict[str, Any] | None, row: int, blocks: list[Any]) -> dict[str, Any]:
    in_order = zip(*(parts for _, parts in sorted(blocks, key=itemgetter(0))), strict=True)
    rows: dict[str, NDArray[Any]] = dict(zip(layout.dtypes, map(np.hstack, in_order), strict=True))
    first = layout.span(row).start
    digest = {"digest": Digest.of(rows["distances"], first)}
    for name, room in (rooms or {}).items():
        room.write(first, rows.pop(name))
    return rows | digest
