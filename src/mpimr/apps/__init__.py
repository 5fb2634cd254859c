"""The built-in applications. Each takes a driver and a path, an array or a data set."""

from typing import TYPE_CHECKING

from mpimr._lazy import lazy_exports

__all__ = ["KMeansResult", "kmeans"]

if TYPE_CHECKING:
    from mpimr.apps._kmeans.fit import KMeansResult, kmeans
else:
    __getattr__, __dir__ = lazy_exports(globals(), dict.fromkeys(__all__, "mpimr.apps._kmeans.fit"))
