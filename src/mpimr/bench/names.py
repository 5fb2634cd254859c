"""Names that both the benchmarks and the command line use. This module is apart, so as to need no NumPy."""

from typing import Any

BENCHMARKS = "wordcount", "histogram", "reverse-index", "string-match", "pca", "kmeans", "linreg", "matmul"
SIZES = "tiny", "small", "large"
SHARES = "master", "worker"
SCHEMES = "default", *SHARES  # the default is to use no share scheme


def workers_label(run: dict[str, Any]) -> str:
    """Return the number of workers of a run in a scaling report, with ``*`` if they exceed the cores."""
    return f"*{run['workers']}" if run["oversubscribed"] else str(run["workers"])
