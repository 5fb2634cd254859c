import textwrap

import pytest
from harness import PYTHON, Command, launcher

PREAMBLE = "import os, signal, subprocess, sys, threading, time\nimport numpy as np\nimport mpimr\n"


@pytest.fixture
def start(tmp_path):
    """Start a script with two workers: ``how`` is "python", "mpiexec", or "in-process" for none."""

    def start(how, source, env=None, **options):
        script = tmp_path / "job.py"
        script.write_text(PREAMBLE + textwrap.dedent(source))
        before = launcher(3) if how == "mpiexec" else []
        workers = {"MPIMR_WORKERS": "0" if how == "in-process" else "2"}
        return Command(*before, *PYTHON, script, env=workers | (env or {}), **options)

    return start
