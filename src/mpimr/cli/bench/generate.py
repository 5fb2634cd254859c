"""``mpimr bench generate``: the input of the Phoenix benchmarks."""

from typing import Annotated

from typer import Argument

from mpimr.cli.bench import phoenix_options
from mpimr.cli.job import reporting_disk_errors
from mpimr.launch.environment import is_first_rank


def command(
    folder: Annotated[str, Argument(metavar="DIR", help="Where to put the input.")],
    names: phoenix_options.Benchmarks = None,
    size: phoenix_options.Size = "small",
    seed: phoenix_options.Seed = 0,
) -> None:
    """Make the benchmarks' input, and print the folder of each. What is there already is kept."""
    from mpimr.bench.inputs import ensure_input

    (size,) = phoenix_options.chosen_sizes([size])
    if is_first_rank():
        with reporting_disk_errors():
            for name in phoenix_options.chosen_benchmarks(names):
                print(ensure_input(folder, name, size, seed), flush=True)
