"""The settings of a run, and the choices that follow from them and from the environment."""

import inspect
import os

import pytest

import mpimr
from mpimr import _resources
from mpimr.launch import environment, mpiexec, srun
from mpimr.launch.ranks.affinity import cpus_to_pin
from mpimr.launch.settings import DECLARATIONS, Settings, resolve_settings

TASKS = {"SLURM_NTASKS": "3", "SLURM_CPUS_PER_TASK": "4"}
RANK = TASKS | {"OMPI_COMM_WORLD_SIZE": "3"}


@pytest.fixture
def given(monkeypatch, tmp_path):
    """Replace the whole environment."""
    return lambda variables: monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path), **variables})


def test_run_takes_exactly_the_declared_settings():
    assert set(inspect.signature(mpimr.run).parameters) == {"main", "comm", *DECLARATIONS}


def test_an_argument_beats_both_defaults_for_the_workers(given):
    given({"MPIMR_WORKERS": "0", "MPIMR_HOSTS": "a:2,b,a"})
    assert resolve_settings({"workers": 3}) == Settings(workers=3)
    assert resolve_settings({"hosts": ["c:2"]}) == Settings(hosts=(("c", 2),))
    assert resolve_settings({}).hosts == (("a", 3), ("b", 1))


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({"recovery": "relaunch"}, {}, "recovery needs fault_tolerant"),
        ({"recovery": "ulfm"}, {}, "recovery must be 'in-place' or 'relaunch'"),
        ({"hosts": []}, {}, "hosts must list hosts"),
        ({}, {"MPIMR_THREADS": "0"}, "MPIMR_THREADS must be a whole number of at least 1"),
    ],
)
def test_a_bad_setting_is_named(given, arguments, variables, message):
    given(variables)
    with pytest.raises(mpimr.InputError, match=message):
        resolve_settings(arguments)


@pytest.mark.parametrize(
    ("variables", "arguments", "threads"),
    [
        (RANK, {}, 4),
        (RANK | {"OMP_NUM_THREADS": "1"}, {}, 4),
        (RANK | {"OMP_NUM_THREADS": "4"}, {}, 1),
        (RANK | {"OMPI_COMM_WORLD_SIZE": "12"}, {}, 1),  # the CPUs went to more ranks
        (RANK, {"threads": 1}, 1),
        (RANK, {"share": "worker"}, 1),
        (TASKS, {}, 1),  # plain Python starts a worker for each CPU
    ],
)
def test_threads_follow_cpus_per_task(given, variables, arguments, threads):
    given(variables)
    assert resolve_settings(arguments).threads == threads


def test_workers_get_the_cpus_of_one_task_each(given):
    given(RANK)
    cpus = frozenset(range(5000, 5012))  # more than this machine has, so no core is shared
    chosen = [cpus_to_pin(rank, dict.fromkeys(range(3), cpus), threads=4) for rank in range(3)]
    assert chosen == [None, [5004, 5005, 5006, 5007], [5008, 5009, 5010, 5011]]
    assert cpus_to_pin(1, dict.fromkeys(range(2), cpus), threads=4) is None  # some are another job's


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMI_SIZE": "1", "PMI_RANK": "0"}, False),
        ({"PMI_SIZE": "1", "PMI_RANK": "0", "MPI_LOCALNRANKS": "1"}, True),
        ({"PMI_SIZE": "4", "SLURM_STEP_NUM_TASKS": "4"}, True),
        ({"PMI_SIZE": "4", "SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1"}, False),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1", "SLURM_PROCID": "1"}, True),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "1", "OMPI_COMM_WORLD_SIZE": "2"}, True),
    ],
)
def test_a_shell_is_no_rank(given, variables, expected):
    given(variables)
    assert environment.is_rank() is expected


@pytest.mark.parametrize(
    ("hosts", "state", "recovery", "variables", "in_place"),
    [
        (1, "4: ACTIVE", None, {}, True),
        (2, "4: ACTIVE", None, {}, False),
        (2, "1: DOWN", None, {}, True),
        (2, "4: ACTIVE", "in-place", {}, True),
        (2, "4: ACTIVE", None, {"OMPI_MCA_pml": "ob1"}, True),
        (1, "1: DOWN", "relaunch", {}, False),
    ],
)
def test_ulfm_must_not_cost_a_fast_network(
    given, write, monkeypatch, hosts, state, recovery, variables, in_place
):
    (launcher := write("#!/bin/sh\necho 'mpiexec (Open MPI) 5.0.8'\n", "mpiexec")).chmod(0o755)
    write(state, "infiniband/mlx5_0/ports/1/state")
    monkeypatch.setattr(_resources, "_DEVICE_CLASSES", launcher.parent)
    given(variables)
    settings = Settings(fault_tolerant=True, recovery=recovery)
    options, added = mpiexec.recovery_options(str(launcher), settings, one_host=hosts == 1)
    assert ("--with-ft" in options, bool(added)) == (in_place, in_place)


@pytest.mark.parametrize(
    ("site", "user", "passed"),
    [("none", "", 1), ("(null)", "", 1), ("cray_shasta", "", 0), ("pmix_v4", "", 0), ("none", "pmi2", 0)],
)
def test_srun_gets_a_plugin_only_where_none_is_chosen(write, monkeypatch, site, user, passed):
    (scontrol := write(f"#!/bin/sh\necho 'MpiDefault              = {site}'\n", "scontrol")).chmod(0o755)
    monkeypatch.setenv("PATH", str(scontrol.parent))
    monkeypatch.setenv("SLURM_MPI_TYPE", user)
    assert sum(word.startswith("--mpi=pmi") for word in srun.command()) == passed
