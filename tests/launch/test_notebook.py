"""``mpimr.start``, in a real Jupyter kernel and in a script."""

import json
import operator
import os
import queue
import signal
import textwrap
import time
from contextlib import suppress
from unittest import mock

import numpy as np
import psutil
import pytest
from harness import ROOT

import mpimr
from mpimr.comm.local import LocalTransport

pytestmark = pytest.mark.ranks


class Kernel:
    def __init__(self, folder):
        from jupyter_client import KernelManager

        self.manager = KernelManager(
            connection_file=str(folder / "kernel.json"), transport="ipc", ip=str(folder / "k")
        )
        self.manager.start_kernel(cwd=ROOT / "jobs", env=os.environ | {"IPYTHONDIR": str(folder)})
        self.process = psutil.Process(self.manager.provisioner.pid)
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def run(self, code, interrupt_at=None, until=""):
        """The cell's output, with the name of its exception. ``interrupt_at`` is a text in it."""
        cell, shown, idle = self.client.execute(textwrap.dedent(code)), "", False
        while not (idle and until in shown):
            try:
                message = self.client.get_iopub_msg(timeout=45)
            except queue.Empty:
                raise AssertionError(f"the cell hangs, after {shown!r}") from None
            content = message["content"]
            if message["parent_header"].get("msg_id") == cell:
                idle = idle or content.get("execution_state") == "idle"
                shown += content.get("text", "") + content.get("data", {}).get("text/plain", "")
                shown += "{ename}: {evalue}".format(**content) if "ename" in content else ""
            if interrupt_at and interrupt_at in shown:
                self.manager.interrupt_kernel()
                interrupt_at = None
        return shown


@pytest.fixture
def kernel(tmp_path):
    own = Kernel(tmp_path)
    yield own
    own.client.stop_channels()
    own.manager.shutdown_kernel(now=True)


