"""The model of a cluster, against times worked out by hand."""

import pytest

from mpimr.bench.predict import Cluster, Growth, predict
from mpimr.bench.rounds import RoundGroup

IDLE = RoundGroup("reduce", True, 10, 8, 0.0, 0.0, 0, 0, 0, 0)
FREE = Cluster(0, 1e30, 1)
SLOW = Cluster(0, 1e6, 1)  # a megabyte takes a second


def point(kind, cores, cluster, growth=None):
    return predict([kind], [1, cores], cluster, growth or Growth())["points"][1]


def test_amdahl_and_whole_tasks():
    kind = IDLE._replace(work=8.0, serial=1.0)
    assert point(kind, 4, FREE)["efficiency"] == pytest.approx(9 / (4 * 3))
    assert point(kind, 5, FREE)["seconds"] == pytest.approx(30)
    assert point(kind, 64, FREE)["seconds"] == pytest.approx(20)
    assert point(kind, 64, FREE, Growth(work=16, partitions=64))["seconds"] == pytest.approx(30)


@pytest.mark.parametrize(
    ("changes", "hosts", "seconds"),
    [
        ({"broadcast": 1e6}, 1, 1),
        ({"broadcast": 1e6, "returned": 2e6}, 100, 6),  # in pieces, each host's link carries it twice
        ({"pattern": "gather", "returned": 3e6}, 100, 3),
        ({"pattern": "allgather", "exchanged": 4e6}, 4, 3),
        ({"pattern": "allreduce", "exchanged": 4e6}, 4, 6),
        ({"pattern": "shuffle", "exchanged": 16e6}, 4, 3),
    ],
)
def test_bandwidth(changes, hosts, seconds):
    assert point(IDLE._replace(work=1e-9, **changes), hosts, SLOW)["seconds"] == pytest.approx(10 * seconds)


def test_latency_grows_with_the_depth_of_the_tree():
    assert point(IDLE._replace(work=1e-9), 1023, Cluster(1, 1e30, 1))["seconds"] == pytest.approx(10 * 2 * 10)
