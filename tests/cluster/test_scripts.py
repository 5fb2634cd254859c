"""Every script in slurm/, under the real sbatch."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import ROOT

BLOBS = ROOT / "data" / "blobs.csv"


@pytest.fixture
def sbatch(slurm, tmp_path):
    def sbatch(name, *words, **variables):
        script = ROOT / "slurm" / f"{name}.sbatch"
        job = slurm("sbatch", "--parsable", "--nodes=3", script, *words, folder=tmp_path, **variables)
        return job, slurm.finish(job, tmp_path)

    return sbatch


def test_no_script_is_left_out():
    here = Path(__file__).read_text()
    assert [path.stem for path in (ROOT / "slurm").iterdir() if f'sbatch("{path.stem}"' not in here] == []


@pytest.mark.parametrize("launcher", ["mpiexec", "srun"])
def test_kmeans(sbatch, tmp_path, launcher):
    from sklearn.cluster import KMeans

    points = np.loadtxt(BLOBS, delimiter=",", skiprows=1)
    np.save(tmp_path / "start.npy", points[:5])
    words = BLOBS, "-k", 5, "--init", "start.npy", "--tol", 0, "-o", "out.h5", "--json"
    _, output = sbatch("kmeans", *words, LAUNCHER=launcher)
    assert '"workers": 2' in output
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_allclose(
            file["centers"], KMeans(5, init=points[:5], tol=0).fit(points).cluster_centers_
        )


def test_the_alu_pipeline(sbatch, tmp_path):
    sbatch("alu_pipeline", ROOT / "data" / "repeats.fa", 3, "families")
    rows = [
        line.replace('"', "").split(",") for line in (tmp_path / "families.csv").read_text().splitlines()[1:]
    ]
    assert len({(name[0], cluster) for name, cluster, *_ in rows}) == 3


def test_the_scaling_sweep(sbatch, tmp_path):
    job, _ = sbatch("scaling", "pca", BLOBS, "--repeats", 1)
    report = json.loads((tmp_path / f"scaling-{job}.json").read_text())
    assert [run["workers"] for run in report["runs"]] == [1, 2, 4]
    assert report["machine"]["slurm_job"] == str(job)
    assert (tmp_path / f"scaling-{job}.png").stat().st_size


def test_the_share_comparison(sbatch, tmp_path):
    job, _ = sbatch("share", "matmul", "--size", "tiny", "--workers", 4, "--pool-size", "1MB")
    report = json.loads((tmp_path / f"share-{job}.json").read_text())
    assert (report["answers_equal"], len(report["runs"])) == (True, 3)


def test_staging(sbatch, tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        (tmp_path / "in" / f"{number}.csv").write_text(f"x\n{number}\n")
    _, output = sbatch("stage", "in", "pca", "--json", MPIMR_DATA_ROOT="/run/disk/staged")
    assert '"mean": [1.0]' in output
    assert len(roots := list(Path("/run").glob("host*/staged"))) >= 2  # the workers' own disks were used
    assert [path for root in roots for path in root.glob("job*")] == list(tmp_path.glob("*.pf")) == []
