"""What ``kmeans`` and ``anneal`` run on rank 0. Apart from their options, so ranks need not load typer."""

import os
from time import perf_counter
from typing import Any

import mpimr


def main(
    mr: "mpimr.Driver",
    job: str,
    table: dict[str, Any],
    partitions: int | None,
    fit: dict[str, Any],
    output: str | None,
    centers: str | None,
) -> dict[str, Any]:
    """Cluster, write what was asked for, and return the summary as plain values."""
    start = perf_counter()
    results = [path for path in (output, centers) if path is not None]
    if len({os.path.realpath(path) for path in results}) < len(results):
        raise mpimr.InputError(f"{output}: is given to both --output and --centers")
    for path in results:
        mpimr.io.check_output(path)
    points = mr.cache(mpimr.io.table(**table), partitions=partitions)
    for path in results:
        mpimr.io.check_output(path, [*points.sources, *filter(None, [fit.get("init")])])

    result = getattr(mpimr.apps, job)(mr, points, **fit)
    attributes = {"inertia": result.inertia, "iterations": result.iterations, "converged": result.converged}
    described = attributes | {"columns": points.columns}
    if output is not None:
        labels = {"labels": result.labels}
        # With rows dropped, a label's position no longer says which input row it belongs to.
        rows = {"rows": points.map(_input_rows, keep=True).as_array()} if points.dropped_rows else {}
        whole = {"centers": result.centers} if output.lower().endswith((".h5", ".hdf5")) else {}
        mpimr.io.write_result(output, {**whole, **rows, **labels}, described)
    if centers is not None:
        mpimr.io.write_result(centers, {"centers": result.centers}, described, points.columns)
    return {
        "job": job,
        "rows": len(result.labels),
        "dropped_rows": points.dropped_rows,
        "columns": points.columns,
        "left_out": points.left_out,
        "k": fit["k"],
        **attributes,
        "sizes": result.sizes.tolist(),
        "centers": result.centers.tolist(),
        "workers": mr.workers,
        "partitions": points.partitions,
        "seconds": perf_counter() - start,
        "written": [*results, *filter(None, [fit["plot"]])],
    }


def _input_rows(_: Any) -> Any:
    return mpimr.task().input_rows
