"""Plots of the reports of ``mpimr bench scaling`` and ``mpimr bench predict``."""

from typing import Any

import numpy as np

from mpimr.apps import _plots
from mpimr.bench.names import workers_label


def draw_measurement(path: str, report: dict[str, Any]) -> None:
    """Draw the speed-up, the efficiency, and how the mean worker spent its time."""
    runs, figure = report["runs"], _plots.figure(13, 4)
    speedup_axes, efficiency_axes, split_axes = figure.subplots(1, 3)
    counts = np.array([run["workers"] for run in runs])
    labels = [workers_label(run) for run in runs]

    ideal = counts / counts[0]
    speedups = np.array([run["speedup"] for run in runs])
    lowest = speedups * [run["seconds"] / max(run["repeats"]) for run in runs]
    highest = speedups * [run["seconds"] / min(run["repeats"]) for run in runs]
    speedup_axes.loglog(counts, ideal, ":", color="0.5", label="ideal")
    errors = [speedups - lowest, highest - speedups]
    speedup_axes.errorbar(counts, speedups, errors, fmt="o-", label="median and range")
    speedup_axes.set(ylabel="speed-up")
    speedup_axes.set_yticks(ideal, [f"{ratio:g}" for ratio in ideal])

    for key, name in ("task_efficiency", "T(1) from tasks"), ("relative_efficiency", "relative to the first"):
        efficiency_axes.semilogx(counts, [run[key] for run in runs], "o-", label=name)
    top = max(1, *(run["relative_efficiency"] for run in runs))
    efficiency_axes.set(ylabel="efficiency", ylim=(0, 1.1 * top))

    bottoms = np.zeros(len(runs))
    for part in runs[0]["split"]:
        times = [run["split"][part] for run in runs]
        split_axes.bar(labels, times, bottom=bottoms, label=part)
        bottoms += times
    split_axes.set(ylabel="seconds of the mean worker")
    split_axes.legend(loc="upper left", bbox_to_anchor=(1, 1))

    for axes in speedup_axes, efficiency_axes:
        axes.set_xticks(counts, labels)
        axes.minorticks_off()
        axes.legend()
    oversubscribed = any(run["oversubscribed"] for run in runs)
    for axes in figure.axes:
        axes.set_xlabel("workers (*: more than cores)" if oversubscribed else "workers")
    title = f"Measured {report['scaling']} scaling of {_plots.label(report['job'], 70)}"
    figure.suptitle(f"{title}\n{report['machine']['processor']}", parse_math=False)
    _plots.save(figure, path)


def draw_prediction(path: str, report: dict[str, Any]) -> None:
    """Draw the predicted efficiency against the number of cores."""
    points, figure = report["points"], _plots.figure(7, 4.5)
    axes, cores = figure.subplots(), [point["cores"] for point in points]
    axes.semilogx(cores, [point["efficiency"] for point in points], "o--", label="the whole job")
    if points[0]["loop"] is not None:
        axes.semilogx(
            cores, [point["loop"]["efficiency"] for point in points], "o--", label="its loops alone"
        )
    axes.set_xticks(cores, map(str, cores))
    axes.minorticks_off()
    axes.set(xlabel="cores", ylabel="predicted efficiency", ylim=(0, 1.05))
    axes.legend()
    figure.suptitle(f"A prediction, not a measurement\n{_plots.label(report['job'], 60)}", parse_math=False)
    _plots.save(figure, path)
