"""``mpimr anneal``: clustering by deterministic annealing."""

from typing import Annotated

from typer import Option

import mpimr
from mpimr.cli import options
from mpimr.cli.apps.kmeans import Centers, Clusters, cache_points, format_clusters, write_clusters
from mpimr.cli.job import run_job, timed
from mpimr.cli.printing import Summary
from mpimr.cli.running import Running, with_common_options


@with_common_options
@options.with_layout
@options.with_selection
def command(
    running: Running,
    selection: options.TableOptions,
    layout: options.TableOptions,
    tables: options.Tables,
    k: Clusters,
    cooling: Annotated[
        float, Option(metavar="X", help="The factor by which the temperature falls in a step.")
    ] = 0.9,
    output: options.Output = None,
    centers: Centers = None,
    as_json: options.Json = False,
    plot: options.Plot = None,
    partitions: options.Partitions = None,
) -> None:
    """Cluster the rows of a table by deterministic annealing.

    It needs no random start. The result is as for kmeans.
    """
    reading = options.table_arguments(selection, layout)

    def job(mr: "mpimr.Driver") -> Summary:
        points = cache_points(mr, mpimr.io.table(tables, **reading), partitions, output, centers)
        result = mpimr.apps.anneal(mr, points, k, cooling=cooling, plot=plot)
        return write_clusters(points, result, output, centers)

    run_job(timed("anneal", job, [output, centers, plot]), running, format_clusters, as_json)
