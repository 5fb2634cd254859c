"""The ways in which users start a job on a cluster, and what the workers then get."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from harness import MPIMR, ROOT

LAUNCHERS = ["mpiexec", "srun"]
# Prints what each worker has. With THREADS, it ends only if each worker runs that many tasks at once.
PROBE = """
import json, os, socket, sys, threading
import mpimr
from mpimr._resources import usable_memory

def meet_other_threads(_):
    vars(sys).setdefault("barrier", threading.Barrier(int(os.environ.get("THREADS", 1)))).wait(60)

def describe():
    threads = sum(thread.ident in sys.used_threads for thread in threading.enumerate())
    return dict(host=socket.gethostname(), threads=threads, cpus=len(os.sched_getaffinity(0)),
                memory=usable_memory() >> 20)

def task(partition):
    vars(sys).setdefault("used_threads", set()).add(threading.get_ident())
    meet_other_threads(partition)

def main(mr):
    mr.cache(range(4 * max(mr.workers, 1))).map(task)
    print("workers:", json.dumps(mr.on_workers(describe) if mr.workers else []))

mpimr.run(main)
"""


@pytest.fixture(autouse=True)
def probe(tmp_path):
    (tmp_path / "probe.py").write_text(PROBE)


def of_workers(output, key):
    assert "workers: " in output, output
    return [worker[key] for worker in json.loads(output.partition("workers: ")[2].splitlines()[0])]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_task_for_each_hyperthread(slurm, tmp_path, launcher):
    tasks = min(2 * os.cpu_count(), 8)  # if the node allows it, more than Open MPI finds cores for
    job = slurm.submit("-N1", f"-n{tasks}", "--launcher", launcher, "--", "probe.py", folder=tmp_path)
    output = slurm.finish(job, tmp_path)
    assert of_workers(output, "threads") == [1] * (tasks - 1)
    assert set(of_workers(output, "memory")) == {tasks * 500}
    assert len(output.splitlines()) == 1, output


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_worker_has_a_thread_for_each_cpu_of_its_task(slurm, tmp_path, launcher):
    options = "-N2", "-n3", "-c4", "--mem=1500M", "--export=THREADS=4,SLURM_CONF,UCX_TLS,FI_PROVIDER,PATH"
    output = slurm.finish(
        slurm.submit(*options, "--launcher", launcher, "--", "probe.py", folder=tmp_path), tmp_path
    )
    assert (of_workers(output, "threads"), of_workers(output, "memory")) == ([4, 4], [1500, 1500])
    assert min(of_workers(output, "cpus")) >= min(4, len(os.sched_getaffinity(0)))


def test_options_of_submit_beat_the_environment(slurm, tmp_path):
    variables = {"SBATCH_ACCOUNT": "theirs", "SBATCH_PARTITION": "all", "SBATCH_TIMELIMIT": "7"}
    job = slurm.submit(
        "--hold", "-A", "mine", "--partition=other", "--", "probe.py", folder=tmp_path, **variables
    )
    fields = [slurm.field(job, name) for name in ("Account", "Partition", "TimeLimit")]
    assert fields == ["mine", "other", "7:00"]


def test_srun_by_hand_on_all_nodes(slurm, tmp_path):
    words = "srun", "--mpi=pmix", "-N4", "-c2", "python", "probe.py"
    done = slurm(*words, folder=tmp_path, check=False, THREADS="2", MPIMR_WORKERS="32")
    assert of_workers(done.stdout + done.stderr, "host") == ["host1", "host2", "host3"]
    assert done.stderr == "mpimr: warning: using the 3 workers that the launcher started, not 32\n"


def test_separate_worlds_are_refused(slurm, tmp_path):
    (tmp_path / "probe.py").unlink()
    words = "kmeans", ROOT / "data" / "blobs.csv", "-k", 3, "-o", "out.h5", "--checkpoint", "saved"
    done = slurm("srun", "-N3", *MPIMR, *words, folder=tmp_path, check=False)
    assert (done.returncode, done.stderr.count("--mpi=pmix"), list(tmp_path.iterdir())) == (1, 1, [])


@pytest.mark.parametrize(("nodes", "healthy"), [("host0,host1", True), ("host2,host3", False)])
def test_the_doctor_finds_tcp_and_objects_where_there_is_infiniband(slurm, tmp_path, nodes, healthy):
    words = "salloc", "-Q", "-N2", f"--nodelist={nodes}", "srun", "--mpi=pmix", *MPIMR, "doctor", "--json"
    report = json.loads(slurm(*words, check=False).stdout)
    said = {finding["topic"]: finding["text"] for finding in report["findings"]}
    assert (report["ok"], "mlx5_0" not in said["transport"]) == (healthy, healthy)
    assert said["transport"].startswith("TCP over eth0")
    assert said["network"].startswith(f"between {nodes.replace(',', ' and ')}: latency")


def type_into_shell(slurm, folder, options, lines):
    """Open a shell by ``srun --pty``, and type each line into it. Returns what each line printed."""
    ours, theirs = os.openpty()
    typed = [f"{line} >{number}.out 2>&1 </dev/null" for number, line in enumerate(lines)]
    with open(ours, "r+b", buffering=0) as terminal:
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        words = ["srun", *options, "--pty", "bash", "--norc"]
        with subprocess.Popen(words, env=slurm.variables | {"HISTFILE": ""}, cwd=folder, **streams) as shell:
            os.close(theirs)
            try:
                terminal.read(1)  # the prompt
                terminal.write(f"{'; '.join(typed)}; exit\n".encode())
                shell.wait(120)
            finally:
                shell.terminate()
    return [(folder / f"{number}.out").read_text() for number in range(len(lines))]


def test_an_interactive_shell_of_several_tasks(slurm, tmp_path):
    plain, by_srun, by_mpiexec = type_into_shell(
        slurm,
        tmp_path,
        ["-N2", "-n4", "--mpi=pmix"],
        [
            "mpimr run -w 2 probe.py",
            "srun --overlap --mpi=pmix -N2 -n2 sh -c 'python probe.py; true'",
            "SLURM_OVERLAP=1 mpiexec --allow-run-as-root --bind-to none --map-by node -n 2 python probe.py",
        ],
    )
    assert of_workers(plain, "host") == ["host0", "host0"]
    assert "using 1 of 2 allocated nodes" in plain
    assert of_workers(by_srun, "host") == of_workers(by_mpiexec, "host") == ["host1"]


def test_an_interactive_shell_that_looks_like_a_world_of_one(slurm, tmp_path):
    size, output = type_into_shell(
        slurm, tmp_path, ["--mpi=pmi2"], ["printenv PMI_SIZE", "MPIMR_WORKERS=3 python probe.py"]
    )
    assert (size, of_workers(output, "host")) == ("1\n", ["host0"] * 3)
    assert "3 workers share the " in output


@pytest.fixture
def without_mpiexec(slurm, tmp_path):
    """A Python with the same packages and MPI library but no mpiexec, and the variables to go with it."""
    slurm(sys.executable, "-m", "venv", "--without-pip", home := tmp_path / "venv")
    link = f"import site; site.addsitedir({sysconfig.get_path('purelib')!r})"
    (next(home.glob("lib/*/site-packages")) / "packages.pth").write_text(link)
    for name in "sbatch", "srun", "scontrol", "squeue":
        (home / "bin" / name).symlink_to(shutil.which(name))
    library = slurm(sys.executable, "-m", "mpi4py", "--mpi-library")
    return home / "bin" / "python", {"PATH": str(home / "bin"), "MPI4PY_LIBMPI": library}


def test_without_mpiexec_srun_starts_the_ranks(slurm, tmp_path, without_mpiexec):
    python, variables = without_mpiexec

    def run(*words, check=True):
        return slurm(*words, folder=tmp_path, check=check, **variables)

    submitted = run(python, "-m", "mpimr", "submit", "-N3", "--", "probe.py").split()[-1]
    assert of_workers(slurm.finish(submitted, tmp_path), "host") == ["host1", "host2"]
    plain = f"{python} -m mpimr run"
    script = f"{plain} -w 2 probe.py >here; {plain} --hosts host1:2 probe.py >there"
    slurm.finish(run("sbatch", "--parsable", "-N2", "-n2", "-c2", "--wrap", script), tmp_path)
    assert of_workers((tmp_path / "here").read_text(), "host") == ["host0"] * 2
    assert of_workers((tmp_path / "there").read_text(), "host") == ["host1"] * 2
    on_login_node = run(python, "-m", "mpimr", "run", "probe.py", check=False)
    assert (on_login_node.returncode, "mpimr submit" in on_login_node.stderr) == (1, True)
