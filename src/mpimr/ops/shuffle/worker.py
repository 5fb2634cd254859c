"""A worker's side of ``map_reduce``. ``messages.py`` describes its two rounds."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from mpimr.ops.reductions import Op
from mpimr.ops.shuffle import results
from mpimr.ops.shuffle.buffers.base import PairBuffer
from mpimr.ops.shuffle.buffers.combining import CombiningBuffer
from mpimr.ops.shuffle.buffers.grouping import GroupingBuffer
from mpimr.ops.shuffle.messages import (
    EmitPairs,
    PairsEmitted,
    PairsReduced,
    ReducePairs,
    ReducerContext,
    combine_emitted,
)
from mpimr.ops.shuffle.reducer import Reducer
from mpimr.ops.shuffle.routing import Router
from mpimr.ops.shuffle.segments import EVERY_REDUCER, Segment
from mpimr.ops.shuffle.store import SegmentStore
from mpimr.serialize.envelope import Message
from mpimr.serialize.payload import Payload, copy_payload, deserialize, serialize_result
from mpimr.worker.operation import OperationWorker, handles
from mpimr.worker.partition import Partition, summarize
from mpimr.worker.state import CancelledError, LocalPartitions, WorkerState
from mpimr.worker.task import WorkerTask, running

_MESSAGE_BYTES = 4 << 20
_SEGMENT_HEADER_BYTES = 100  # roughly, once it is pickled


class ShuffleWorker(OperationWorker):
    """Handles the commands of ``map_reduce``.

    Half of a shuffle's memory is for finished segments, and half for the pairs being buffered or reduced.
    """

    def __init__(self, state: WorkerState) -> None:
        super().__init__(state)
        self._budget = 0  # bytes, for each half
        self._store = SegmentStore(0)

    def reset(self) -> None:
        """Drop all pairs, and the spill file."""
        self._store.close()
        self._store = SegmentStore(0)

    def merge_emitted(self, command: EmitPairs, replies: list[PairsEmitted]) -> PairsEmitted:
        input_bytes, context = combine_emitted(replies)
        return PairsEmitted(input_bytes, payloads=[serialize_result(context)])

    @handles(EmitPairs, merge=merge_emitted)
    def emit_pairs(self, command: EmitPairs, payloads: list[Payload]) -> PairsEmitted:
        state = self.state
        self._budget = (command.memory or state.default_memory) // 2
        self._store = store = SegmentStore(self._budget)
        router = Router(command.reducer_count, self._function(command.partitioner))
        buffer: PairBuffer
        if isinstance(command.combiner, Op):
            buffer = CombiningBuffer(store, router, self._budget, command.combiner)
        else:
            buffer = GroupingBuffer(store, router, self._budget, self._function(command.combiner))
        call = partial(state.call_map, command.function, [deserialize(payload) for payload in payloads])
        for partition, pairs in state.run_tasks(state.datasets[command.dataset], call):
            buffer.add_partition(pairs, partition.task.index)
            del pairs  # before the next task makes its own
            if command.fixed_order and isinstance(buffer, CombiningBuffer):
                buffer.flush()
        buffer.flush()
        state.recorder.volume = store.bytes_added
        input_bytes = store.input_bytes()
        return PairsEmitted(
            np.array([input_bytes.get(reducer, 0) for reducer in range(command.reducer_count)]),
            payloads=[serialize_result(ReducerContext(buffer.to_all, buffer.array_types))],
        )

    @handles(ReducePairs)
    def reduce_pairs(self, command: ReducePairs, payloads: list[Payload]) -> PairsReduced:
        state, (owners_payload, context_payload) = self.state, payloads
        owners = deserialize(owners_payload).tolist()
        local = self._exchange(owners)  # before anything that can fail, since the others wait for this worker
        state.recorder.exchange_ended()
        context: ReducerContext = deserialize(context_payload)
        router = Router(len(owners), self._function(command.partitioner))
        reply, kept = PairsReduced([], {}), LocalPartitions()
        partitions = [self._reducer_partition(index, len(owners), command.reducer_data) for index in local]
        for partition in state.traced(state.as_current_task(partitions)):
            index, data = partition.task.index, () if command.reducer_data is None else (partition.get(),)
            reducer = Reducer(self._function(command.reduce), data, self._budget, command.as_arrays)
            result = reducer.run(self._store, index)
            if command.partitioner is not None:
                _check_routes(router, index, result, context.to_all)
            if command.as_arrays:
                result = results.as_arrays(result, command.reduce is None, context.types)
            if command.target is None:
                payload = serialize_result(result)
                reply.indices.append(index)
                reply.payloads.append(copy_payload(payload) if isinstance(result, dict) else payload)
            else:
                result = result if command.as_arrays else results.as_dict(result)
                kept.by_index[index] = Partition(WorkerTask(index, len(owners))).derive(result)
                reply.summaries[index] = summarize(result)
        self.reset()
        if command.target is not None:
            state.datasets[command.target] = kept
        return reply

    def _function(self, function: int | Op | None) -> Any:
        return self.state.functions.get(function) if isinstance(function, int) else function

    def _reducer_partition(self, index: int, count: int, reducer_data: int | None) -> Partition:
        if reducer_data is None:
            return Partition(WorkerTask(index, count)).as_reducer()
        return self.state.datasets[reducer_data].by_index[index].as_reducer()

    def _exchange(self, owners: list[int]) -> list[int]:
        """Send each segment to its reducer's worker, and return this worker's reducers.

        After an error, such as a full disk, the exchange still runs to its end, so that no worker is left
        waiting.
        """
        store, transport = self._store, self.state.transport
        running.task = None
        reducers_of = defaultdict(list)
        for reducer, worker in enumerate(owners):
            reducers_of[worker].append(reducer)
        errors: list[BaseException] = []
        emitted_to_all = len(store.headers(EVERY_REDUCER))  # those that arrive are not sent on

        def outgoing(worker: int) -> Iterator[Message]:
            try:
                needs_to_all = worker != transport.worker and reducers_of[worker]
                to_all = store.take(EVERY_REDUCER, keep=True, first=emitted_to_all) if needs_to_all else ()
                for message in _as_messages(chain(to_all, *map(store.take, reducers_of[worker]))):
                    if errors:
                        break
                    yield message
            except Exception as error:
                errors.append(error)
            if errors:
                yield [], []  # a message without segments says that some are missing

        for headers, payloads in transport.exchange(outgoing):
            try:
                if not headers:
                    raise CancelledError
                if not errors:
                    store.add(zip(headers, (data for _, (data,) in payloads), strict=True))
            except (Exception, CancelledError) as error:
                errors.append(error)
        if errors:
            raise next((error for error in errors if not isinstance(error, CancelledError)), errors[0])
        return reducers_of[transport.worker]


def _as_messages(segments: Iterable[Segment]) -> Iterator[Message]:
    headers, payloads, size = [], list[Payload](), 0
    for header, data in segments:
        headers.append(header)
        payloads.append((None, [data]))
        size += len(data) + _SEGMENT_HEADER_BYTES
        if size >= _MESSAGE_BYTES:
            yield headers, payloads
            headers, payloads, size = [], [], 0
    if headers:
        yield headers, payloads


def _check_routes(router: Router, reducer: int, result: results.Reduced, to_all: set[Any]) -> None:
    """If the user's partitioner gives another answer on this rank, it has kept equal keys apart."""
    keys = [key for key in result if key not in to_all] if isinstance(result, dict) else result[0]
    if len(keys) and (misrouted := np.flatnonzero(router.route(keys) != reducer)).size:
        raise results.inconsistent_partitioner(keys[misrouted[0]])
