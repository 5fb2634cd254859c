"""Counting what a rank hands to MPI and takes from it."""

from typing import Any

from mpimr.comm.transport import Traffic


class CountingComm:
    """Stands in for a communicator. A collective counts once, with this rank's own buffers."""

    def __init__(self, comm: Any, traffic: Traffic) -> None:
        self.comm, self._traffic = comm, traffic

    def __getattr__(self, name: str) -> Any:
        return getattr(self.comm, name)

    def Isend(self, buffer: Any, *rest: Any) -> Any:
        return self._counted(self.comm.Isend(buffer, *rest), buffer.nbytes, 0)

    def Issend(self, buffer: Any, *rest: Any) -> Any:
        return self._counted(self.comm.Issend(buffer, *rest), buffer.nbytes, 0)

    def Irecv(self, buffer: Any, *rest: Any) -> Any:
        return self._counted(self.comm.Irecv(buffer, *rest), 0, buffer.nbytes)

    def Ibarrier(self) -> Any:
        return self._counted(self.comm.Ibarrier(), 0, 0)

    def Ibcast(self, buffer: Any, root: int) -> Any:
        sent = buffer.nbytes if self.comm.Get_rank() == root else 0
        return self._counted(self.comm.Ibcast(buffer, root), sent, buffer.nbytes - sent)

    def Ireduce(self, own: Any, total: Any, op: Any) -> Any:
        sizes = (own.nbytes, 0) if total is None else (0, total.nbytes)
        return self._counted(self.comm.Ireduce(own, total, op), *sizes)

    def Iallreduce(self, own: Any, total: Any, op: Any) -> Any:
        return self._counted(self.comm.Iallreduce(own, total, op), total.nbytes, total.nbytes)

    def Iallgatherv(self, own: Any, whole: tuple[Any, list[int]]) -> Any:
        sent = whole[1][self.comm.Get_rank()]
        return self._counted(self.comm.Iallgatherv(own, whole), sent, sum(whole[1]) - sent)

    def _counted(self, request: Any, sent: int, received: int) -> Any:
        traffic = self._traffic
        traffic.messages += 1
        traffic.sent += sent
        traffic.received += received
        return request
