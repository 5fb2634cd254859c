"""A worker's part in a shuffle."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mpimr.comm.transport import Message
from mpimr.ops.fold.schema import Op
from mpimr.ops.shuffle import results
from mpimr.ops.shuffle.buffers.base import PairBuffer
from mpimr.ops.shuffle.buffers.combining import CombiningBuffer
from mpimr.ops.shuffle.buffers.grouping import GroupingBuffer
from mpimr.ops.shuffle.reducer import Reducer
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import EVERY_REDUCER, Segment
from mpimr.ops.shuffle.store import Store
from mpimr.serialize.payload import Payload, copy_payload, deserialize, deserialize_writable
from mpimr.worker.partition import Partition, outline
from mpimr.worker.state import CancelledError, LocalPartitions, WorkerState, serialize_result
from mpimr.worker.task import Task, running

_MESSAGE_BYTES = 4 << 20


class Shuffler:
    """Half of the memory is for finished segments, and half for the pairs being collected or reduced."""

    def __init__(self, desk: WorkerState, memory: int) -> None:
        self._desk = desk
        self._default_memory = memory
        self._budget = 0
        self._store = Store(0)

    def emit(
        self,
        payloads: list[Payload],
        dataset: int,
        fn: int,
        combiner: int | Op | None,
        partitioner: int | None,
        count: int,
        memory: int | None,
        apart: bool,
    ) -> Message:
        """``apart`` keeps each partition's totals from the others', so that reducers add them in order."""
        desk = self._desk
        self._budget = (memory or self._default_memory) // 2
        self._store = store = Store(self._budget)
        settings = store, Router(count, self._function(partitioner)), self._budget
        collector: PairBuffer = (
            CombiningBuffer(*settings, combiner)
            if isinstance(combiner, Op)
            else GroupingBuffer(*settings, self._function(combiner))
        )
        shared = [deserialize(payload) for payload in payloads]
        for partition, pairs in desk.run(desk.shares[dataset], partial(desk.apply, fn, shared)):
            collector.collect(pairs, partition.task.index)
            del pairs  # before the next task makes its own
            if apart and isinstance(collector, CombiningBuffer):
                collector.flush()
        collector.flush()
        if desk.recorder is not None:
            desk.recorder.volume = store.added
        held = store.weights()
        weights = np.array([held.get(reducer, 0) for reducer in range(count)])
        return None, [serialize_result((weights, collector.to_all, collector.signature))]

    def reduce(
        self,
        payloads: list[Payload],
        reduce: int | Op | None,
        partitioner: int | None,
        reducers: int | None,
        as_arrays: bool,
        keep_as: int | None,
    ) -> Message:
        desk, owners = self._desk, deserialize(payloads[0]).tolist()
        mine = self._exchange(owners)  # before anything that can fail: the others wait for this worker
        if desk.recorder is not None:
            desk.recorder.exchanged()
        to_all, signature = deserialize(payloads[1])
        router = Router(len(owners), self._function(partitioner))
        kept, outlines, sent = LocalPartitions(), {}, []
        for partition in desk.timed(desk.each([self._seat(index, len(owners), reducers) for index in mine])):
            index, static = partition.task.index, () if reducers is None else (partition.get(),)
            result = Reducer(self._function(reduce), static, self._budget, as_arrays).run(self._store, index)
            if partitioner is not None:
                _check_routes(router, index, result, to_all)
            if as_arrays:
                result = results.as_batch(result, reduce is None, signature)
            if keep_as is None:
                sent.append(
                    copy_payload(serialize_result(result))
                    if isinstance(result, dict)
                    else serialize_result(result)
                )
            else:
                result = result if as_arrays else results.as_dict(result)
                kept.partitions[index] = Partition(Task(index, len(owners))).derive(result)
                outlines[index] = outline(result)
        self.abandon()
        if keep_as is None:
            return mine, sent
        desk.shares[keep_as] = kept
        return outlines, []

    def abandon(self) -> None:
        """Let go of all pairs, and of the spill file."""
        self._store.close()
        self._store = Store(0)

    def _function(self, number: int | Op | None) -> Any:
        return self._desk.shelf.get(number) if isinstance(number, int) else number

    def _seat(self, index: int, count: int, reducers: int | None) -> Partition:
        own = (
            Partition(Task(index, count))
            if reducers is None
            else self._desk.shares[reducers].partitions[index]
        )
        return own.as_reducer()

    def _exchange(self, owners: list[int]) -> list[int]:
        """Trade segments until each is with its reducer, and return this worker's reducers.

        After a fault, the exchange still runs to its end, so that no worker is left waiting.
        """
        store, transport = self._store, self._desk.transport
        me, running.task = max(transport.rank - 1, 0), None
        hosted = defaultdict(list)
        for reducer, worker in enumerate(owners):
            hosted[worker].append(reducer)
        faults: list[BaseException] = []
        own_to_all = len(store.labels(EVERY_REDUCER))  # those that arrive are not sent on

        def outgoing(worker: int) -> Iterator[Message]:
            try:
                wanted = worker != me and hosted[worker]
                shared = store.take(EVERY_REDUCER, keep=True, first=own_to_all) if wanted else ()
                for message in _messages(chain(shared, *map(store.take, hosted[worker]))):
                    if faults:
                        break
                    yield message
            except Exception as error:
                faults.append(error)
            if faults:
                yield [], []  # no labels: what this worker sent is not whole

        for labels, payloads in transport.exchange(outgoing):
            try:
                if not labels:
                    raise CancelledError
                if not faults:
                    store.add(zip(labels, (buffers[0] for _, buffers in payloads), strict=True))
            except (Exception, CancelledError) as error:
                faults.append(error)
        if faults:
            raise next((fault for fault in faults if not isinstance(fault, CancelledError)), faults[0])
        return hosted[me]


def summed(replies: list[Message]) -> tuple[Any, set[Any], Any]:
    """Of answers to ``emit``: the size of each reducer's input, the keys for all, and the pairs' types."""
    weights, to_all, signatures = zip(
        *(deserialize_writable(payloads[0]) for _, payloads in replies), strict=True
    )
    signature = next((found for found in signatures if found is not None), None)
    return np.sum(weights, axis=0), set().union(*to_all), signature


def _messages(segments: Iterable[Segment]) -> Iterator[Message]:
    labels, payloads, size = [], list[Payload](), 0
    for label, blob in segments:
        labels.append(label)
        payloads.append((None, [blob]))
        size += len(blob) + 100
        if size >= _MESSAGE_BYTES:
            yield labels, payloads
            labels, payloads, size = [], [], 0
    if labels:
        yield labels, payloads


def _check_routes(router: Router, index: int, result: results.Reduced, to_all: set[Any]) -> None:
    """A partitioner that gives another answer on this rank has kept equal keys apart."""
    keys = [key for key in result if key not in to_all] if isinstance(result, dict) else result[0]
    if len(keys) and (strays := np.flatnonzero(router.route(keys) != index)).size:
        raise results.unsteady(keys[strays[0]])
