"""Plots of the reports of ``mpimr bench share`` and ``mpimr bench model``."""

import math
from typing import Any

import numpy as np

from mpimr.apps import _plots
from mpimr.bench.names import SCHEMES, SHARES

_COLOURS = {"default": "0.55", "master": "C3", "worker": "C0"}


def draw_comparison(path: str, report: dict[str, Any]) -> None:
    """Draw each benchmark's time under each scheme, and beside it how the master spent that time."""
    names = list(dict.fromkeys(run["benchmark"] for run in report["runs"]))
    figure, panels = _paired_axes(len(names))
    for name, (left, right) in zip(names, panels, strict=False):
        runs = [run for run in report["runs"] if run["benchmark"] == name]
        counts = list(dict.fromkeys(run["workers"] for run in runs))
        for scheme in SCHEMES:
            times = [run["seconds"] for run in runs if run["scheme"] == scheme]
            left.plot(counts, times, "o-", color=_COLOURS[scheme], label=scheme)
        left.set(
            title=name,
            xlabel="workers",
            ylabel="seconds",
            xticks=counts,
            ylim=(0, 1.15 * max(run["seconds"] for run in runs)),
        )
        share_runs = [run for run in runs if "master" in run]
        labels, bottoms = (
            [f"{run['scheme'][0]}{run['workers']}" for run in share_runs],
            np.zeros(len(share_runs)),
        )
        for part in share_runs[0]["master"]:
            times = [run["master"][part] for run in share_runs]
            right.bar(labels, times, bottom=bottoms, label=part, color="0.85" if part == "idle" else None)
            bottoms += times
        right.set(title="the master's time", xlabel="master or worker share, and workers")
    first_left, first_right = panels[0]
    first_left.legend()
    figure.legend(*first_right.get_legend_handles_labels(), loc="outside lower center", ncols=7)
    figure.suptitle(f"Measured: {report['size']} input, {report['machine']['cores']} cores")
    _plots.save(figure, path)


def draw_model(path: str, report: dict[str, Any]) -> None:
    """Draw the predicted time and speed-up of each benchmark and size, and all speed-ups on 64 workers."""
    cases, workers = report["predictions"], report["workers"]
    figure, panels = _paired_axes(len(cases), footer=True)
    for case, (left, right) in zip(cases, panels, strict=False):
        for share in SHARES:
            for phase, style in ("map", "-"), ("reduce", "--"):
                if any(times := case[share][f"{phase}_seconds"]):
                    left.semilogy(workers, times, style, color=_COLOURS[share])
            right.plot(workers, case[share]["speedup"], color=_COLOURS[share], label=f"{share} share")
        left.set(title=f"{case['benchmark']}, {case['size']}", xlabel="workers", ylabel="seconds")
        right.set(xlabel="workers", ylabel="speed-up", ylim=(0, 65))
    _, first_right = panels[0]
    first_right.legend()
    footer_axes, positions = figure.axes[-1], np.arange(len(cases))
    for shift, share in zip((-0.2, 0.2), SHARES, strict=True):
        footer_axes.bar(
            positions + shift, [case[share]["speedup"][-1] for case in cases], 0.4, color=_COLOURS[share]
        )
    footer_axes.set_xticks(
        positions, [f"{case['benchmark']}\n{case['size']}" for case in cases], fontsize="small"
    )
    footer_axes.set(ylabel="speed-up on 64 workers")
    figure.suptitle("Predicted by the TILE64 model (map solid, reduce dashed)")
    _plots.save(figure, path)


def _paired_axes(count: int, footer: bool = False) -> tuple[Any, list[tuple[Any, Any]]]:
    """Return a figure and its ``count`` pairs of axes, two pairs to a row. ``footer`` adds wide axes last."""
    pairs_per_row = min(count, 2)
    rows = math.ceil(count / pairs_per_row) + (1 if footer else 0)
    figure = _plots.figure(7 * pairs_per_row, 2.7 * rows + 0.6)
    cells = figure.add_gridspec(rows, 2 * pairs_per_row)
    axes = [figure.add_subplot(cells[divmod(index, 2 * pairs_per_row)]) for index in range(2 * count)]
    if footer:
        figure.add_subplot(cells[-1, :])
    return figure, list(zip(axes[::2], axes[1::2], strict=True))
