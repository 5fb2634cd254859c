"""``mpimr histogram``: the colour histogram of images."""

from collections.abc import Iterator
from typing import Annotated

from typer import Argument

import mpimr
from mpimr.cli import options
from mpimr.cli.job import cache_input, output_format, run_job, timed
from mpimr.cli.printing import Summary, heading, table
from mpimr.cli.running import Running, with_common_options

_COLOURS = "red", "green", "blue"


@with_common_options
def command(
    running: Running,
    paths: Annotated[
        list[str],
        Argument(metavar="IMAGE...", help="BMP, PNG or JPEG: files, globs, folders or partition files."),
    ],
    output: options.Output = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    partitions: options.Partitions = None,
) -> None:
    """Count the pixels with each value of red, green and blue.

    An .h5 or .npy result has the counts as 3 x 256; a .csv result has a row for each value.
    """

    def job(mr: "mpimr.Driver") -> Summary:
        import numpy as np

        data = cache_input(mr, mpimr.io.images(paths), output, partitions=partitions, resident=False)
        counts = mpimr.apps.histogram(mr, data, plot=plot).counts
        if output is not None:
            columns = {"value": np.arange(256), **dict(zip(_COLOURS, counts, strict=True))}
            mpimr.io.write_result(output, columns if output_format(output) == ".csv" else {"counts": counts})
        return {
            "files": len(data.sources),
            "pixels": int(counts[0].sum()),
            "counts": counts.tolist(),
            "partitions": data.partitions,
        }

    run_job(timed("histogram", job, [output, plot]), running, _format_summary, as_json)


def _format_summary(summary: Summary) -> Iterator[str]:
    yield from heading(summary, images=f"{summary['files']:,}", pixels=f"{summary['pixels']:,}")
    rows = [["colour", "least", "mean", "greatest", "commonest"]]
    for colour, counts in zip(_COLOURS, summary["counts"], strict=True):
        present = [value for value, count in enumerate(counts) if count]
        mean = sum(value * counts[value] for value in present) / summary["pixels"]
        commonest = counts.index(max(counts))
        rows.append([colour, str(min(present)), f"{mean:.2f}", str(max(present)), str(commonest)])
    yield ""
    yield from table(rows)
