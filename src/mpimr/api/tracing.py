"""Tracing a part of a run: starting every rank's log, and collecting the logs into a ``Timeline``."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

from mpimr.api.run_state import RunState
from mpimr.io.nodes import this_host
from mpimr.io.results import check_output
from mpimr.trace.recorder import ClockOffset, ReadRecorder, StartTrace
from mpimr.trace.report import summary_lines, write_trace
from mpimr.trace.timeline import Timeline

# For all ranks together, so that a trace fits in the driver's memory and in Perfetto's.
_MAX_ROUNDS, _MAX_TASKS = 4_000_000, 500_000


@contextmanager
def tracing(run: RunState) -> Iterator[Timeline]:
    """The timeline is filled in when the block ends, even by an exception, unless a worker is stuck."""
    dispatcher, recorder, timeline = run.dispatcher, run.dispatcher.recorder, Timeline()
    start = StartTrace(_MAX_ROUNDS // (dispatcher.workers + 1), _MAX_TASKS // dispatcher.workers)
    run.faults.run(lambda: dispatcher.ask(start))
    recorder.start_log(start.max_rounds, 0)
    dispatcher.transport.count_traffic(recorder.traffic)
    dispatcher.timeline, timeline.start = timeline, perf_counter()
    try:
        yield timeline
    finally:
        dispatcher.timeline, timeline.end = None, perf_counter()
        dispatcher.transport.count_traffic(None)
        timeline.rounds = recorder.stop_log(this_host(), [ClockOffset(0.0, 0.0)]).rounds
        if timeline.truncated:
            timeline.end = float(timeline.rounds["end"][-1])
        if dispatcher.is_idle:
            replies = run.faults.run(lambda: dispatcher.ask(ReadRecorder(stop_trace=True)))
            logs = zip(dispatcher.ranks, replies, strict=True)
            timeline.workers = {rank: reply.log for rank, reply in logs if reply.log is not None}


@contextmanager
def tracing_to_file(run: RunState, path: str) -> Iterator[None]:
    """Trace a block, write the trace, and show a summary."""
    check_output(path, endings=[".json"])
    timeline = Timeline()
    try:
        with tracing(run) as timeline:
            yield
    finally:
        if timeline.workers:
            check_output(path, timeline.sources, [".json"])
            write_trace(path, timeline)
            for line in f"wrote the trace {path}, for ui.perfetto.dev", *summary_lines(timeline):
                run.reporter.note(line)
