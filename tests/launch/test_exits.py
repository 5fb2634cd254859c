"""Ranks that exit, fork or are stopped. None of these may hang a run, under any launcher."""

import pytest

pytestmark = pytest.mark.ranks

LIMIT = 90
# The fault strikes once, in the third of five iterations: in a task, or on the driver.
LOOP = """
    def strike(place, n):
        if n == 2 and place == {place!r} and not os.path.exists("struck"):
            os.mkdir("struck")
            {fault}

    def main(mr):
        data = mr.cache([0, 1])

        def step(state):
            n, total = state
            strike("driver", n)
            return n + 1, total + data.fold(lambda p: p and (strike("task", n) or n))

        print("result", mr.iterate(step, (0, 0), max_iter=5)[1], flush=True)

    mpimr.run(main, fault_tolerant=True, checkpoint="saved", checkpoint_every=1, round_timeout={timeout})
"""
EXITS = {"status-1": "os._exit(1)", "c-exit": "ctypes.CDLL(None).exit(2)", "status-0": "os._exit(0)"}
STOP = "os.kill(os.getpid(), signal.SIGSTOP)"


@pytest.fixture
def run_to_the_end(start, tmp_path):
    """Run the loop with a fault, and again if a batch job requeues itself. Returns the standard error."""

    def run_to_the_end(how, place, fault, timeout=None):
        source = LOOP.format(place=place, fault=fault, timeout=timeout)
        first = last = start(how, source, cwd=tmp_path).finish(LIMIT)
        if how == "batch" and first.status == 75:
            assert "scontrol requeue 7" in (tmp_path / "slurm.log").read_text()
            last = start(how, source, cwd=tmp_path).finish(LIMIT)
        assert (last.status, last.out.count("result 10\n")) == (0, 1), last.out + last.err
        assert (tmp_path / "struck").exists()
        return first.err

    return run_to_the_end


@pytest.mark.parametrize("how", ["python", "batch"])
@pytest.mark.parametrize("place", ["task", "driver"])
@pytest.mark.parametrize("fault", EXITS)
def test_a_run_outlives_a_rank_that_exits(run_to_the_end, how, place, fault):
    log = run_to_the_end(how, place, EXITS[fault])
    assert "recovered" in log or ("requeueing" if how == "batch" else "relaunch 1") in log


@pytest.mark.slow(after=1)
@pytest.mark.parametrize("how", ["python", "batch"])
def test_the_round_timeout_notices_a_stopped_driver(run_to_the_end, how):
    assert "rank 0 was stopped for more than a round's limit of 3 s" in run_to_the_end(how, "driver", STOP, 3)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["python", "mpiexec"])
def test_the_round_timeout_notices_a_worker_that_is_stopped_after_the_last_round(start, how):
    source = "mpimr.run(lambda mr: os.kill(mr.on_workers(os.getpid)[1], signal.SIGSTOP), round_timeout=2)"
    assert "rank 2 was stopped for more than" in start(how, source).finish(LIMIT).err


@pytest.mark.slow
def test_a_driver_that_is_busy_or_briefly_stopped_is_left_alone(start):
    source = """
    def main(mr):
        subprocess.run(f"kill -STOP {os.getpid()}; sleep 0.7; kill -CONT {os.getpid()}", shell=True)
        ctypes.PyDLL(None).sleep(5)  # which holds the interpreter's lock
        return "done"

    print(mpimr.run(main, round_timeout=2))
    """
    done = start("python", source).finish(LIMIT)
    assert (done.status, done.out) == (0, "done\n"), done.err


@pytest.mark.parametrize("how", ["python", "batch"])
@pytest.mark.slow(after=1)
def test_a_forked_child_does_not_hide_the_death_of_its_rank(run_to_the_end, how):
    """The child holds the rank's pipes, by whose closing MPICH's launcher learns of a death."""
    run_to_the_end(how, "task", "os.kill(os.getpid(), 9) if os.fork() else time.sleep(1000)")


@pytest.mark.parametrize("how", ["python", "batch", "in-process"])
def test_a_forked_child_ends_where_it_would_return_into_mpimr(start, tmp_path, how):
    source = """
    def raises():
        raise ValueError("in the child")

    ENDINGS = [raises, sys.exit, lambda: sys.exit(7), lambda: sys.exit("last words"), lambda: None]
    ENDINGS.append(lambda: ctypes.CDLL(None).exit(5))

    def fork(ending):
        if child := os.fork():
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        try:
            return ENDINGS[ending]()
        finally:
            open("unwound", "a").write("x")

    def emit(ending):
        yield ending, fork(ending)

    def main(mr):
        data = mr.cache(range(6))
        assert data.map(fork) == [1, 0, 7, 1, 0, 5]
        assert data.fold(fork) == 14
        assert data.map_reduce(emit, mpimr.SUM) == dict(enumerate([1, 0, 7, 1, 0, 5]))
        assert mr.iterate(lambda total: total + (fork(2) or 0), 0, max_iter=2) == 14
        assert fork(0) == 1
        assert data.fold(abs) == 15

    mpimr.run(main, checkpoint="saved")
    mpimr.run(lambda mr: print(mr.cache(range(6)).map(fork)), threads=2)
    """
    done = start(how, source, cwd=tmp_path).finish(LIMIT)
    assert (done.status, done.out) == (0, "[1, 0, 7, 1, 0, 5]\n"), done.err
    assert (done.err.count("ValueError: in the child"), done.err.count("last words\n")) == (5, 4)
    assert "died" not in done.err
    assert (tmp_path / "unwound").read_text() == "x" * (4 * 5 + 2 + 1)


@pytest.mark.slow
def test_a_forked_child_ends_although_another_thread_was_printing_at_the_fork(start):
    source = """
    def main(mr):
        unread, writable = os.pipe()
        sys.stdout = open(writable, "w")
        threading.Thread(target=print, args=["x" * 1_000_000], daemon=True).start()
        os.read(unread, 1)  # the thread is now blocked, and holds the stream's lock
        os._exit(os.waitstatus_to_exitcode(os.waitpid(os.fork() or sys.exit(7), 0)[1]))

    mpimr.run(main)
    """
    assert start("in-process", source).finish(LIMIT).status == 7


def test_a_task_can_use_a_pool_of_forked_processes(start):
    source = """
    import multiprocessing

    def task(n):
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(abs, [-n]), pool.apply(sys.gettrace)

    print(mpimr.run(lambda mr: mr.cache([1, 2]).map(task)))
    """
    done = start("python", source).finish(LIMIT)
    assert (done.status, done.out) == (0, "[(1, None), (2, None)]\n"), done.err
