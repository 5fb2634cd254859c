"""The long fault campaign: 100 runs under each MPI library. tests/campaign.py says what a run is."""

import re
import subprocess
from pathlib import Path

from common import Figure

ROOT = Path(__file__).parents[1]
RUNS = 100


def measure():
    for number, (library, environment) in enumerate({"Open MPI": ".venv", "MPICH": ".venv-mpich"}.items()):
        python = ROOT / environment / "bin/python"
        words = ["timeout", "3600", python, "tests/campaign.py", str(RUNS), str(number * RUNS)]
        tally = subprocess.run(words, cwd=ROOT, stdout=subprocess.PIPE, text=True).stdout
        passed = sum(map(int, re.findall(r"(\d+) (?:recovered|relaunched|unharmed)", tally)))
        summary = tally.splitlines()[-1] if tally else "the campaign did not finish"
        yield Figure(f"runs of {RUNS} with the undisturbed answer, {library}", [passed], summary, least=RUNS)
