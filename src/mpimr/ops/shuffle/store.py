"""Where a worker keeps segments: in memory up to a limit, and past it in a file."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

from mpimr._errors import DiskError
from mpimr._resources import spill_directory
from mpimr.io.nodes import this_host
from mpimr.ops.shuffle.segments import Label, Segment
from mpimr.serialize.envelope import empty_buffer


class _Spilled(NamedTuple):
    offset: int
    size: int


class Store:
    """The file never has a name, so it goes when it is closed, or however the process ends."""

    def __init__(self, limit: int) -> None:
        self.added = 0  # bytes
        self._room = limit
        self._held: dict[int, list[tuple[Label, Any]]] = defaultdict(list)  # by reducer
        self._file: IO[bytes] | None = None
        self._end = 0

    def add(self, segments: Iterable[Segment]) -> None:
        for label, blob in segments:
            self.added += len(blob)
            if len(blob) <= self._room:
                self._room -= len(blob)
                self._held[label.reducer].append((label, blob))
            else:
                self._held[label.reducer].append((label, self._spill(blob)))

    def weights(self) -> dict[int, int]:
        return {reducer: sum(label.weight for label, _ in held) for reducer, held in self._held.items()}

    def labels(self, reducer: int) -> list[Label]:
        return [label for label, _ in self._held.get(reducer, ())]

    def take(self, reducer: int, keep: bool = False, first: int | None = None) -> Iterator[Segment]:
        """Yield a reducer's segments, or only the ``first`` that were added, in partition order."""
        held = self._held.get(reducer, []) if keep else self._held.pop(reducer, [])
        held = sorted(held[:first], key=lambda segment: segment[0].partition)[::-1]
        while held:
            label, blob = held.pop()
            if isinstance(blob, _Spilled):
                blob = self._fetch(blob)
            elif not keep:
                self._room += len(blob)
            yield label, blob

    def close(self) -> None:
        self._held.clear()
        if self._file is not None:
            self._file.close()

    def _spill(self, blob: Any) -> _Spilled:
        place, rest = _Spilled(self._end, len(blob)), memoryview(blob)
        with _on_disk():
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0, prefix="mpimr-spill-", dir=_folder())  # noqa: SIM115
            while rest:
                written = os.pwrite(self._file.fileno(), rest, self._end)
                rest, self._end = rest[written:], self._end + written
        return place

    def _fetch(self, place: _Spilled) -> memoryview:
        assert self._file is not None
        blob, done = empty_buffer(place.size), 0
        with _on_disk():
            while done < place.size:
                if not (read := os.preadv(self._file.fileno(), [blob[done:]], place.offset + done)):
                    raise OSError(5, "the spill file is cut off")
                done += read
        return blob


def _folder() -> str:
    return spill_directory()


@contextmanager
def _on_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DiskError(
            error.errno,
            f"the shuffle cannot spill to {_folder()} on {this_host()}: {error.strerror}; "
            "set MPIMR_SPILL_DIR to a folder with room, or raise --memory",
        ) from None
