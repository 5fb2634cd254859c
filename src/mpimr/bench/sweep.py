"""Measuring a program on a given number of workers, by standing in for its calls of ``mpimr.run``."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import mpimr
from mpimr.bench.rounds import Kind, kinds_of
from mpimr.io.reader import Plan, Reader
from mpimr.launch import environment, machine
from mpimr.launch.run import intercepting_run, run
from mpimr.launch.settings import resolve_settings
from mpimr.launch.subsets import run_on_first
from mpimr.trace.timeline import Timeline, tracing

PLACEHOLDER = "{workers}"
_ADVICE = f"give an input for each size, and put {PLACEHOLDER} in its name or in the argument that sets it"


@dataclass(frozen=True)
class Method:
    warmup: int
    repeats: int
    multiply: bool  # whether each worker adds a copy of the input


class Repeat(NamedTuple):
    seconds: float
    task_seconds: float
    iterations: int
    split: dict[str, float]
    imbalance: float
    straggler: dict[str, Any] | None
    traffic: dict[int, dict[str, int]]
    passes: int  # rounds over the data that is kept and used most
    kinds: list[Kind]


class Call(NamedTuple):
    """One call of ``mpimr.run``."""

    repeats: list[Repeat]
    rereading: float | None  # seconds to read its files once more
    threads: int
    cores: int  # that the workers may use
    driver_has_core: bool
    hosts: int
    machine: dict[str, Any]


def measure(program: Callable[[int], None], workers: int, method: Method) -> list[Call]:
    """Run ``program(workers)`` with its output hidden. The list is empty on all ranks but the first."""
    calls: list[Call] = []

    def stand_in(main: Callable[[Any], Any], **options: Any) -> Any:
        settings = resolve_settings(options)
        if settings.checkpoint or settings.trace or options.pop("comm") is not None:
            raise mpimr.InputError(
                "a job that is measured takes no checkpoint, trace or comm: each repeat starts afresh"
            )
        measured = partial(_measured, main, method, settings.threads)
        options |= {"workers": None, "quiet": True}
        if settings.hosts and not environment.is_rank():
            options["hosts"] = _first_seats(settings.hosts, workers)
            outcome = run(measured, **options)
        else:
            outcome = run_on_first(measured, **options | {"workers": workers})
        if outcome is None:
            return None
        calls.append(outcome[1])
        return outcome[0]

    with intercepting_run(stand_in), _without_output():
        try:
            program(workers)
        except SystemExit as error:
            if error.code not in (None, 0):
                raise
    if not calls and environment.is_first_rank():
        raise mpimr.InputError("there was nothing to measure: the job did not call mpimr.run")
    return calls


def _first_seats(hosts: tuple[tuple[str, int], ...], workers: int) -> list[str]:
    seats = [name for name, count in hosts for _ in range(count)]
    if len(seats) < workers:
        raise mpimr.InputError(f"the hosts have room for {len(seats)} workers, not {workers}")
    return seats[:workers]


@contextmanager
def _without_output() -> Iterator[None]:
    sys.stdout.flush()
    kept = os.dup(1)
    with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            yield
        finally:
            os.dup2(kept, 1)
            os.close(kept)


def _measured(
    main: Callable[[Any], Any], method: Method, threads: int, mr: "mpimr.Driver"
) -> tuple[Any, Call]:
    repeats = []
    for _ in range(method.warmup + method.repeats):
        result = None  # so that the workers free what the last one holds
        with _multiplying(mr, mr.workers if method.multiply else None), tracing(mr) as timeline:
            result = main(mr)
        repeats.append(_digest(timeline))
    theirs = set().union(*mr.on_workers(machine.allowed_core_ids))
    crowded = len(theirs | machine.allowed_core_ids()) <= mr.workers * threads
    place = len(theirs), not crowded, len(set(mr.hosts)), machine.describe()
    return result, Call(repeats[method.warmup :], _rereading(mr, timeline), threads, *place)


@contextmanager
def _multiplying(mr: "mpimr.Driver", copies: int | None) -> Iterator[None]:
    """Have the first reader that is cached give each of its partitions that many times."""

    def multiplied(source: Any, plan: Plan) -> Plan:
        if not isinstance(source, Reader):
            return plan
        if not source.repeatable:
            raise mpimr.InputError(f"copies of this input do not multiply the work; {_ADVICE}")
        mr._alter = None
        return replace(plan, pieces=list(plan.pieces) * (copies or 1))

    mr._alter = None if copies is None else multiplied
    yield
    if mr._alter is not None:
        raise mpimr.InputError(f"the job reads no file that could be repeated; {_ADVICE}")


def _digest(timeline: Timeline) -> Repeat:
    if timeline.cut_short:
        raise mpimr.InputError(f"only {len(timeline.rounds):,} rounds can be measured; run fewer iterations")
    used = timeline.rounds["dataset"][timeline.rounds["loading"] == 0]
    fleeting = [-1, *(reading.dataset for reading in timeline.readings if not reading.resident)]
    return Repeat(
        timeline.end - timeline.start,
        float(timeline.column("task_seconds").sum()),
        sum(iterations for *_, iterations in timeline.loops),
        timeline.split(),
        timeline.imbalance(),
        timeline.straggler(),
        timeline.traffic(),
        int(np.unique(used[~np.isin(used, fleeting)], return_counts=True)[1].max(initial=0)),
        kinds_of(timeline),
    )


def _rereading(mr: "mpimr.Driver", timeline: Timeline) -> float | None:
    with suppress(mpimr.InputError, mpimr.TaskError):  # main may have removed its files
        seconds = []
        for reading in timeline.readings:
            data = mr._build(reading.plan, reading.load, False, "static")
            start = perf_counter()
            data.map(_nothing)
            seconds.append(perf_counter() - start)
        return sum(seconds) or None
    return None


def _nothing(_: object) -> None:
    pass
