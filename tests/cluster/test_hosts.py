"""Three hosts, each with a disk of its own."""

from pathlib import Path

import h5py
import numpy as np
from harness import MPIMR, Command, launcher, succeed

NAMES = "host0,host1,host2"


def test_a_job_outlives_one_of_the_hosts_that_hold_its_data(tmp_path, wait_for, power_off):
    (tmp_path / "in").mkdir()
    for number in range(6):
        np.save(tmp_path / "in" / f"{number}.npy", np.random.default_rng(number).normal(size=(30_000, 6)))
    options = "-k", 30, "--tol", 0, "--max-iter", 200, "--reproducible"
    succeed(*MPIMR, "kmeans", "in", *options, "-w", 1, "-o", "expected.h5", cwd=tmp_path)
    put = "data", "put", "in", "points", "--replicas", 2, "-o", "in.pf"
    succeed(*launcher(3), "-host", NAMES, *MPIMR, *put, cwd=tmp_path)
    assert [len(list(Path("/run", name, "data/points").glob("*.npy"))) for name in NAMES.split(",")] == [
        4
    ] * 3

    tolerant = "--hosts", NAMES, "--fault-tolerant", "--checkpoint", "saved", "--checkpoint-every", 5
    job = Command(*MPIMR, "kmeans", "in.pf", *options, *tolerant, "-o", "found.h5", cwd=tmp_path)
    wait_for((tmp_path / "saved" / "checkpoint.h5").exists, "the first checkpoint")
    power_off("host1")
    assert job.finish().status == 0, job.err
    assert "going on without host1, which" in job.err or "recovered" in job.err
    with h5py.File(tmp_path / "expected.h5") as expected, h5py.File(tmp_path / "found.h5") as found:
        for name in "centers", "labels":
            np.testing.assert_array_equal(found[name], expected[name])

    alone = Command(*MPIMR, "kmeans", "in.pf", "-k", 2, "--hosts", "host0", cwd=tmp_path).finish()
    assert (alone.status, alone.err.count(".npy")) == (2, 2)
