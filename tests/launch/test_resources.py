"""The cores, the memory and the scratch space that a process finds."""

import os
import tempfile
from types import SimpleNamespace

import psutil
import pytest
from harness import ROOT

from mpimr import _resources


@pytest.fixture(autouse=True)
def large_host(monkeypatch, tmp_path):
    """64 CPUs, no variables, and cgroups in the test's directory."""
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(_resources, "allowed_cores", lambda: frozenset(range(64)))
    monkeypatch.setattr(_resources, "_PROC_CGROUP", tmp_path / "cgroup")
    monkeypatch.setattr(_resources, "_CGROUP_ROOT", tmp_path)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        (
            "3:cpu,cpuacct:/job",
            {"cpu,cpuacct/job/cpu.cfs_quota_us": "500", "cpu,cpuacct/job/cpu.cfs_period_us": "100"},
            5,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_a_cpu_quota_counts_at_any_level(write, membership, files, cores):
    for name, text in {"cgroup": membership, **files}.items():
        write(f"{text}\n", name)
    assert _resources.usable_cores() == cores


def test_a_job_that_is_not_bound_keeps_to_its_number_of_cpus():
    os.environ["SLURM_CPUS_ON_NODE"] = "6"
    assert _resources.usable_cores() == 6


@pytest.mark.parametrize(
    ("variables", "mib"),
    [
        ({"SLURM_MEM_PER_NODE": "300"}, 300),
        ({"SLURM_MEM_PER_NODE": "0"}, 512),  # all of the node
        ({"SLURM_MEM_PER_CPU": "50", "SLURM_CPUS_ON_NODE": "4"}, 200),
        ({"SLURM_MEM_PER_GPU": "50", "SLURM_GPUS_ON_NODE": "2"}, 100),
    ],
)
def test_memory_is_the_least_of_slurms_and_the_cgroups(write, variables, mib):
    write("0::/job/step\n", "cgroup")
    write(f"{512 << 20}\n", "job/memory.max")
    os.environ.update(variables)
    assert _resources.usable_memory() == mib << 20


@pytest.mark.parametrize(
    ("on_disk", "variables", "expected"),
    [
        (["tmp", "local"], {"SLURM_TMPDIR": "local"}, "tmp"),
        (["local", "shared"], {"SLURM_TMPDIR": "local", "SCRATCH": "shared"}, "local"),
        (["shared"], {"SLURM_TMPDIR": "local", "SCRATCH": "shared"}, "shared"),
        (["shared"], {"MPIMR_SPILL_DIR": "local", "SCRATCH": "shared"}, "local"),
        ([], {"SCRATCH": "shared"}, "tmp"),
    ],
)
def test_spills_avoid_memory(monkeypatch, tmp_path, on_disk, variables, expected):
    for name in "tmp", "local", "shared":
        (tmp_path / name).mkdir()
    mounts = [SimpleNamespace(mountpoint="/", fstype="tmpfs")]
    mounts += [SimpleNamespace(mountpoint=str(tmp_path / name), fstype="xfs") for name in on_disk]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    os.environ.update({name: str(tmp_path / directory) for name, directory in variables.items()})
    assert _resources.spill_directory() == str(tmp_path / expected)


def test_a_real_memory_file_system_is_recognised(monkeypatch):
    if not os.path.ismount("/dev/shm") or not os.access(ROOT, os.W_OK):
        pytest.skip("this machine lacks /dev/shm, or a writable checkout")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    os.environ["SLURM_TMPDIR"] = str(ROOT)
    assert _resources.spill_directory() == str(ROOT)
