"""The driver's view of where a data set's partitions are, and how a round reaches them."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from mpimr.comm.transport import Message
from mpimr.driver.dispatcher import Dealer, Dispatcher, Scatter
from mpimr.driver.failure import Failure
from mpimr.driver.placement import Choices
from mpimr.serialize.payload import Payload, deserialize_writable
from mpimr.worker.task import Task


@dataclass(frozen=True)
class Pool:
    """The pieces of a dynamic data set. They stay with the driver until a worker asks for a task."""

    pieces: list[Payload]
    choices: Choices
    order: Sequence[int]


NOWHERE = -1  # the owner of a partition that is lost, or not wanted


@dataclass(eq=False)
class PartitionMap:
    rounds: Dispatcher
    number: int  # by which the workers know the data set
    owners: list[int] = field(default_factory=list)  # with a pool, who ran each partition last
    sources: Sequence[str | None] = ()
    pool: Pool | None = None
    whole: bool = True  # False from the death of a worker until the data set has been mended
    released: bool = False
    all_vacant: bool = False  # whether no partition has a row, so that folds skip none

    def release(self) -> None:
        """The workers hear of it with the next command."""
        if not self.released:
            self.released = True
            self.rounds.released.append(self.number)

    def ask(
        self,
        name: str,
        arguments: tuple[Any, ...],
        payloads: list[Payload],
        items: list[Payload] | None = None,
        only: range | None = None,
    ) -> list[Message]:
        """Run a command over the partitions, or ``only`` some. ``items`` has a parcel for each."""
        arguments = self.number, *arguments
        if self.pool is not None:
            return self.rounds.ask(name, arguments, payloads, dealer=self.dealer(items, only))
        return self.rounds.ask(name, arguments, payloads, None if items is None else self.address(items))

    def address(self, items: list[Payload]) -> Scatter:
        """Address one parcel a partition to the workers that hold them."""
        scatter: Scatter = [{} for _ in range(self.rounds.workers)]
        for index, (payload, owner) in enumerate(zip(items, self.owners, strict=True)):
            if owner != NOWHERE:
                scatter[owner][index] = payload
        return scatter

    def dealer(self, items: list[Payload] | None = None, only: range | None = None) -> Dealer | None:
        """Hand out the pool's tasks for one round, each to the first worker that asks and can read it."""
        if (pool := self.pool) is None:
            return None
        queues: dict[int, deque[tuple[int, int]]] = {}  # by group of workers: (turn, partition)
        reachable = defaultdict(list)
        for turn, index in enumerate(pool.order):
            for group in pool.choices[index] if only is None or index in only else ():
                if id(group) not in queues:
                    queues[id(group)] = deque()
                    for worker in group:
                        reachable[worker].append(queues[id(group)])
                queues[id(group)].append((turn, index))
        dealt = set()

        def deal(worker: int) -> Message:
            for queue in reachable[worker]:
                while queue and queue[0][1] in dealt:
                    queue.popleft()
            first = min((queue[0] for queue in reachable[worker] if queue), default=None)
            if first is None:
                return None, []
            _, index = first
            dealt.add(index)
            self.owners[index] = worker
            return index, [pool.pieces[index]] + ([] if items is None else [items[index]])

        return deal

    def results(self, replies: list[Message]) -> list[Any]:
        """Unpack, in partition order, replies whose heads list the partitions of their parcels."""
        payloads = {
            index: payload for head, body in replies for index, payload in zip(head, body, strict=True)
        }
        results = []
        for index in sorted(payloads):
            with self.blaming(index):
                results.append(deserialize_writable(payloads[index]))
        return results

    @contextmanager
    def blaming(self, index: int) -> Iterator[None]:
        """For what can go wrong with a partition's result only once it has reached the driver."""
        try:
            yield
        except (Exception, SystemExit) as error:
            self.rounds.spoil()
            task = Task(index, len(self.owners), self.sources[index] if self.sources else None)
            raise Failure.of(error, self.rounds.rank_of(self.owners[index]), task).exception() from None


def in_order(heads: Iterable[dict[int, Any]]) -> list[Any]:
    """Join the workers' dicts by partition."""
    merged = {index: value for head in heads for index, value in head.items()}
    return [merged[index] for index in sorted(merged)]
