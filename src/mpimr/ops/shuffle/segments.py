"""Segments: pairs for one reducer, as bytes."""

import io
import pickle
from collections.abc import Iterator, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mpimr.ops.shuffle.arrays import Batch, Signature, signature
from mpimr.ops.shuffle.routing import Router
from mpimr.serialize.pickling import dump

EVERY_REDUCER = -1


class Label(NamedTuple):
    reducer: int
    partition: int  # that emitted the pairs; one of them, if there are several
    weight: int  # about how much memory they take while they are reduced
    length: int  # keys
    signature: Signature | None  # of two arrays; None for a pickle of Entries


class Entries(NamedTuple):
    """Keys, each with the partition that emitted it, and with a list of values or, after a combiner, one."""

    keys: list[Any]
    values: list[Any]
    partitions: NDArray[np.int64]
    grouped: bool


Segment = tuple[Label, Any]


def of_entries(reducer: int, entries: Entries, weight: int) -> Segment:
    keys, values, partitions, grouped = entries
    stream = io.BytesIO()
    try:
        dump((keys, values, partitions.tobytes(), grouped), stream)
    except Exception as error:
        raise TypeError(f"a value cannot be sent to its reducer: {error}") from None
    return Label(reducer, int(partitions[0]), max(weight, stream.tell()), len(keys), None), stream.getvalue()


def cut_entries(router: Router, entries: Entries, weight: int) -> Iterator[Segment]:
    """``weight`` is that of all the entries."""
    keys, values, partitions, grouped = entries
    sizes = 1 + (np.fromiter(map(len, values), np.int64, len(keys)) if grouped else np.zeros(len(keys), int))
    each = weight / max(int(sizes.sum()), 1)
    for reducer, positions in router.divide(keys):
        picks = positions.tolist()
        own = Entries(_pick(keys, picks), _pick(values, picks), partitions[positions], grouped)
        yield of_entries(reducer, own, int(each * sizes[positions].sum()))


def cut_arrays(router: Router, partition: int, keys: NDArray[Any], values: NDArray[Any]) -> Iterator[Segment]:
    form = signature(keys, values)
    for reducer, positions in router.divide(keys):
        length = len(positions)
        blob = np.empty(_values_start(length, form) + length * values[:1].nbytes, np.uint8)
        label = Label(reducer, partition, 2 * len(blob) + 24 * length, length, form)
        for source, target in zip((keys, values), open_arrays(label, blob), strict=True):
            source.take(positions, axis=0, out=target, mode="clip")  # the default mode copies twice
        yield label, blob.data


def open_entries(blob: Any) -> Entries:
    keys, values, partitions, grouped = pickle.loads(blob)
    return Entries(keys, values, np.frombuffer(partitions, np.int64), grouped)


def open_arrays(label: Label, blob: Any) -> Batch:
    assert label.signature is not None
    key_type, value_type, shape = label.signature
    start = _values_start(label.length, label.signature) if prod(shape) else 0
    return np.ndarray(label.length, key_type, blob), np.ndarray(
        (label.length, *shape), value_type, blob, start
    )


def _values_start(length: int, form: Signature) -> int:
    return -(-length * form[0].itemsize // 16) * 16


def _pick(items: Sequence[Any], positions: list[int]) -> list[Any]:
    return list(map(items.__getitem__, positions))
