"""Measuring the links between hosts, for ``mpimr doctor``."""

import socket
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

from mpimr.comm.waiting import wait

_MAX_LINKS = 16
_LATENCY_TRIPS = 100
_BANDWIDTH_TRIPS = 3
_BANDWIDTH_BYTES = 8 << 20


class LinkSpeed(NamedTuple):
    """What was measured between rank 0 and one other rank."""

    source: str  # the two ranks' hosts
    target: str
    latency: float  # seconds, one way
    bandwidth: float  # bytes a second, one way
    interface: str | None  # the kernel's network interface that carried the data, if any did


def measure_links() -> list[LinkSpeed]:
    """Time messages from rank 0 to a rank on each of some other hosts, or to rank 1 if there is one host.

    Every rank must call this, after MPI is initialised. The list is empty on all but rank 0.
    """
    from mpi4py import MPI

    comm = MPI.COMM_WORLD.Dup()
    hosts = comm.allgather(socket.gethostname())
    partners = [hosts.index(host) for host in dict.fromkeys(hosts) if host != hosts[0]][:_MAX_LINKS]
    if not partners and len(hosts) > 1:
        partners = [1]
    links = []
    for partner in partners:
        if comm.rank == 0:
            links.append(LinkSpeed(hosts[0], hosts[partner], *_measure(comm, partner)))
        elif comm.rank == partner:
            _measure(comm, 0)
        wait(comm.Ibarrier().Test)  # a blocking barrier would spin, and take cores from the pair
    comm.Free()
    return links


def _measure(comm: Any, peer: int) -> tuple[float, float, str | None]:
    """Return the latency, the bandwidth and the interface.

    MPI has no portable way to name its transport. But TCP shows in the kernel's counters of the bytes
    that each interface sent, while RDMA and shared memory do not.
    """
    import psutil

    latency = median(_one_way_seconds(comm, peer, bytearray(8)) for _ in range(_LATENCY_TRIPS))
    message = bytearray(_BANDWIDTH_BYTES)
    before = psutil.net_io_counters(pernic=True)
    seconds = min(_one_way_seconds(comm, peer, message) for _ in range(_BANDWIDTH_TRIPS))
    after = psutil.net_io_counters(pernic=True)
    sent = {name: after[name].bytes_sent - before[name].bytes_sent for name in after.keys() & before.keys()}
    # The ports under a bridge or a bond count the same bytes, but have no IPv4 address.
    addresses = psutil.net_if_addrs()
    with_address = {
        name for name in addresses if any(one.family == socket.AF_INET for one in addresses[name])
    }
    carriers = [name for name in sent if sent[name] >= _BANDWIDTH_BYTES]
    interface = max(carriers, key=lambda name: (name in with_address, sent[name]), default=None)
    return latency, _BANDWIDTH_BYTES / seconds, interface


def _one_way_seconds(comm: Any, peer: int, message: bytearray) -> float:
    start = perf_counter()
    if comm.rank == 0:
        comm.Send(message, peer)
        comm.Recv(message, peer)
    else:
        comm.Recv(message, peer)
        comm.Send(message, peer)
    return (perf_counter() - start) / 2
