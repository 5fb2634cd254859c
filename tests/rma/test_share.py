"""Master share and worker share: the same answers as the default, and memory where each says it is."""

import threading
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest
from harness import ROOT
from numpy.testing import assert_allclose, assert_array_equal

import mpimr
from mpimr.io.reader import Block, Plan, Reader

pytestmark = pytest.mark.mpi

SHARES = "master", "worker"
ROWS = np.arange(60_000.0).reshape(-1, 3)
KEPT = []  # on a worker


@pytest.fixture(params=[(share, size) for share in SHARES for size in ("4MB", "16kB")], ids="-".join)
def pooled(request, drive):
    """Like ``drive``, with pools that hold the data, and with pools that it must stream through."""
    share, size = request.param
    return partial(drive, share=share, pool_size=size, quiet=True)


def windows(*_):
    """This rank's windows as MPI knows them, found without mpimr's help."""
    import gc

    from mpi4py import MPI

    found = [own._win for own in gc.get_objects() if type(own).__name__ == "Window" and hasattr(own, "_win")]
    return [(w.Get_attr(MPI.WIN_BASE), w.Get_attr(MPI.WIN_SIZE)) for w in found if w != MPI.WIN_NULL]


def in_a_window(array):
    return any(base <= array.ctypes.data < base + size for base, size in windows())


@pytest.mark.parametrize("share", SHARES)
def test_the_windows_show_where_the_memory_lives(drive, world, share):
    before = windows()

    @partial(drive, share=share, pool_size=1 << 20, quiet=True)
    def main(mr):
        data = mr.cache(ROWS, partitions=max(mr.workers, 1))
        with mr.profile() as profile:
            assert [data.fold(np.sum) for _ in range(5)] == [ROWS.sum()] * 5
        if not mr.workers:
            assert profile.ranks == []
            return
        region, on_master = (1 << 20) + 128, share == "master"
        expected = [region * mr.workers * on_master] + [region * (not on_master)] * mr.workers
        for own, size in zip([windows(), *data.map(windows)], expected, strict=True):
            assert [window[1] for window in own if window not in before][-3:] == [size] * 3
        assert [rank.windows["input"] for rank in profile.ranks] == expected
        assert data.map(in_a_window) == [not on_master] * mr.workers
        crossed = sum(rank.received for rank in profile.ranks[1:])
        assert crossed == pytest.approx(5 * ROWS.nbytes * on_master, abs=2000 * mr.workers)
        assert profile.ranks[0].sent == crossed

    assert windows() == before


def test_every_kind_of_round(pooled):
    @pooled
    def main(mr):
        for options in {}, {"resident": False}, {"schedule": "dynamic"}, {"load": lambda rows: rows * 1}:
            data = mr.cache(ROWS, partitions=7, **options)
            for _ in range(2):
                assert_array_equal(data.fold(lambda rows, k: rows.sum(axis=0) * k, 2), ROWS.sum(axis=0) * 2)
            assert data.fold(np.max, op=mpimr.MAX) == ROWS.max()
            assert data.fold(lambda rows: [len(rows)], op=lambda a, b: a + b).count(2857) == 6
            assert data.map(lambda rows, item: item, scatter=list("abcdefg")) == list("abcdefg")
            assert_array_equal(np.concatenate(data.map(lambda rows: rows)), ROWS)
            assert_array_equal(np.concatenate(data.collect()), ROWS)
            same = data.map(lambda rows: rows, keep=True)
            views = same.map(lambda rows: {"first": rows[:, 0], "name": "x"}, keep=True)
            data.release()
            assert_array_equal(mr.cache(-ROWS).fold(np.sum), -ROWS.sum())  # takes what room was freed
            assert_array_equal(same.as_array(), ROWS)
            same.release()
            assert_array_equal(np.concatenate(views.map(lambda part: part["first"])), ROWS[:, 0])
        large = mr.cache(range(3)).fold(lambda n: np.full(100_000, n))
        assert_array_equal(large, np.full(100_000, 3))


def test_a_keyed_job(pooled):
    lines = [f"w{n % 997} w{n * n % 13} x" for n in range(20_000)]

    def pairs(text):
        yield from ((word, 1) for word in text.split())
        yield mpimr.ToAll("lines"), text.count("\n") + 1

    @pooled
    def main(mr):
        data = mr.cache(["\n".join(lines[at::6]) for at in range(6)])
        counts = data.map_reduce(pairs, lambda word, ones: sum(ones), keep=True).collect()
        assert [part.pop("lines") for part in counts] == [len(lines)] * 6
        assert {k: v for part in counts for k, v in part.items()} == Counter(" ".join(lines).split())
        tables = mr.cache([np.full(5000, n) for n in range(3)])
        found = mr.cache(ROWS, partitions=5).map_reduce(
            lambda rows: [(rows[:, 0].astype(int) % 7, rows[:, 1])],
            lambda key, values, table: (sum(values), table.mean()),
            partitioner=lambda key, count: key % count,
            reducers=tables,
        )
        assert found == {key: (ROWS[ROWS[:, 0] % 7 == key, 1].sum(), key % 3) for key in range(7)}


def test_pagerank(pooled):
    import networkx

    web = networkx.DiGraph(np.loadtxt(ROOT / "data" / "links.csv", int, delimiter=",", skiprows=1).tolist())

    @pooled
    def main(mr):
        expected = networkx.pagerank(web, tol=1e-15, max_iter=1000)
        result = mpimr.apps.pagerank(mr, ROOT / "data" / "links.csv", partitions=5)
        assert_allclose(result.ranks, [expected[page] for page in sorted(expected)], rtol=1e-6)


