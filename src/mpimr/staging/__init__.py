"""``mpimr data``: putting files on the hosts' own disks, and getting them back, over MPI."""

from typing import Any


def main(*arguments: Any, **options: Any) -> Any:
    """Run one command on rank 0. The process that only starts ranks is spared the imports."""
    from mpimr.staging.commands import run

    return run(*arguments, **options)
