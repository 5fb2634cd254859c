"""The shuffle's files: there while they are needed, and never after."""

import errno
import os
import resource
import signal
import tracemalloc

import numpy as np
import psutil
import pytest

import mpimr

pytestmark = pytest.mark.mpi


@pytest.fixture
def spills(tmp_path, world, monkeypatch):
    """The spill folder, and a function that gives the bytes which its process has open there."""
    folder = world.bcast(str(tmp_path))
    monkeypatch.setenv("MPIMR_SPILL_DIR", folder)

    def open_bytes(*_):
        links = (f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd"))
        return sum(os.stat(link).st_size for link in links if os.path.realpath(link).startswith(f"{folder}/"))

    if not psutil.LINUX:
        pytest.skip("this machine lacks /proc")
    return folder, open_bytes


def rows(seed):
    for _ in range(10):
        yield np.arange(1000) % 50, np.full((1000, 20), seed)


@pytest.mark.parametrize("memory", ["300kB", "1GB"])
def test_a_shuffle_spills_only_past_the_limit(drive, spills, memory):
    folder, open_bytes = spills

    def main(mr):
        data = mr.cache(range(8))
        result = data.map_reduce(rows, lambda key, values: (int(values.sum()), open_bytes()))
        assert {total for total, _ in result.values()} == {28 * 200 * 20}
        assert {spilled > 0 for _, spilled in result.values()} == {memory == "300kB"}
        assert (sum(data.map(open_bytes)), os.listdir(folder)) == (0, [])

    drive(main, memory=memory)


@pytest.mark.parametrize("form", ["records", "arrays"])
def test_what_is_held_stays_near_the_limit(drive, form):
    """100 MB of pairs, with 8 MB allowed."""

    def pairs(_):
        for key in range(250):
            yield (
                (key, (key, 1, 2, 3, 4, bytes(100_000)))
                if form == "records"
                else (np.arange(125), np.ones((125, 100)))
            )

    def main(mr):
        data = mr.cache(range(4))
        data.map(lambda _: tracemalloc.start())
        try:
            assert sum(data.map_reduce(pairs, lambda key, values: len(values)).values()) in (1000, 125_000)
            assert max(data.map(lambda _: tracemalloc.get_traced_memory()[1])) < 25e6
        finally:
            data.map(lambda _: tracemalloc.stop())

    drive(main, memory="8MB")


def test_files_go_after_a_failure(drive, spills):
    folder, open_bytes = spills

    def failing(seed):
        yield from rows(seed)
        assert seed != 7, f"spilled {open_bytes() > 0}"

    def main(mr):
        data = mr.cache(range(8))
        for map, reduce, message in (failing, None, "spilled True"), (rows, lambda k, v: 1 // 0, "ZeroDiv"):
            with pytest.raises(mpimr.TaskError, match=message):
                data.map_reduce(map, reduce)
            assert (sum(data.map(open_bytes)), os.listdir(folder)) == (0, [])

    drive(main, memory="300kB")


@pytest.mark.parametrize("room", [100_000, 2_000_000], ids=["in the map", "in the exchange"])
def test_a_disk_without_room(drive, spills, room):
    """Each partition gives 1.7 MB, all for one reducer. A limit on a file's size stands for a full disk."""

    def limit(_, size):
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))

    def main(mr):
        data = mr.cache(range(max(mr.workers, 2)))
        data.map(limit, room)
        try:
            with pytest.raises(OSError, match=f"cannot spill to {spills[0]} .*MPIMR_SPILL_DIR") as caught:
                data.map_reduce(rows, lambda key, values: len(values), partitions=1)
        finally:
            data.map(limit, resource.RLIM_INFINITY)
        assert caught.value.errno == errno.EFBIG
        assert sum(data.map(spills[1])) == 0
        assert data.map_reduce(rows, lambda key, values: len(values))[0] == 200 * data.partitions

    drive(main, memory="300kB")


def test_the_writes_of_a_spill_do_not_grow_with_the_square_of_the_input(drive, monkeypatch):
    """Each write costs a few Python calls, so their number stands for the time.

    Both sizes are past the most parts that one pass makes. Four times the keys then take four times the
    writes, and some for a further pass. Without that limit on the parts, they take 16 times or more.
    """
    pwrite = os.pwrite

    def counting_pwrite(*arguments):
        counting_pwrite.calls += 1
        return pwrite(*arguments)

    counting_pwrite.calls = 0
    monkeypatch.setattr(os, "pwrite", counting_pwrite)

    def main(mr):
        writes = []
        for size in 400_000, 1_600_000:
            data = mr.cache(np.random.default_rng(0).permutation(size), partitions=4)
            keys, sums = data.map_reduce(
                lambda keys: (keys, 2 * keys), mpimr.SUM, partitions=2, as_arrays=True
            )
            writes.append(sum(mr.on_workers(lambda: os.pwrite.calls)) - sum(writes))
            assert np.array_equal(keys, np.arange(size))
            assert np.array_equal(sums, 2 * keys)
        assert 3 < writes[1] / writes[0] < 10

    drive(main, memory="1MB")