def test_a_failed_round_leaves_the_pools_usable(pooled, write):
    path = write("x\n" + "1\n" * 5000 + "oops\n" + "2\n" * 5000)

    def fail(rows):
        return len(rows) // (mpimr.task().index != 3)

    @pooled
    def main(mr):
        data = mr.cache(ROWS, partitions=50, resident=False)
        for _ in range(3):
            with pytest.raises(mpimr.TaskError, match=r"partition 3 .*ZeroDivision"):
                data.fold(fail)
            with pytest.raises(mpimr.InputError, match="line 5002"):
                mr.cache(mpimr.io.table(path), partitions=9)
            assert data.fold(np.sum) == ROWS.sum()


def test_empty_odd_and_unpicklable_partitions(pooled, tmp_path):
    values = [b"", b"bytes", "", None, np.empty((0, 2)), np.asfortranarray(ROWS), (ROWS[::2], [ROWS[:1]])]

    @pooled
    def main(mr):
        for resident in True, False:
            data = mr.cache(values, resident=resident)
            assert repr(data.collect()) == repr(data.map(lambda value: value)) == repr(values)
            assert mr.cache(ROWS[:3], partitions=20, resident=resident).fold(len) == 3
        locks = mr.cache(range(4), load=lambda n: (threading.Lock(), n))
        assert locks.map(lambda pair: pair[1]) == [0, 1, 2, 3]
        assert all(mr.cache(ROWS[:90], np.asfortranarray, partitions=3).map(np.isfortran))
        np.save(tmp_path / "rows.npy", ROWS)
        mapped = mr.cache([tmp_path / "rows.npy"], partial(np.load, mmap_mode="r"))
        assert mapped.map(type) == [np.memmap]
        assert not any(mr.cache(ROWS).map(lambda rows: rows.flags.writeable))


def test_a_kept_object_does_not_bring_back_an_old_class(pooled):
    class Scaled:
        rate = 0

        def __init__(self, rows):
            self.rows = rows

    @pooled
    def main(mr):
        data = mr.cache(ROWS, Scaled, partitions=3)
        for Scaled.rate in 1, 2, 3:
            assert data.fold(lambda part: len(part.rows) * Scaled.rate) == len(ROWS) * Scaled.rate


@pytest.mark.ranks_exactly(3)
@pytest.mark.parametrize("share", SHARES)
def test_the_master_never_waits_for_a_worker_that_is_in_a_task(drive, tmp_path, share):
    """The first task lasts until the other worker has done its last."""

    def task(arrays):
        if mpimr.task().index == 9:
            (tmp_path / "done").touch()
        deadline = time.monotonic() + 30
        while mpimr.task().index == 0 and not (tmp_path / "done").exists():
            assert time.monotonic() < deadline
            time.sleep(0.01)
        return len(arrays)

    @partial(drive, share=share, pool_size="8MB")
    def main(mr):
        for count in 1, 3000:  # the second has a long label
            (tmp_path / "done").unlink(missing_ok=True)
            data = mr.cache([list(np.ones((count, 2)))] * 10, resident=False)
            assert data.fold(task) == 10 * count


@pytest.mark.parametrize("share", SHARES)
def test_room_is_used_again_but_never_while_an_array_lies_there(drive, share):
    def hoard(rows):
        KEPT.append((rows, rows.sum()))

    @partial(drive, share=share, pool_size="2MB", quiet=True)
    def main(mr):
        mr.cache(ROWS[:5000], partitions=4, resident=False).map(hoard)
        for turn in range(20):
            data = mr.cache(ROWS + turn, partitions=4)
            with mr.profile() as profile:
                assert data.fold(np.sum) == (ROWS + turn).sum()
            if mr.workers:  # all of it is in the pool: nothing streams, and nothing lies outside
                assert profile.ranks[0].handled["fill"] == 0
                fetched = sum(rank.handled["input_read"] for rank in profile.ranks[1:])
                assert (
                    fetched == ROWS.nbytes if share == "master" else turn < 19 or all(data.map(in_a_window))
                )
            data.release()

    assert all(rows.sum() == total for rows, total in KEPT)  # even now that the run has ended
    KEPT.clear()


class Slow:
    """Takes its time wherever it is read."""

    source, size = None, 1

    def read(self):
        time.sleep(0.05)
        return Block(ROWS)


class SlowReader(Reader):
    def plan(self, partitions, scan):
        return Plan([Slow(), Slow()])


@pytest.mark.ranks_exactly(3)
@pytest.mark.parametrize("share", SHARES)
def test_each_part_of_the_masters_time_is_measured_where_it_is_spent(drive, share):
    @partial(drive, share=share, pool_size="2MB")
    def main(mr):
        with mr.profile() as profile:
            data = mr.cache(SlowReader())
            time.sleep(0.15)
            data.map(lambda rows: time.sleep(0.3) or rows)
            with profile.writing():
                time.sleep(0.2)
        master, *workers = profile.ranks
        # Lower bounds only: they and the sum leave no room to count a sleep twice, or in another part.
        for part, least in {"read": 0.1, "compute": 0.15, "write": 0.2, "fill": 1e-9, "drain": 1e-9}.items():
            assert master.seconds[part] >= least
        assert master.seconds["idle"] + master.seconds["sync"] >= 0.25
        assert sum(master.seconds.values()) == pytest.approx(profile.seconds, rel=0.1)
        assert master.handled["fill"] == 2 * ROWS.nbytes <= master.handled["drain"]
        assert all(worker.seconds["map"] >= 0.3 for worker in workers)
