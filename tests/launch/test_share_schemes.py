"""The share schemes on ranks that the tests start: short of memory, across hosts, and compared."""

import json

import hosts
import pytest
from harness import MPIMR, PYTHON, ROOT, Command, launcher, succeed

pytestmark = pytest.mark.ranks
needs_namespaces = pytest.mark.skipif(not hosts.possible(), reason="needs root, unshare, ip and tc")

BLOBS = ROOT / "data" / "blobs.csv"


@needs_namespaces
def test_too_little_shared_memory():
    small = "unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=64m tmpfs /dev/shm && exec "$@"', "sh"
    job = *small, *MPIMR, "pca", BLOBS, "-w", 2, "--json", "--share"
    done = Command(*job, "master", "--pool-size", "100MB").finish()
    assert (done.status, done.out) == (1, "")
    assert "too little shared memory" in done.err
    assert "--pool-size" in done.err
    assert json.loads(succeed(*job, "worker").out)["rows"] == 12_000  # the default shrinks to fit


@pytest.mark.slow
@needs_namespaces
def test_across_hosts():
    """The rounds, shuffles and failures of the tests inside MPI, with each rank on a host of its own."""
    inside = *PYTHON, ROOT / "tests" / "on_ranks.py"
    chosen = "-k", "test_share.py and (keyed or failed or windows or never_waits or (every_kind and 4MB))"
    done = succeed(
        *PYTHON, hosts.__file__, 3, "--", *inside, *chosen, cwd=ROOT, env={"MPIMR_TEST_RANKS": "3"}
    )
    assert "14 passed" in done.out


@pytest.mark.slow
def test_the_comparison_under_a_launcher(tmp_path):
    words = "bench", "share", "histogram", "matmul", "--size", "tiny", "--pool-size", "4MB", "--repeats", 1
    shown = succeed(*launcher(3), *MPIMR, *words, "-o", "r.json", "--plot", "r.svg", cwd=tmp_path).out
    assert shown.endswith("All answers are equal.\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["r.json", "r.svg"]
    runs = json.loads((tmp_path / "r.json").read_text())["runs"]
    runs = {(run["scheme"], run["workers"]): run for run in runs if run["benchmark"] == "histogram"}
    assert list(runs) == [(scheme, n) for n in (1, 2) for scheme in ("default", "master", "worker")]
    master, worker = runs["master", 2], runs["worker", 2]
    assert master["speedup"] == runs["master", 1]["seconds"] / master["seconds"]
    assert master["master_over_worker"] == master["seconds"] / worker["seconds"]
    assert list(master["master"]) == ["read", "fill", "drain", "write", "compute", "sync", "idle"]
    assert master["ranks"][0]["sent"] == pytest.approx(master["input_bytes"], rel=0.05)
    assert (
        worker["throughput"]["workers_from_pending"]
        is None
        is not master["throughput"]["workers_from_pending"]
    )


def test_the_model_from_a_profile(tmp_path):
    words = "bench", "model", "reverse-index", "--size", "tiny", "--pool-size", "1MB", "--plot", "m.svg"
    (case,) = json.loads(succeed(*MPIMR, *words, "--json", cwd=tmp_path).out)["predictions"]
    assert all(seconds > 0 for phase in ("map", "reduce") for seconds in case["profile"][phase].values())
    assert 1 < case["master"]["speedup"][63] < case["worker"]["speedup"][63] < 64
    assert "Predicted" in (tmp_path / "m.svg").read_text()
