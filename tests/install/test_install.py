"""Installing as a stranger would: outside the checkout, read-only, and used by someone who is not root."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
from harness import PYTHON, ROOT, succeed
from oracles import sklearn_lloyd

import mpimr

NOBODY = 65534
IS_ROOT = os.getuid() == 0
LIBRARIES = {"openmpi": "Open MPI 5", "mpich": "MPICH", "system": "Open MPI"}


@pytest.fixture
def folder():
    """A temporary directory that every user may enter, which ``tmp_path`` is not."""
    with tempfile.TemporaryDirectory(prefix="mpimr-install-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


def build_wheel(folder):
    """Build the wheel, check that it holds every file of the package, and return its URL."""
    subprocess.run([*PYTHON, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, ROOT], check=True)
    (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
        assert f"version: {mpimr.__version__}\n" in archive.read("mpimr/CITATION.cff").decode()
    source = {
        str(path.relative_to(ROOT / "src"))
        for path in (ROOT / "src").rglob("*")
        if path.suffix in (".py", ".pyi", ".txt")
    }
    assert source | {"mpimr/py.typed", f"mpimr-{mpimr.__version__}.dist-info/licenses/LICENSE"} <= names
    return wheel.as_uri()


@pytest.mark.parametrize("mpi", LIBRARIES)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_kmeans(folder, source, mpi):
    if mpi == "system" and not shutil.which("mpiexec.openmpi", path=os.defpath):
        pytest.skip("this machine lacks Debian's openmpi-bin")
    url = build_wheel(folder) if source == "wheel" else "git+" + ROOT.as_uri().replace("://", "://localhost")
    # Other users may not be allowed to run root's Python.
    python = shutil.which("python3", path=os.defpath) if IS_ROOT else sys.executable
    subprocess.run([python, "-m", "venv", "--without-pip", home := folder / "env"], check=True)
    requirement = f"mpimr @ {url}" if mpi == "system" else f"mpimr[{mpi}] @ {url}"
    pip = *PYTHON, "-m", "pip", "--python", home / "bin/python"
    subprocess.run([*pip, "install", "-q", "--no-compile", requirement], check=True)
    subprocess.run(["chmod", "-R", "a-w", home], check=True)

    (work := folder / "work").mkdir()
    work.chmod(0o777)
    points = np.loadtxt(shutil.copy(ROOT / "data/blobs.csv", work), delimiter=",", skiprows=1)
    np.save(work / "start.npy", start := points[:12] + 1e-4)
    user = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}
    variables = {
        "HOME": str(home),
        "TMPDIR": str(work),
        "PATH": os.defpath,
        "PYTHONPATH": "",
        "PYTHONPYCACHEPREFIX": str(work / "bytecode"),  # quicker than compiling all that is installed
        "PYTHONDONTWRITEBYTECODE": "",
        "XDG_CACHE_HOME": "",
    }

    def command(*words):
        return succeed(home / "bin/mpimr", *words, cwd=work, env=variables, **user).out

    assert LIBRARIES[mpi] in command("doctor")
    words = "kmeans", "blobs.csv", "-k", 12, "--init", "start.npy", "--tol", 0, "-w", 2, "--json"
    summary = json.loads(command(*words, "-o", "out.h5", "--plot", "out.png"))
    np.testing.assert_allclose(summary["centers"], sklearn_lloyd(points, start)[0], rtol=1e-9)
    assert (summary["workers"], (work / "out.h5").stat().st_uid) == (2, NOBODY if IS_ROOT else os.getuid())
    assert (work / "out.png").read_bytes().startswith(b"\x89PNG")
