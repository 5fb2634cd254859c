"""Traces, and the traffic that they count."""

import json
import time

import numpy as np
import pytest

import mpimr

pytestmark = pytest.mark.mpi


@pytest.fixture
def traced(world, tmp_path):
    def traced(main, **options):
        mpimr.run(main, trace=tmp_path / "trace.json", **options)
        return json.loads((tmp_path / "trace.json").read_text()) if world.rank == 0 else None

    return traced


def slow_at_the_end(mr):
    data = mr.cache(range(max(mr.workers, 1)))
    last = data.partitions - 1
    mr.iterate(
        lambda _: data.fold(lambda own: time.sleep(0.1 * (own == last)) or 1), 0, max_iter=3, name="naps"
    )


def test_a_timeline_of_every_rank_names_the_straggler(traced, world, capsys):
    if (trace := traced(slow_at_the_end)) is None:
        return
    events, facts = trace["traceEvents"], trace["mpimr"]
    spans = [event for event in events if event["ph"] == "X"]
    assert len({event["pid"] for event in spans}) == max(world.size, 2)  # the driver, and its one worker
    naps = [span for span in spans if span["name"] == f"task {max(world.size - 2, 0)}" and span["dur"] >= 1e5]
    assert len(naps) == 3
    for a in spans:  # Perfetto drops a span that overlaps another of its track without nesting
        for b in spans:
            if a["tid"] == b["tid"] and a["ts"] < b["ts"] < a["ts"] + a["dur"] - 0.002:
                assert b["ts"] + b["dur"] <= a["ts"] + a["dur"] + 0.002 or a["name"] == "fold", (a, b)
    assert sum(facts["split"].values()) == pytest.approx(facts["seconds"])
    assert facts["split"]["map"] >= 0.3 / max(world.size - 1, 1)
    if world.size > 2:
        assert facts["straggler"]["slowest_task"] == f"partition {world.size - 2}"
        assert f"straggler: rank {facts['straggler']['rank']} on" in capsys.readouterr().err
        assert facts["straggler"]["rank"] == naps[0]["pid"] - 1


def test_a_run_that_fails_leaves_its_trace(world, tmp_path):
    def main(mr):
        mr.cache(range(4)).map(lambda n: 1 // n)

    if world.rank:
        mpimr.run(main, trace=tmp_path / "trace.json")
        return
    with pytest.raises(mpimr.TaskError):
        mpimr.run(main, trace=tmp_path / "trace.json")
    assert json.loads((tmp_path / "trace.json").read_text())["mpimr"]["rounds"] >= 2


ROUNDS = {
    "fold": (lambda data: data.fold(lambda _, x: x, np.ones(100)), 2),
    "own operation": (lambda data: data.fold(lambda _: np.ones(100), op=np.add), 3),
    "map": (lambda data: data.map(lambda own: own), 3),
    "allgather": (lambda data: data.allgather(lambda _: np.ones(100_000)), 5),
    "allreduce": (lambda data: data.allreduce(lambda _: np.ones(300_000)), 5),
}


@pytest.mark.ranks_exactly(5)
@pytest.mark.parametrize("kind", ROUNDS)
def test_the_driver_hears_from_two_workers_at_most(drive, kind):
    from mpimr.api.driver import run_state_of
    from mpimr.api.tracing import tracing

    one, messages = ROUNDS[kind]

    def main(mr):
        data = mr.cache(range(8))
        one(data), one(data)
        with tracing(run_state_of(mr)) as timeline:
            for _ in range(20):
                one(data)
        own = timeline.traffic()[0]
        assert messages <= own["messages"] / 20 < messages + 1  # a frame may have to grow
        assert own["sent"] + own["received"] < 20 * 4000

    drive(main)
