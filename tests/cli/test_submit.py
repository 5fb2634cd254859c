"""Batch scripts, as text. tests/cluster runs them."""

import shlex

import pytest
from harness import MPIMR, Command, succeed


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
    ],
)
def test_mistakes_are_found_before_the_queue(words, cause):
    done = Command(*MPIMR, "submit", "--dry-run", *words).finish()
    assert (done.status, done.out) == (2, "")
    assert cause in done.err
