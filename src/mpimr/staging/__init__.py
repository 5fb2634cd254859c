"""``mpimr data``: staging, which is copying files to the hosts' own disks and back, over MPI.

Each host has a *data root*, a directory on its own disk, and staged files lie in folders below it. ``root``
has the steps that run on one host, ``hosts`` runs a step on all of them, and ``commands`` ties them together.
"""

from typing import Any


def main(*arguments: Any, **options: Any) -> Any:
    """Call ``commands.run``. It is imported here, to spare the process that only starts the ranks."""
    from mpimr.staging.commands import run

    return run(*arguments, **options)
