"""The whole process of ``mpimr kmeans`` on iris, against importing its two heavy libraries."""

import compileall
import sys
from importlib.resources import files
from pathlib import Path
from statistics import median

from common import Figure, output_of, ratios, timed

import mpimr

REPEATS = 9


def measure():
    compileall.compile_dir(Path(mpimr.__file__).parent, quiet=1)  # as pip did for the libraries
    iris = files("sklearn.datasets.data") / "iris.csv"
    job = (
        Path(sys.executable).with_name("mpimr"),
        "kmeans",
        iris,
        "-k",
        3,
        "--skip-rows",
        1,
        "--columns",
        "0-3",
    )
    job = *job, "--workers", 2, "--quiet"
    assert "rows        150" in output_of(*job)  # and the kernels are now cached
    mpimr_times, import_times = [], []
    for _ in range(REPEATS):
        mpimr_times.append(timed(output_of, *job)[0])
        import_times.append(timed(output_of, sys.executable, "-c", "import numba, h5py")[0])
    detail = f"{median(mpimr_times):.2f} s against {median(import_times):.2f} s"
    yield Figure(
        "mpimr kmeans on iris / import numba, h5py", ratios(mpimr_times, import_times), detail, most=4
    )
