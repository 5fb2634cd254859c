"""The TILE64 model, against values worked out from the paper's equations."""

import pytest

import mpimr
from mpimr.bench.model import Phase, contention, phase_seconds, phases, predict


@pytest.mark.parametrize(
    ("row", "column", "master", "worker"),
    [
        (0, 0, (2, 3), 2),
        (0, 7, (3 * 16, 3 * 128), 2),
        (7, 0, (256, 6561), 2),
        (7, 7, (6561 * 16, 6561 * 128), 2),
        (3, 2, (16, 81 * 4), 16),  # equation 14 would go by the row here
        (3, 3, (81, 81 * 8), 16),
        (3, 4, (81 * 2, 81 * 16), 16),
        (4, 3, (243, 243 * 8), 16),
        (4, 4, (243 * 2, 243 * 16), 16),
        (5, 1, (64, 729 * 2), 8),
    ],
)
def test_p_and_q(row, column, master, worker):
    assert contention("master", 8 * row + column) == master
    assert contention("worker", 8 * row + column) == (worker, worker)


def test_throughputs_of_the_first_w_tiles_add_up():
    times = phase_seconds(Phase(read=1, compute=10, write=2), "master")
    assert times[:2] == pytest.approx([2 + 10 + 6, 1 / (1 / 18 + 1 / (2 + 10 + 12))])
    assert len(times) == 64


def test_speed_up():
    computing = predict(Phase(0, 3, 0), Phase(0, 0, 0))
    assert computing["master"]["speedup"] == computing["worker"]["speedup"] == pytest.approx(range(1, 65))
    copying = predict(Phase(1, 0, 0), Phase(0, 0, 1))  # the reduce is slowed like the map, not hastened
    assert copying["worker"]["speedup"][-1] == pytest.approx(2 * 8 * (1 / 2 + 1 / 4 + 1 / 8 + 1 / 16))
    assert copying["master"]["speedup"][0] == pytest.approx(2 / (2 + 3))


def test_a_profile_becomes_two_phases():
    parts = "input_read map intermediate_write intermediate_read reduce output_write input_write".split()  # noqa: SIM905
    spent = dict(zip(parts, [1, 2, 3, 4, 5, 6, 10], strict=True))
    assert phases(mpimr.RankProfile(spent, {"intermediate_write": 9}, 0, 0, {})) == ((1, 2, 3), (4, 5, 16))
    assert phases(mpimr.RankProfile(spent, {"intermediate_write": 0}, 0, 0, {})) == ((1, 7, 16), (0, 0, 0))
