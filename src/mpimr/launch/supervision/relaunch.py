"""Running a job from plain Python, and starting its ranks again after a loss that they did not survive."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from mpimr import _log
from mpimr._errors import LaunchError, RankLostError, TaskError
from mpimr._resources import usable_cores
from mpimr.launch.job import Job, Result
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.spawn import is_reachable, spawn


def workers_for(settings: Settings) -> int:
    """Return the number of workers to start on this host: by default, enough to use each core once."""
    if settings.workers is not None:
        return settings.workers
    return max(usable_cores() // settings.threads, 1)


def supervise(job: Job[Result]) -> Result:
    """Run ``job`` on new ranks, as many times as its settings allow, and return its result."""
    settings, workers = job.settings, workers_for(job.settings)
    if not settings.fault_tolerant:
        try:
            return spawn(job, workers)
        except RankLostError as error:
            raise LaunchError(str(error)) from None
    with ExitStack() as stack:
        if settings.checkpoint is None:
            directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="mpimr-checkpoint-"))
            job = replace(job, private_checkpoint=os.path.join(directory, "saved"))
        suspect = None  # the task that was running when the last worker died
        for relaunch in range(1, settings.relaunches + 2):
            try:
                return spawn(job, workers)
            except RankLostError as error:
                if error.suspect is not None and error.suspect == suspect:
                    raise TaskError(f"{suspect} kills each worker that runs it") from None
                loss, suspect = str(error), error.suspect
            if relaunch <= settings.relaunches:
                job = _on_remaining_hosts(job)
                if not job.quiet:
                    _log.warn(f"{loss}; relaunch {relaunch} of at most {settings.relaunches}")
    message = f"{loss}; giving up after {settings.relaunches} relaunches"
    if settings.relaunches:
        message += "; if a task crashes its process, a run with 0 workers will show which"
    raise LaunchError(message)


def _on_remaining_hosts(job: Job[Result]) -> Job[Result]:
    """Return ``job`` without the hosts on which no process can be started any more."""
    if (hosts := job.settings.hosts) is None:
        return job
    names = [name for name, _ in hosts]
    with ThreadPoolExecutor(16) as pool:
        lost = [name for name, alive in zip(names, pool.map(is_reachable, names), strict=True) if not alive]
    if lost == names:
        raise LaunchError(f"no host is left to run workers on: none of {', '.join(lost)} answers")
    if lost and not job.quiet:
        _log.warn(f"going on without {', '.join(lost)}, which no longer answers")
    remaining = tuple((name, workers) for name, workers in hosts if name not in lost)
    return replace(job, settings=replace(job.settings, hosts=remaining))
