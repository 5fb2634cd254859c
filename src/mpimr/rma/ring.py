"""A message of any size through one worker's region of a pool, which serves as a ring.

The writer fills the ring, and sends the reader a notice. If more is to come, the two go on by the
region's counters. These count the bytes of all messages so far, so an old value never misleads.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from mpimr.comm.transport import Message
from mpimr.comm.waiting import wait
from mpimr.rma.window import TAKEN, WRITTEN, Pool
from mpimr.serialize.envelope import decode_message, empty_buffer, encode_message, receive_buffers
from mpimr.trace.meter import Meter

# The bytes of all earlier messages, those of this one, and those of its envelope.
Notice = tuple[int, int, int]

_STEPS = 4  # to a turn of the ring, so that writing and reading overlap


class Writer:
    """A message may be begun only when the last has been read."""

    def __init__(self, pool: Pool, worker: int, meter: Meter) -> None:
        self._pool, self._worker, self._meter = pool, worker, meter
        self._left: deque[memoryview] = deque()
        self._start = self._written = self._taken = 0

    def begin(self, message: Message) -> Notice:
        envelope, bulk = encode_message(*message)
        self._left = deque([memoryview(envelope), *bulk])
        self._start = self._taken = self._written
        total = sum(map(len, self._left))
        self._write(min(total, self._pool.size))
        return self._start, total, len(envelope)

    def step(self) -> bool:
        """Write more, if there is more and the ring has room. Return whether it did."""
        pool = self._pool
        if not self._left:
            return False
        if self._written - self._taken == pool.size:
            self._taken = max(self._taken, pool.count(self._worker, TAKEN))
        if not (room := pool.size - (self._written - self._taken)):
            return False
        self._write(min(room, pool.size // _STEPS))
        pool.set_count(self._worker, WRITTEN, self._written)
        return True

    def finish(self, until_read: bool) -> None:
        with self._meter("idle"):
            while self._left:
                wait(self.step)
            if until_read:
                wait(lambda: self._pool.count(self._worker, TAKEN) == self._written)

    def _write(self, most: int) -> None:
        placed = _off_the_front(self._left, self._written - self._start, most, self._pool.size)
        self._pool.write(self._worker, placed)
        self._written += sum(len(buffer) for _, buffer in placed)


def read(
    pool: Pool, worker: int, notice: Notice, meter: Meter, meanwhile: Callable[[], bool] | None = None
) -> Message:
    """Take the message that ``worker`` has begun.

    Where ranks write to each other, ``meanwhile`` is the step of this one's writer. The other is then
    also told when all has been read.
    """
    start, total, length = notice
    ready, taken, told = min(total, pool.size), 0, 0

    def more() -> bool:
        nonlocal ready
        ready = max(ready, pool.count(worker, WRITTEN) - start)
        return ready > taken or (meanwhile is not None and meanwhile())

    def fill(buffers: list[memoryview]) -> None:
        nonlocal taken, told
        left = deque(buffers)
        while left:
            while ready == taken:
                with meter("sync"):
                    wait(more)
            most = ready - taken if ready == total else min(ready - taken, pool.size // _STEPS)
            placed = _off_the_front(left, taken, most, pool.size)
            pool.read(worker, placed)
            taken += sum(len(buffer) for _, buffer in placed)
            if ready < total and taken - told >= pool.size // _STEPS:
                pool.set_count(worker, TAKEN, start + (told := taken))
            if meanwhile is not None:
                meanwhile()

    fill([envelope := empty_buffer(length)])
    message = decode_message(envelope, partial(receive_buffers, fill))
    if meanwhile is not None:
        pool.set_count(worker, TAKEN, start + total)
    return message


def _off_the_front(left: deque[memoryview], at: int, most: int, ring: int) -> list[tuple[int, memoryview]]:
    """Take up to ``most`` bytes, and give each run its place in the ring. ``at`` is that of the first."""
    placed = []
    while left and most:
        buffer = left.popleft()
        size = min(len(buffer), most, ring - at % ring)
        if size < len(buffer):
            left.appendleft(buffer[size:])
        placed.append((at % ring, buffer[:size]))
        at, most = at + size, most - size
    return placed
