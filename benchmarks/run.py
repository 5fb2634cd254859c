"""Run the benchmarks on two cores: python benchmarks/run.py [rounds] [kmeans] [footprint] [startup]

Prints each figure's median and range, and exits with status 1 if one misses its target.
"""

import importlib
import os
import platform
import sys
from importlib.metadata import version

NAMES = ["rounds", "kmeans", "footprint", "startup"]

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(NAMES):
        sys.exit(f"unknown benchmarks {sorted(unknown)}; choose from {NAMES}")
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # before any library counts the cores
    packages = "mpimr", "mpi4py", "numpy", "numba", "scikit-learn", "distributed"
    print(f"Python {platform.python_version()},", ", ".join(f"{name} {version(name)}" for name in packages))
    missed = 0
    for name in sys.argv[1:] or NAMES:
        for figure in importlib.import_module(name).measure():
            print(figure, flush=True)
            missed += not figure.holds
    sys.exit(missed > 0)
