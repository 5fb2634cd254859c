"""Starting ranks again after a loss that they could not survive."""

import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace

from mpimr._errors import LaunchError, RankLostError, TaskError
from mpimr._resources import usable_cores
from mpimr.launch.job import Job, Result
from mpimr.launch.settings import Settings
from mpimr.launch.supervision.spawn import is_reachable, spawn


def workers_for(settings: Settings) -> int:
    usual = max(usable_cores() // settings.threads, 1)
    return usual if settings.workers is None else settings.workers


def supervise(job: Job[Result]) -> Result:
    settings, workers = job.settings, workers_for(job.settings)
    if not settings.fault_tolerant:
        try:
            return spawn(job, workers)
        except RankLostError as error:
            raise LaunchError(str(error)) from None
    with ExitStack() as stack:
        if settings.checkpoint is None:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="mpimr-checkpoint-"))
            job = replace(job, private_checkpoint=os.path.join(folder, "saved"))
        suspect = None
        for relaunch in range(1, settings.relaunches + 2):
            try:
                return spawn(job, workers)
            except RankLostError as error:
                if error.suspect is not None and error.suspect == suspect:
                    raise TaskError(f"{suspect} kills each worker that runs it") from None
                loss, suspect = str(error), error.suspect
            if relaunch <= settings.relaunches:
                job = _on_remaining_hosts(job)
                _say(job, f"warning: {loss}; relaunch {relaunch} of at most {settings.relaunches}")
    advice = "; if a task crashes its process, workers=0 (-w 0) will show which" * (settings.relaunches > 0)
    raise LaunchError(f"{loss}; giving up after {settings.relaunches} relaunches{advice}")


def _on_remaining_hosts(job: Job[Result]) -> Job[Result]:
    if (hosts := job.settings.hosts) is None:
        return job
    with ThreadPoolExecutor(16) as pool:
        alive = list(pool.map(is_reachable, (name for name, _ in hosts)))
    gone = [name for (name, _), there in zip(hosts, alive, strict=True) if not there]
    if len(gone) == len(hosts):
        raise LaunchError(f"no host is left to run workers on: none of {', '.join(gone)} answers")
    if gone:
        _say(job, f"warning: going on without {', '.join(gone)}, which no longer answers")
    return replace(job, settings=replace(job.settings, hosts=tuple(h for h in hosts if h[0] not in gone)))


def _say(job: Job[Result], message: str) -> None:
    if not job.quiet:
        print(f"mpimr: {message}", file=sys.stderr, flush=True)
