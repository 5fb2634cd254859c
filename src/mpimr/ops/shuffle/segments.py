"""A *segment* is some pairs for one reducer, as bytes with a header.

It is what is stored, spilled and sent.
"""

import io
import pickle
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle.arrays import ArrayPairs, PairTypes, pair_types
from mpimr.ops.shuffle.routing import Router
from mpimr.serialize.pickling import dump

EVERY_REDUCER = -1


class SegmentHeader(NamedTuple):
    """Describes the bytes of a segment."""

    reducer: int
    partition: int  # that emitted the pairs; one of them, if there are several
    memory_bytes: int  # about how much memory they take while they are reduced
    length: int  # keys
    types: PairTypes | None  # if the bytes are two arrays; None if they are a pickle of ObjectPairs


class ObjectPairs(NamedTuple):
    """Keys as Python objects, each with the partition that emitted it. If ``grouped``, values are lists."""

    keys: list[Any]
    values: list[Any]
    partitions: NDArray[np.int64]
    grouped: bool


Segment = tuple[SegmentHeader, Any]


def partition_of(segment: Segment) -> int:
    header, _ = segment
    return header.partition


def of_objects(reducer: int, pairs: ObjectPairs, memory_bytes: int) -> Segment:
    keys, values, partitions, grouped = pairs
    stream = io.BytesIO()
    try:
        dump((keys, values, partitions.tobytes(), grouped), stream)
    except Exception as error:
        raise TypeError(f"a value cannot be sent to its reducer: {error}") from None
    return SegmentHeader(
        reducer, int(partitions[0]), max(memory_bytes, stream.tell()), len(keys), None
    ), stream.getvalue()


def cut_objects(router: Router, pairs: ObjectPairs, memory_bytes: int) -> Iterator[Segment]:
    """Yield a segment for each reducer that gets any of the pairs.

    ``memory_bytes`` is that of all the pairs.
    """
    keys, values, partitions, grouped = pairs
    sizes = 1 + (np.fromiter(map(len, values), np.int64, len(keys)) if grouped else np.zeros(len(keys), int))
    each = memory_bytes / max(int(sizes.sum()), 1)
    for reducer, positions in router.divide(keys):
        picks = positions.tolist()
        picked = ObjectPairs(_pick(keys, picks), _pick(values, picks), partitions[positions], grouped)
        yield of_objects(reducer, picked, int(each * sizes[positions].sum()))


def cut_arrays(router: Router, partition: int, keys: NDArray[Any], values: NDArray[Any]) -> Iterator[Segment]:
    types = pair_types(keys, values)
    for reducer, positions in router.divide(keys):
        length = len(positions)
        data = np.empty(_values_start(length, types) + length * values[:1].nbytes, np.uint8)
        header = SegmentHeader(reducer, partition, 2 * len(data) + 24 * length, length, types)
        for source, target in zip((keys, values), open_arrays(header, data), strict=True):
            source.take(positions, axis=0, out=target, mode="clip")  # the default mode copies twice
        yield header, data.data


def open_objects(data: Any) -> ObjectPairs:
    keys, values, partitions, grouped = pickle.loads(data)
    return ObjectPairs(keys, values, np.frombuffer(partitions, np.int64), grouped)


def open_arrays(header: SegmentHeader, data: Any) -> ArrayPairs:
    assert header.types is not None
    key_type, value_type, shape = header.types
    start = _values_start(header.length, header.types) if prod(shape) else 0
    return np.ndarray(header.length, key_type, data), np.ndarray(
        (header.length, *shape), value_type, data, start
    )


def _values_start(length: int, types: PairTypes) -> int:
    """The values follow the keys, aligned to 16 bytes."""
    key_type, *_ = types
    return -(-length * key_type.itemsize // 16) * 16


def _pick(items: Sequence[Any], positions: list[int]) -> list[Any]:
    return list(map(items.__getitem__, positions))
