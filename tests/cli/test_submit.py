"""Batch scripts, as text. tests/cluster runs them."""

import os
import shlex

import pytest
from harness import MPIMR, ROOT, Command, succeed

from mpimr.launch import status_file


def test_every_argument_is_quoted():
    job = ["kmeans", "a b; $(touch x) 'q'\n.csv", "-k", "3", "--columns", "--"]
    options = ["-n", "5", "--comment", 'say "hi" # \\', "--dry-run", "--time=5", "--launcher", "srun"]
    script = succeed(*MPIMR, "submit", *options, "--", *job).out
    head, _, command = script.partition("\n\n")
    assert head.splitlines()[-3:] == [
        "#SBATCH -n 5",
        '#SBATCH --comment "say \\"hi\\" # \\\\"',
        "#SBATCH --time=5",
    ]
    assert shlex.split(command) == ["exec", *MPIMR, "batch", "--launcher", "srun", "--", *job]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["kmeans", "a.csv"], "put -- before the job"),
        (["--", "kmean", "a.csv"], "not 'kmean'"),
        (["--", "kmeans", "a.csv"], "-k"),
        (["--comment=a\nrm x", "--", "pca", "a.csv"], "control character"),
        (["--", "pca", "a.csv", "--round-timeout", "soon"], "must be a time"),
        (["--", "absent.py"], "no such file"),
        (["--exclusive", str(ROOT / "slurm" / "kmeans.sbatch"), "--", "doctor"], "no option of sbatch"),
    ],
)
def test_mistakes_are_found_before_the_queue(words, cause):
    done = Command(*MPIMR, "submit", "--dry-run", *words).finish()
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


@pytest.mark.parametrize(
    ("command", "right_form"),
    [(["submit", "--dry-run", "-n", 65, "--"], "mpimr submit ... -- run"), (["run"], "mpimr run")],
)
def test_options_that_go_to_the_script_are_pointed_out(write, tmp_path, command, right_form):
    write("parsed_here = ['--trace']", "job.py")
    arguments = "in.csv", "--checkpoint", "saved", "--trace", "x", "--fault-tolerant", "--threads=2"
    warning = succeed(*MPIMR, *command, "job.py", *arguments, cwd=tmp_path).err
    assert warning.startswith("mpimr: warning: what follows job.py goes to that script")
    assert warning.endswith(f"{right_form} --checkpoint saved --fault-tolerant --threads=2 job.py ...\n")


@pytest.mark.parametrize("array", [[], ["--array=0-3"]])
def test_the_right_form_is_warned_of_only_in_an_array(write, array):
    words = "submit", "--dry-run", *array, "--", "run", "--checkpoint", "saved", write("", "job.py"), "in.csv"
    warning = succeed(*MPIMR, *words).err
    assert "share the checkpoint saved" in warning if array else warning == ""


def test_srun_is_told_the_cpus_of_a_task(write, tmp_path):
    """The test cluster binds no tasks, so it cannot show what SLURM 22.05 does without the option."""
    write('#!/bin/sh\necho "$@"\n', "srun").chmod(0o755)
    job = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "3", "SLURM_CPUS_PER_TASK": "4", "SLURM_MPI_TYPE": "pmix"}
    words = "batch", "--launcher", "srun", "--", "doctor"
    done = Command(*MPIMR, *words, env=job | {"PATH": str(tmp_path)}, cwd=tmp_path).finish()
    assert " -n 3 --cpus-per-task=4 " in done.out


@pytest.mark.parametrize("reader_left", [False, True])
def test_a_driver_whose_launcher_hung_up_is_not_done(tmp_path, reader_left):
    reading, writing = os.pipe()
    with open(reading) as reader, open(writing) as writer:
        if reader_left:
            reader.close()
        variables = {status_file.VARIABLE: str(tmp_path / "status")}
        Command(*MPIMR, "--version", env=variables, stderr=writer).finish()
    assert status_file.read(tmp_path / "status").state == ("running" if reader_left else "done")