def all_end(processes):
    deadline = time.monotonic() + 20
    while (left := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for process in left:
        process.kill()
    return not left


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def test_the_notebook_in_jobs(kernel):
    cells = json.loads((ROOT / "jobs/notebook.ipynb").read_text())["cells"]
    *work, last = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    shown = "".join(map(kernel.run, work))
    assert "Error" not in shown
    assert "geometric median: stopped after 3000 iterations" in shown
    ranks = kernel.process.children(recursive=True)
    assert (kernel.run(last), len(ranks) > 3, all_end(ranks)) == ("", True, True)
    offsets = np.loadtxt(ROOT / "data/blobs.csv", delimiter=",", skiprows=1) - json.loads(
        kernel.run("median.tolist()")
    )
    np.testing.assert_allclose((offsets.T / np.linalg.norm(offsets, axis=1)).mean(axis=1), 0, atol=1e-9)
    assert kernel.run("np.bincount(clusters.labels).tolist() == clusters.sizes.tolist()") == "True"
    assert kernel.run("points.fold(total)").startswith("RuntimeError: this run has ended")


def test_cells_interrupts_and_a_killed_kernel(kernel):
    run = kernel.run
    run("import os, time, mpimr; mr = mpimr.start(2)")
    run("data = mr.cache([1, 2, 3, 4], lambda n: (n, os.urandom(8)))")
    before = run("data.collect()")
    for factor in 10, 100:
        assert run(f"def scaled(own): return {factor} * own[0]") == ""
        assert run("data.fold(scaled)") == str(10 * factor)
    assert "from a task" in run("data.map(lambda _: print('from a task'));", until="from a task")
    assert run("data.fold(lambda own: 1 / (own[0] - 3))").startswith("TaskError: partition 2 failed")

    shown = run("mr.iterate(lambda n: n + data.fold(scaled), 0, max_iter=10**9, name='long')", "\rlong |")
    assert "/1000000000" in shown
    assert shown.endswith("KeyboardInterrupt: ")
    for endless in "time.sleep(600)", "exec('while True:\\n try: pass\\n except Exception: pass')":
        for call in "fold(task)", "map_reduce(task, mpimr.SUM)":
            shown = run(f"def task(own): print('begun'); {endless}\ndata.{call}", interrupt_at="begun")
            assert "KeyboardInterrupt" in shown
            assert run("data.collect()").replace("begun\n", "") == before

    # Nothing is left to connect to: the socket's folder is gone, and neither end listens.
    family = kernel.process.children(recursive=True)
    bound = {own.laddr for process in (kernel.process, *family) for own in process.net_connections("unix")}
    (path,) = [path for path in bound if path.endswith("/socket")]
    assert not os.path.exists(os.path.dirname(path))
    run("data.map(lambda _: __import__('subprocess').Popen(['sleep', '600']).pid);")
    family = kernel.process.children(recursive=True)
    kernel.process.send_signal(signal.SIGKILL)
    assert all_end(family)


def test_all_kinds_of_round_and_a_lost_worker(start, tmp_path):
    source = """
        def hears_an_interrupt(_):  # as Arrow would, which then gives up
            heard = []
            previous = signal.signal(signal.SIGINT, lambda *_: heard.append(1))
            time.sleep(0.5)
            signal.signal(signal.SIGINT, previous)
            return len(heard)

        rows = np.random.default_rng(0).random((300_000, 4))
        with mpimr.start(trace="trace.json") as mr:
            data = mr.cache(rows)
            assert np.array_equal(np.concatenate(data.collect()), rows)
            assert np.array_equal(data.fold(lambda _, x: x, rows, op=mpimr.MIN), rows)
            assert np.array_equal(data.allgather(lambda own: own)[0].collect(), rows)
            large = [rows + n for n in range(6)]  # both sides write at once
            assert np.array_equal(mr.cache(range(6)).map(lambda _, x: x, scatter=large), large)
            assert np.array_equal(mr.cache(large, schedule="dynamic").map(lambda x: x), large)
            assert data.map_reduce(lambda own: [("n", len(own))], mpimr.SUM) == {"n": len(rows)}
            os.mkdir("below"), os.chdir("below")
            assert set(mr.on_workers(os.getcwd)) == {os.getcwd()}
            os.chdir("..")
            assert not mr.cache([0, 1]).fold(hears_an_interrupt)
            kept = data.map(lambda own: own[:, 0], keep=True).as_array()
        assert np.array_equal(kept, rows[:, 0])
        with mpimr.start() as mr:
            data = mr.cache([0, 1])
            for task in lambda n: n and os._exit(3), abs:
                try:
                    data.map(task)
                except mpimr.LaunchError as error:
                    print(str(error).split("; ")[-1])
        mr = mpimr.start()  # and never closed
        print(mr.workers)
    """
    done = start("python", source, cwd=tmp_path).finish()
    assert done.status == 0, done.err
    lines = done.out.splitlines()
    assert (lines.count("the data is lost, so call mpimr.start again"), lines[-1]) == (2, "2")
    assert json.loads((tmp_path / "trace.json").read_text())["mpimr"]["traffic"]["0"]["received"] > 10**7


def test_sessions_in_one_process_keep_their_own_data():
    with mpimr.start(0) as one, mpimr.start(0) as two:
        values = [mr.variable([n]) for n, mr in enumerate((one, two))]
        for n, (mr, value) in enumerate(zip((one, two), values, strict=True)):
            assert mr.cache([1]).map(lambda _, x: x.item(), value) == [n]
    assert repr(one) == "<mpimr.Session workers=0, closed>"


@pytest.mark.parametrize("step", ["broadcast", "send", "send_to", "poll"])
def test_an_interrupt_in_one_process_keeps_the_data(step):
    with mpimr.start(0) as mr:
        data = mr.cache([1, 2])
        with (
            mock.patch.object(LocalTransport, step, side_effect=KeyboardInterrupt),
            pytest.raises(KeyboardInterrupt),
        ):
            data.map(operator.mul, scatter=[3, 4])
        assert data.map(operator.mul, scatter=[5, 6]) == [5, 12]


def test_a_start_that_fails_says_why(monkeypatch):
    monkeypatch.setenv("MPIMR_MPIEXEC", "false")
    with pytest.raises(mpimr.LaunchError, match="the ranks did not start"):
        mpimr.start(1)


@pytest.mark.parametrize("how", ["python", "in-process"])
def test_workers_follow_a_reloaded_module(start, tmp_path, how):
    (tmp_path / "model.py").write_text("def f(n):\n    return n + 1\n")
    source = """
        import importlib, model

        def calls_it(n):
            return model.f(n)

        with mpimr.start() as mr:
            data = mr.cache([1, 2])
            print(data.map(model.f), data.map(calls_it))
            for body in "100 * n", "-n":
                with open("model.py", "w") as file:
                    file.write(f"def f(n):\\n    return {body}\\n")
                importlib.reload(model)
                print(data.map(calls_it), data.map(model.f))
    """
    done = start(how, source, cwd=tmp_path).finish()
    assert done.out == "[2, 3] [2, 3]\n[100, 200] [100, 200]\n[-1, -2] [-1, -2]\n", done.err
