"""Iterative MapReduce for Python on MPI.

The public names are those listed in ``__all__`` here, in ``mpimr.io`` and in ``mpimr.apps``.
"""

from typing import TYPE_CHECKING

from mpimr._errors import InputError, LaunchError, MpimrWarning, TaskError
from mpimr._lazy import lazy_exports

__version__ = "0.1.0"

__all__ = [
    "MAX",
    "MIN",
    "SUM",
    "ArrayHandle",
    "Dataset",
    "Driver",
    "InputError",
    "LaunchError",
    "Loop",
    "MpimrWarning",
    "Profile",
    "Program",
    "RankProfile",
    "Session",
    "Task",
    "TaskError",
    "ToAll",
    "Variable",
    "apps",
    "io",
    "run",
    "start",
    "task",
]

if TYPE_CHECKING:
    from mpimr import apps, io
    from mpimr.api.dataset import Dataset
    from mpimr.api.driver import Driver
    from mpimr.api.handle import ArrayHandle
    from mpimr.api.profile import Profile, RankProfile
    from mpimr.api.variable import Variable
    from mpimr.driver.loop import Loop
    from mpimr.launch.run import run
    from mpimr.launch.session import Session, start
    from mpimr.ops.fold.schema import MAX, MIN, SUM
    from mpimr.ops.shuffle.keys import ToAll
    from mpimr.ops.shuffle.program import Program
    from mpimr.worker.task import Task, task
else:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "apps": "mpimr.apps",
            "io": "mpimr.io",
            "run": "mpimr.launch.run",
            "start": "mpimr.launch.session",
            "Session": "mpimr.launch.session",
            "Dataset": "mpimr.api.dataset",
            "Driver": "mpimr.api.driver",
            "MAX": "mpimr.ops.fold.schema",
            "MIN": "mpimr.ops.fold.schema",
            "SUM": "mpimr.ops.fold.schema",
            "ArrayHandle": "mpimr.api.handle",
            "Loop": "mpimr.driver.loop",
            "Profile": "mpimr.api.profile",
            "RankProfile": "mpimr.api.profile",
            "Program": "mpimr.ops.shuffle.program",
            "ToAll": "mpimr.ops.shuffle.keys",
            "Variable": "mpimr.api.variable",
            "Task": "mpimr.worker.task",
            "task": "mpimr.worker.task",
        },
    )
