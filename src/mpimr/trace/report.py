"""A timeline as a file in the Trace Event Format, which Perfetto opens, and as a few lines of text."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from mpimr._text import printable
from mpimr.io.nodes import this_host
from mpimr.io.results import check_output, replacing
from mpimr.trace.timeline import Timeline, tracing

if TYPE_CHECKING:
    from mpimr.api.driver import Driver

_MOST_DRAWN = 200_000  # rounds, of all ranks together
_EVEN = 1.02


@contextmanager
def tracing_to(path: str, driver: "Driver") -> Iterator[None]:
    check_output(path, endings=[".json"])
    timeline = Timeline()
    try:
        with tracing(driver) as timeline:
            yield
    finally:
        if timeline.workers:
            check_output(path, timeline.sources, [".json"])
            _write(path, timeline)
            for line in f"wrote the trace {path}, for ui.perfetto.dev", *_summary(timeline):
                driver.note(line)


def _summary(timeline: Timeline) -> Iterator[str]:
    seconds, imbalance = timeline.end - timeline.start, timeline.imbalance()
    parts = ", ".join(f"{part} {spent / seconds:.0%}" for part, spent in timeline.split().items())
    yield f"{'the first ' * timeline.cut_short}{len(timeline.rounds):,} rounds in {seconds:.3g} s: {parts}"
    if (worst := timeline.straggler()) is not None:
        yield printable(
            f"{'straggler' if imbalance > _EVEN else 'evenly loaded; the slowest'}: rank {worst['rank']} on "
            f"{worst['host']}, last in {worst['rounds']:,} of {worst['of_rounds']:,} rounds, which cost "
            f"{worst['seconds']:.3g} s (imbalance {imbalance:.2f}); its longest task is "
            f"{worst['slowest_task']}, with {worst['slowest_task_seconds']:.3g} s"
        )


def _write(path: str, timeline: Timeline) -> None:
    facts = {
        "format_version": 1,
        "seconds": timeline.end - timeline.start,
        "rounds": len(timeline.rounds),
        "split": timeline.split(),
        "imbalance": timeline.imbalance(),
        "straggler": timeline.straggler(),
        "traffic": timeline.traffic(),
    }
    with replacing(path) as aside, open(aside, "w") as file:
        file.write('{"traceEvents": [\n')
        file.writelines(",\n" * (at > 0) + json.dumps(event) for at, event in enumerate(_events(timeline)))
        file.write(f'\n], "mpimr": {json.dumps(facts)}}}\n')


def _events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    def span(rank: int, lane: int, name: str, start: float, end: float, **details: Any) -> dict[str, Any]:
        first, last = (round((moment - timeline.start) * 1e9) for moment in (start, end))
        times = {"ts": first / 1000, "dur": max(last - first, 0) / 1000}
        return {"ph": "X", "name": name, **_place(rank, lane), **times, "args": details}

    def traffic(row: Any) -> dict[str, int]:
        return {"round": int(row["number"])} | {
            key: int(row[key]) for key in ("messages", "sent", "received")
        }

    drawn = timeline.rounds[: _MOST_DRAWN // (len(timeline.workers) + 1)]
    names = dict(zip(drawn["number"].tolist(), timeline.commands, strict=False))
    yield _title(0, f"rank 0, the driver ({this_host()})")
    yield span(0, 0, "main", timeline.start, timeline.end)
    for name, start, end, iterations in timeline.loops:
        yield span(0, 0, name, start, end, iterations=iterations)
    for row in drawn:
        yield span(0, 0, names[row["number"]], row["start"], row["end"], **traffic(row))
    for rank, record in timeline.workers.items():
        yield _title(rank, f"rank {rank} ({record.host})")
        for row in record.rounds:
            if row["number"] in names:
                yield span(rank, 0, names[row["number"]], row["arrived"], row["left"], **traffic(row))
                if row["exchanged"] > row["arrived"]:
                    yield span(rank, 0, "exchange", row["arrived"], row["exchanged"])
                yield span(rank, 0, "wait and reply", row["done"], row["left"])
        for number, partition, start, end, lane in record.tasks.tolist():
            if number in names:
                yield span(rank, int(lane), f"task {int(partition)}", start, end)


def _place(rank: int, lane: int) -> dict[str, int]:
    """Perfetto takes process 0 for the kernel, and wants no two threads of one number."""
    return {"pid": rank + 1, "tid": (lane << 20) + rank + 1}


def _title(rank: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": "process_name", **_place(rank, 0), "args": {"name": name}}
