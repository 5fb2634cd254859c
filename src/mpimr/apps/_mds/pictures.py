"""The plot of the coordinates that multidimensional scaling found."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mpimr._text import plural
from mpimr.apps import _plots

_MAX_LABELS, _MAX_LEGEND_ENTRIES = 60, 20


def draw(
    path: _plots.PathLike,
    coordinates: NDArray[Any],
    names: Sequence[str],
    stress: float,
    clusters: NDArray[Any] | None,
) -> None:
    """Draw the items in the plane or, if there are more dimensions, in each pair of the first three."""
    count, dims = coordinates.shape
    shown = np.pad(coordinates, ((0, 0), (0, max(2 - dims, 0))))
    views = list(combinations(range(min(shown.shape[1], 3)), 2))
    figure = _plots.figure(8.5, 7) if len(views) == 1 else _plots.figure(13, 4.6)
    figure.suptitle(f"{count:,} items in {plural(dims, 'dimension')}, relative stress {stress:.3g}")
    groups, members = np.unique(np.zeros(count) if clusters is None else clusters, return_inverse=True)
    colours, size = _plots.colours(members), float(np.clip(8000 / count, 2, 30))
    for axes, (a, b) in zip(figure.subplots(1, len(views), squeeze=False)[0], views, strict=True):
        axes.scatter(shown[:, a], shown[:, b], s=size, c=colours, linewidths=0, rasterized=count > 5000)
        if count <= _MAX_LABELS:
            for name, position in zip(map(_plots.label, names), shown[:, [a, b]], strict=True):
                axes.annotate(name, position, (3, 3), textcoords="offset points", size=8, parse_math=False)
        axes.set(xlabel=f"axis {a + 1}", ylabel=f"axis {b + 1}")
        axes.set_aspect("equal", "datalim")
        axes.margins(0.08)
    if 1 < len(groups) <= _MAX_LEGEND_ENTRIES:
        markers = [axes.scatter([], [], color=colour) for colour in _plots.colours(np.arange(len(groups)))]
        texts = [
            _plots.label(f"{group:g}" if isinstance(group, float) else str(group))
            for group in groups.tolist()
        ]
        for text in figure.legend(markers, texts, loc="outside right center", title="cluster").get_texts():
            text.set_parse_math(False)
    _plots.save(figure, path)
