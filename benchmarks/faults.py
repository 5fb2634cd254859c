"""The long fault campaign: 100 runs under each MPI library. tests/campaign.py says what a run is."""

import subprocess
from pathlib import Path

from common import Figure

ROOT = Path(__file__).parents[1]
RUNS = 100


def measure():
    for number, (library, environment) in enumerate({"Open MPI": ".venv", "MPICH": ".venv-mpich"}.items()):
        words = [
            "timeout",
            "3600",
            ROOT / environment / "bin/python",
            "tests/campaign.py",
            RUNS,
            number * RUNS,
        ]
        printed = subprocess.run(
            list(map(str, words)), cwd=ROOT, stdout=subprocess.PIPE, text=True
        ).stdout.strip()
        counts = dict(item.split(": ") for item in printed.split(", "))
        yield Figure(
            f"runs of {RUNS} with the undisturbed answer, {library}",
            [int(counts["runs"])],
            printed,
            least=RUNS,
        )
