"""What the environment variables say about this process: which launcher started it, and as which rank."""

import os
import sys

# Set in a rank while it takes part in a run. Its children inherit the launcher's variables, but are no ranks.
RANK_MARK = "MPIMR_RANK_MARK"

# Only an mpiexec sets these: Open MPI's, Hydra (of MPICH and Intel MPI), MVAPICH's, and Cray PALS.
_MPIEXEC_MARKS = ("OMPI_COMM_WORLD_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_SIZE", "PALS_LOCAL_SIZE")
# srun's come last, because ranks inherit those of the job step in which their mpiexec runs.
_SIZE_VARIABLES = (
    "OMPI_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "PALS_LOCAL_SIZE",
    "SLURM_STEP_NUM_TASKS",
)
_RANK_VARIABLES = (
    "OMPI_COMM_WORLD_RANK",
    "PMI_RANK",
    "PMIX_RANK",
    "MV2_COMM_WORLD_RANK",
    "PALS_RANKID",
    "SLURM_PROCID",
)

# The rest are prefixes of names. By these, an mpiexec finds an allocation and spreads its ranks over it.
_ALLOCATION_PREFIXES = (
    *("SLURM_JOBID", "SLURM_NODELIST", "SLURM_JOB_NODELIST", "SLURM_TASKS_PER_NODE"),
    *("HYDRA_BOOTSTRAP", "HYDRA_LAUNCHER_EXTRA_ARGS", "I_MPI_HYDRA_BOOTSTRAP"),  # SLURM 23.11 sets these
    *("PBS_NODEFILE", "PBS_ENVIRONMENT", "LSB_JOBID", "LSB_MCPU_HOSTS", "PE_HOSTFILE"),
)
# By these, a new rank would try to join the job step in which this process runs.
_STEP_PREFIXES = ("PMI_", "PMIX_", "PALS_", "SLURM_STEP", "SLURM_PTY_", "SLURM_CPU_BIND")
# An mpiexec passes these to its ranks, and they would mislead a second mpiexec.
_MPIEXEC_PREFIXES = (RANK_MARK, "OMPI_", "PRTE_", "HYDRA_", "HYDI_", "MPI_LOCAL")


def for_new_ranks(hide_allocation: bool) -> dict[str, str]:
    """Return this environment without the variables that would tie new ranks to processes that exist."""
    unwanted: tuple[str, ...] = _ALLOCATION_PREFIXES if hide_allocation else ()
    if any(name in os.environ for name in _RANK_VARIABLES):
        unwanted += _STEP_PREFIXES
    if RANK_MARK in os.environ:
        unwanted += _MPIEXEC_PREFIXES
    site_settings = ("PMIX_MCA_", "PMIX_INSTALL_PREFIX")
    return {
        name: value
        for name, value in os.environ.items()
        if name.startswith(site_settings) or not name.startswith(unwanted)
    }


def launched_ranks() -> tuple[int, str]:
    """Return the number of ranks that a launcher says it started, and the variable that says so."""
    for name in _SIZE_VARIABLES:
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name]), name
    return 1, ""


def started_by_srun() -> bool:
    """Whether this process is in a job step of ``srun``, with no ``mpiexec`` in between."""
    return "SLURM_STEP_NUM_TASKS" in os.environ and not any(name in os.environ for name in _MPIEXEC_MARKS)


def is_rank() -> bool:
    """Whether a launcher started this process as a rank. Does not load MPI."""
    if RANK_MARK in os.environ:
        return False
    if any(name in os.environ for name in _MPIEXEC_MARKS):
        return True
    count, variable = launched_ranks()
    if variable:
        # A job step of one task is the usual way to start a shell, or a program that starts its own ranks.
        return count > 1 and not _in_interactive_step()
    if "PMIX_RANK" in os.environ or "PMI_RANK" in os.environ:
        return True
    mpi = sys.modules.get("mpi4py.MPI")
    return bool(mpi and mpi.Is_initialized() and not mpi.Is_finalized() and mpi.COMM_WORLD.Get_size() > 1)


def is_first_rank() -> bool:
    """Whether this process is rank 0 or no rank at all, as far as can be told without MPI."""
    rank = next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), "0")
    return rank == "0" or not is_rank()


def cpus_per_rank() -> int | None:
    """Return SLURM's ``--cpus-per-task``, for a rank, unless there are more ranks than the job has tasks."""
    tasks, cpus = os.environ.get("SLURM_NTASKS", ""), os.environ.get("SLURM_CPUS_PER_TASK", "1")
    if tasks.isdecimal() and cpus.isdecimal() and launched_ranks()[0] <= int(tasks):
        return int(cpus)
    return None


def _in_interactive_step() -> bool:
    """Whether this process was started at the prompt that ``srun --pty`` opens.

    That step may count several tasks, but only the first has the terminal and runs what the user types.
    The variables alone do not tell: an ``srun`` at that prompt hands them on to real ranks.
    """
    if "SLURM_PTY_PORT" not in os.environ or os.environ.get("SLURM_PROCID", "0") != "0":
        return False
    import psutil

    try:
        task = psutil.Process(int(os.environ["SLURM_TASK_PID"]))
        if task.terminal() is None:
            return False
        has_no_script = all(word.startswith("-") for word in task.cmdline()[1:])
        has_job_control = os.getpgid(task.pid) != os.getpgrp()
    except (KeyError, OSError, psutil.Error):  # the shell has ended, and this process has outlived it
        return True
    return has_no_script or has_job_control or hasattr(sys, "ps1")
