"""Reporting a timeline: as a file in the Trace Event Format, which Perfetto opens, and as a summary."""

import json
from collections.abc import Iterator
from typing import Any

from mpimr.io.nodes import this_host
from mpimr.io.results import replacing
from mpimr.trace.recorder import TRAFFIC_COLUMNS
from mpimr.trace.timeline import Timeline

FORMAT_VERSION = 1

_MAX_DRAWN_ROUNDS = 200_000  # of all ranks together
_NEGLIGIBLE_IMBALANCE = 1.02


def summary_lines(timeline: Timeline) -> Iterator[str]:
    seconds, imbalance = timeline.end - timeline.start, timeline.imbalance()
    parts = ", ".join(f"{part} {spent / seconds:.0%}" for part, spent in timeline.split().items())
    which = "the first " if timeline.truncated else ""
    yield f"{which}{len(timeline.rounds):,} rounds in {seconds:.3g} s: {parts}"
    if (worst := timeline.straggler()) is not None:
        verdict = "straggler" if imbalance > _NEGLIGIBLE_IMBALANCE else "evenly loaded; the slowest"
        yield (
            f"{verdict}: rank {worst['rank']} on {worst['host']}, last in {worst['rounds']:,} of "
            f"{worst['of_rounds']:,} rounds, which cost {worst['seconds']:.3g} s "
            f"(imbalance {imbalance:.2f}); its longest task is {worst['slowest_task']}, "
            f"with {worst['slowest_task_seconds']:.3g} s"
        )


def write_trace(path: str, timeline: Timeline) -> None:
    summary = {
        "format_version": FORMAT_VERSION,
        "seconds": timeline.end - timeline.start,
        "rounds": len(timeline.rounds),
        "split": timeline.split(),
        "imbalance": timeline.imbalance(),
        "straggler": timeline.straggler(),
        "traffic": timeline.traffic(),
    }
    with replacing(path) as temporary, open(temporary, "w") as file:
        file.write('{"traceEvents": [')
        separator = "\n"
        for event in _events(timeline):  # one at a time, as there may be millions
            file.write(separator + json.dumps(event))
            separator = ",\n"
        file.write(f'\n], "mpimr": {json.dumps(summary)}}}\n')


def _events(timeline: Timeline) -> Iterator[dict[str, Any]]:
    def span(rank: int, thread: int, name: str, start: float, end: float, **details: Any) -> dict[str, Any]:
        first, last = (round((moment - timeline.start) * 1e9) for moment in (start, end))
        times = {"ts": first / 1000, "dur": max(last - first, 0) / 1000}
        return {"ph": "X", "name": name, **_track(rank, thread), **times, "args": details}

    def round_span(rank: int, row: Any) -> dict[str, Any]:
        traffic = {key: int(row[key]) for key in TRAFFIC_COLUMNS}
        name = commands[row["number"]]
        return span(rank, 0, name, row["start"], row["end"], round=int(row["number"]), **traffic)

    drawn = timeline.rounds[: _MAX_DRAWN_ROUNDS // (len(timeline.workers) + 1)]
    commands = {row["number"]: label.command for row, label in zip(drawn, timeline.labels, strict=False)}
    yield _title(0, f"rank 0, the driver ({this_host()})")
    yield span(0, 0, "main", timeline.start, timeline.end)
    for loop in timeline.loops:
        yield span(0, 0, loop.name, loop.start, loop.end, iterations=loop.iterations)
    for row in drawn:
        yield round_span(0, row)
    for rank, log in timeline.workers.items():
        yield _title(rank, f"rank {rank} ({log.host})")
        for row in log.rounds:
            if row["number"] in commands:
                yield round_span(rank, row)
                if row["exchanged"] > row["start"]:
                    yield span(rank, 0, "exchange", row["start"], row["exchanged"])
                yield span(rank, 0, "wait and reply", row["done"], row["end"])
        for number, partition, start, end, thread in log.tasks.tolist():
            if number in commands:
                yield span(rank, int(thread), f"task {int(partition)}", start, end)


def _track(rank: int, thread: int) -> dict[str, int]:
    """Perfetto takes process 0 for the kernel, and needs each thread's number to be unique in the trace."""
    return {"pid": rank + 1, "tid": (thread << 20) + rank + 1}


def _title(rank: int, name: str) -> dict[str, Any]:
    return {"ph": "M", "name": "process_name", **_track(rank, 0), "args": {"name": name}}
