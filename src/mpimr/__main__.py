"""``python -m mpimr``: the same as the ``mpimr`` command."""

from mpimr.cli import main

main()
