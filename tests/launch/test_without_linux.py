"""The fallbacks that macOS would take, on real ranks from which Linux's own facilities are hidden.

See ``without_linux/sitecustomize.py``. The MPI library and psutil still use Linux, and are not tested.
"""

import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import MPIMR, succeed

pytestmark = [
    pytest.mark.ranks,
    pytest.mark.skipif(sys.platform != "linux", reason="there is nothing to hide"),
]

HIDDEN = {"PYTHONPATH": str(Path(__file__).with_name("without_linux"))}
MESS = """
    def make_a_mess():
        threading.Thread(target=time.sleep, args=(1000,)).start()
        subprocess.Popen(["sleep", "1000"])
        subprocess.Popen(["sh", "-c", "sleep 1000 &"], start_new_session=True).wait()
"""


@pytest.fixture
def job(start, tmp_path):
    def job(source, how="python"):
        done = start(how, source, env=HIDDEN, cwd=tmp_path).finish()
        assert done.status == 0, done.out + done.err
        return done

    return job


@pytest.mark.parametrize("how", ["python", "mpiexec"])
@pytest.mark.slow(after=1)
def test_every_kind_of_round(job, how):
    job(
        """
    def facilities():
        from mpimr.comm import memory_files
        from mpimr.launch.supervision.processes import adopt_orphans

        as_mpimr = {"__name__": "mpimr", "os": os}
        with memory_files.probe_file() as probe:
            found = {"memfd": probe, "prctl": adopt_orphans(), "affinity": hasattr(os, "sched_getaffinity")}
        found["proc"] = eval("os.path.exists('/proc/self')", as_mpimr)
        found["shared"] = "memfd:mpimr" in open("/proc/self/maps").read()
        return [name for name, present in found.items() if present]

    def main(mr):
        rows = np.arange(400_000.0).reshape(-1, 2)  # enough that Linux would share it
        data = mr.cache(rows, partitions=4)
        assert data.fold(lambda part, large: part.sum() + large[-1, 1], rows) == rows.sum() + 4 * rows[-1, 1]
        gathered, _ = data.allgather(lambda part: (part, 0))
        summed, _ = data.allreduce(lambda part: (rows, 0))
        assert (gathered.collect() == rows).all() and (summed.collect() == 4 * rows).all()
        by_key = lambda part: [(x % 3, x) for x in part[:, 0].tolist()]
        groups = data.map_reduce(by_key, lambda _, values: sum(values))
        assert groups == {key: rows[rows[:, 0] % 3 == key, 0].sum() for key in range(3)}
        assert [facilities(), *mr.on_workers(facilities)] == [[], [], []]

    mpimr.run(main, memory="1MB", trace="trace.json")
    mpimr.run(lambda mr: print(mr.cache(np.ones((8, 2))).fold(np.sum)), share="worker")
        """,
        how,
    )


def test_the_threads_and_children_of_a_task_do_not_outlast_the_run(job):
    job(f"{MESS}\n    mpimr.run(lambda mr: mr.cache([0, 1]).map(lambda _: make_a_mess()))")


@pytest.mark.parametrize("driver_dies", [True, False])
def test_a_run_outlives_a_worker_and_then_its_driver_and_leaves_no_process(job, driver_dies):
    done = job(
        f"""{MESS}
    def die_once(name):
        if not os.path.exists(name):
            os.mkdir(name)
            make_a_mess()
            os._exit(1)

    def main(mr):
        data = mr.cache([0, 1])

        def step(state):
            n, total = state
            n == 3 and {driver_dies} and die_once("driver")
            return n + 1, total + data.fold(lambda p: (p == n == 1 and die_once("worker")) or p * n)

        return mr.iterate(step, (0, 0), max_iter=5)[1]

    print("result", mpimr.run(main, fault_tolerant=True, checkpoint="saved", checkpoint_every=1))
        """
    )
    assert done.out.endswith("result 10\n")
    assert ("resumed after 3 iterations" in done.err) == driver_dies


def test_a_session(job):
    source = "with mpimr.start() as mr: print(mr.workers, mr.cache(range(5)).fold(abs))"
    assert job(source).out == "2 10\n"


def test_a_command_that_chooses_its_workers_and_reserves_its_output(tmp_path):
    matrix = np.random.default_rng(0).normal(size=(60, 60))
    np.save(tmp_path / "a.npy", matrix)
    succeed(*MPIMR, "matmul", "a.npy", "a.npy", "-o", "out.h5", env=HIDDEN, cwd=tmp_path)
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_allclose(file["product"], matrix @ matrix, atol=1e-12)


def test_the_doctor():
    assert "MPI" in succeed(*MPIMR, "doctor", env=HIDDEN).out
