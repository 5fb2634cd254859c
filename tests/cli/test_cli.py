import json
import os
import pty
import re
from contextlib import suppress

import h5py
import numpy as np
import pytest
from harness import MPIMR, PYTHON, ROOT, Command, launcher, succeed
from numpy.testing import assert_allclose, assert_array_equal
from oracles import sklearn_lloyd

pytestmark = pytest.mark.ranks

SAMPLE = ROOT / "data" / "blobs.csv"
KMEANS = [*MPIMR, "kmeans"]


@pytest.mark.slow(after=1)
@pytest.mark.parametrize("how", ["python", "mpiexec"])
def test_the_result_file_and_the_json(tmp_path, how):
    points = np.loadtxt(SAMPLE, delimiter=",", skiprows=1)
    np.save(tmp_path / "start.npy", points[:12] + 1e-4)
    centers, labels, inertia, iterations = sklearn_lloyd(points, points[:12] + 1e-4)
    words = [*KMEANS, SAMPLE, "-k", 12, "--init", "start.npy", "--tol", 0, "-o", "out.h5", "--json"]
    done = succeed(*([*launcher(3), *words] if how == "mpiexec" else [*words, "-w", 2]), cwd=tmp_path)

    summary = json.loads(done.out)
    assert_allclose(summary["centers"], centers, rtol=1e-9)
    assert (summary["iterations"], summary["workers"], summary["columns"]) == (iterations, 2, ["x", "y"])
    assert done.err.splitlines()[-1].startswith(f"k-means: converged after {iterations} iterations")
    assert "\x1b" not in done.err
    with h5py.File(tmp_path / "out.h5") as file:
        assert_allclose(file["centers"], centers, rtol=1e-9)
        assert_array_equal(file["labels"], labels)
        assert file.attrs["inertia"] == summary["inertia"] == pytest.approx(inertia, rel=1e-9)
        assert (file.attrs["iterations"], file.attrs["format_version"]) == (iterations, 1)
    assert sorted(os.listdir(tmp_path)) == ["out.h5", "start.npy"]


def test_the_summary_and_the_other_outputs(write, tmp_path):
    table = write("name;a\x1b[2J;b;c\nu;0;0;5\nv;0;2;5\nw;;1;5\nx;9;9;5\n")
    job = [*KMEANS, table, "-k", 2, "--init", write("0,0\n9,9\n", "start.csv"), "--columns", "1-2", "-w", 0]
    done = succeed(
        *job, "--drop-missing", "-o", "l.csv", "--centers", "c.npy", "--plot", "p.svg", "-q", cwd=tmp_path
    )
    assert done.err == ""
    assert [" ".join(line.split()) for line in done.out.splitlines()] == [
        "rows 3 (1 more dropped)",
        "columns 2",
        "inertia 2",
        "iterations 2 (converged)",
        "wrote l.csv",
        "wrote c.npy",
        "wrote p.svg",
        "",
        r"cluster size a\x1b[2J b",
        "0 2 0 1",
        "1 1 9 9",
    ]
    assert (tmp_path / "l.csv").read_text() == (ROOT / "tests/formats/kmeans-1.csv").read_text()
    assert np.load(tmp_path / "c.npy").tolist() == [[0, 1], [9, 9]]
    assert "2 clusters of 3 points" in (tmp_path / "p.svg").read_text()


def test_a_terminal_gets_a_bar():
    ours, theirs = pty.openpty()
    command = Command(*KMEANS, SAMPLE, "-k", 12, env={"TERM": "xterm"}, stderr=theirs)
    os.close(theirs)
    assert command.finish().status == 0
    shown = b""
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert re.search(rb"\rk-means \|.{20,}\| 1/300, ", shown)
    assert re.search(rb"\r +\rk-means: converged", shown)  # over the erased bar


@pytest.mark.slow(after=3)
@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (None, [], "t.csv: no such file"),
        ("", [], "t.csv: the file is empty"),
        ("1,2\n3\n4,5\n", [], "t.csv, line 2: ragged row"),
        ("x,y\n1,2\nnan,3\n", [], "t.csv, line 3: the value in column 'x' is missing or NaN"),
        ("x,y\n1,2\n3,inf\n", [], "t.csv, line 3: the value in column 'y' is infinite"),
        ("1,2,word\n", [], "t.csv: k = 2 is more than the number of rows, 1"),
        ("1\n2\n", ["-o", "t.csv"], "t.csv: is an input of this run"),
        ("1\n2\n", ["--plot", "a.doc"], "a.doc: the name must end in"),
        ("1\n2\n", ["--init", "t.npy"], "t.npy: no such file"),
    ],
)
def test_bad_input_is_status_2_and_one_line(write, tmp_path, content, options, message):
    if content is not None:
        write(content, "t.csv")
    done = Command(*KMEANS, "t.csv", "-k", 2, "-o", "out.h5", "-w", 2, *options, cwd=tmp_path).finish()
    assert (done.status, done.out) == (2, "")
    (line,) = done.err.splitlines()
    assert message in line
    assert os.listdir(tmp_path) == ([] if content is None else ["t.csv"])


@pytest.mark.parametrize(("options", "message"), [(["-k", 2], "no such file"), ([], "Missing option")])
def test_under_mpiexec_one_rank_complains(options, message):
    done = Command(*launcher(3), *KMEANS, "absent.csv", *options).finish()
    assert (done.status, done.err.count(message), done.err.count("Traceback")) == (2, 1, 0)


def test_ctrl_c_is_status_130_and_leaves_no_output(tmp_path):
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).random((200_000, 8)))
    words = "noise.npy", "-k", 300, "--tol", 0, "--n-init", 1000, "-o", "out.h5"
    command = Command("sh", "-c", 'exec "$@" 2>&1', "-", *KMEANS, *words, cwd=tmp_path).wait_for("k-means:")
    os.killpg(command.process.pid, 2)
    assert command.finish(30).status == 130
    assert "Traceback" not in command.out
    assert os.listdir(tmp_path) == ["noise.npy"]


def test_a_full_disk_is_one_line():
    with open("/dev/full", "w") as full:
        done = Command(*KMEANS, SAMPLE, "-k", 2, "-q", "-w", 0, stdout=full).finish()
    assert done.status != 0
    assert done.err.startswith("mpimr: cannot write: [Errno 28]")
    assert "Traceback" not in done.err


def test_the_process_that_starts_ranks_loads_one_command_and_no_numpy():
    code = "import sys; from mpimr.cli import app; app(standalone_mode=False); print(*sys.modules)"
    modules = succeed(*PYTHON, "-c", code, "pca", SAMPLE, "-w", 1).out.splitlines()[-1].split()
    commands = [name for name in modules if name.startswith(("mpimr.cli.apps.", "mpimr.cli.bench"))]
    assert commands == ["mpimr.cli.apps.pca"]
    assert "numpy" not in modules
