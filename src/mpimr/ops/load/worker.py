"""A worker's side of ``cache``."""

from collections.abc import Callable
from typing import Any

from mpimr.ops.base import PartitionsKept
from mpimr.ops.load.messages import Load, LoadOnDemand, PiecesRead, Read
from mpimr.protocol import Reply
from mpimr.serialize.payload import Payload
from mpimr.worker.operation import OperationWorker, first_reply, handles
from mpimr.worker.state import DynamicSource, LocalPartitions


class LoadWorker(OperationWorker):
    """Handles the commands of ``cache``."""

    @handles(Read)
    def read(self, command: Read, _: list[Payload]) -> PiecesRead:
        state = self.state
        dataset = state.datasets[command.dataset] = LocalPartitions(
            {index: state.new_partition(index, command.partitions) for index in state.scattered}
        )
        results = state.run_tasks(
            dataset, lambda new: new.read(state.take_scattered(new), command.resident, command.count_rows)
        )
        return PiecesRead({partition.task.index: rows for partition, rows in results})

    @handles(Load)
    def load(self, command: Load, _: list[Payload]) -> PartitionsKept:
        results = self.state.run_tasks(
            self.state.datasets[command.dataset],
            lambda partition: partition.load(self._function(command.function), command.numbering),
        )
        return PartitionsKept({partition.task.index: summary for partition, summary in results})

    @handles(LoadOnDemand, merge=first_reply)
    def load_on_demand(self, command: LoadOnDemand, _: list[Payload]) -> Reply:
        source = DynamicSource(command.partitions, command.numbering, self._function(command.function))
        self.state.datasets[command.dataset] = LocalPartitions(dynamic=source)
        return Reply()

    def _function(self, function: int | None) -> Callable[[Any], Any] | None:
        return None if function is None else self.state.functions.get(function)
