"""Recording each worker's running task where the other workers of its host can read it after it has died.

A task that crashes its process leaves no report. With this, the driver still learns which task it was.
"""

import numpy as np

from mpimr.comm.transport import Collectives
from mpimr.serialize.failure import TaskId
from mpimr.worker.task import PARTITION_ROLE, REDUCER_ROLE, WorkerTask


class TaskBoard:
    """A table in the host's shared memory, with a row for each rank and a cell for each of its threads.

    A cell has the partition's index plus one, negated for a reducer, or 0 while no task runs. All workers
    create the board together. Rows are by ``rank`` at the start of the run, which a recovery does not change.
    """

    def __init__(self, collectives: Collectives, rank: int, last_rank: int, threads: int) -> None:
        shape = last_rank + 1, threads + 1  # cell 0 is the main thread's
        self._table = collectives.shared_buffer(8 * shape[0] * shape[1]).view(np.int64).reshape(shape)
        self._table.fill(0)  # no worker runs a task until all have done this
        self._row = self._table[rank].data

    def write(self, thread: int, task: WorkerTask | None) -> None:
        if task is None:
            self._row[thread] = 0
        else:
            self._row[thread] = task.index + 1 if task.role == PARTITION_ROLE else -task.index - 1

    def tasks_of(self, ranks: list[int]) -> dict[TaskId, int]:
        """Return the tasks that those ranks were running, as far as they are on this host."""
        return {
            TaskId(PARTITION_ROLE if cell > 0 else REDUCER_ROLE, abs(cell) - 1): rank
            for rank in ranks
            for cell in self._table[rank].tolist()
            if cell
        }
