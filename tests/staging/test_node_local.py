"""``mpimr data`` and partition files. Ranks act as different hosts, each with a data root of its own."""

import os
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from oracles import link_pairs, word_counts

import mpimr
from mpimr import staging

pytestmark = [pytest.mark.mpi, pytest.mark.ranks_exactly(5)]

HOSTS = "abbcd"  # by rank: the driver's host has no worker, and b has two


@pytest.fixture
def roots(tmp_path, world, monkeypatch):
    """Give each rank a host and that host's data root, and return the folder of all the roots."""
    folder, host = Path(world.bcast(str(tmp_path))), HOSTS[world.rank]
    monkeypatch.setenv("MPIMR_HOST", host)
    monkeypatch.setenv("MPIMR_DATA_ROOT", str(folder / "hosts" / host))
    monkeypatch.setattr("mpimr.staging.put.ROUND_BYTES", 40_000)
    monkeypatch.setattr("mpimr.staging.collect.ROUND_BYTES", 40_000)
    return folder / "hosts"


def put(mr, source, folder="in", replicas=2, force=False, output=None):
    options = {"sources": [str(source)], "replicas": replicas, "force": force, "output": output}
    return staging.main(mr, "put", None, folder, **options)


def contents(folder):
    """The bytes of each file below ``folder``, by name, without mpimr's own metadata."""
    paths = (path for path in folder.rglob("*") if path.is_file() and ".mpimr" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def test_put_and_collect(drive, roots, write, tmp_path):
    @drive
    def main(mr):
        rng = np.random.default_rng(0)
        for number, size in enumerate([0, 100_000, 100_000, *[5000] * 10]):
            write(rng.bytes(size), f"source/part {number % 2}/{number}")
        originals = contents(tmp_path / "source")
        put(mr, tmp_path / "source", replicas=2)
        stored = [contents(roots / host / "in") for host in "abcd"]
        assert Counter(item for files in stored for item in files.items()) == dict.fromkeys(
            originals.items(), 2
        )
        assert [sum(map(len, files.values())) for files in stored] == [125_000] * 4
        put(mr, tmp_path / "source", "all/of it", replicas=None)
        assert [contents(roots / host / "all/of it") for host in "abcd"] == [originals] * 4
        for _ in range(2):
            staging.main(mr, "collect", None, "in", destination=tmp_path / "back")
            assert contents(tmp_path / "back") == originals
        assert not list(roots.glob("*/.mpimr/incoming*"))
        with pytest.raises(mpimr.InputError, match="--replicas 5 needs that many hosts"):
            put(mr, tmp_path / "source", replicas=5)


@pytest.mark.parametrize("schedule", ["static", "random", "dynamic"])
def test_tasks_run_where_their_files_are(drive, roots, write, tmp_path, schedule):
    @drive
    def main(mr):
        assert mr.hosts == list("bbcd")
        rows = np.arange(240.0).reshape(120, 2)
        for number, part in enumerate(np.split(rows, 6)):
            write("x,y\n" + "".join(f"{x},{y}\n" for x, y in part), f"source/{number}.csv")
            write(f"<a href=../{number % 2}.html>", f"source/pages/{number}.html")
        put(mr, tmp_path / "source", output=(listing := tmp_path / "in.pf"))
        links, text = link_pairs(tmp_path / "source"), b"\n".join(contents(tmp_path / "source").values())
        (tmp_path / "source").rename(tmp_path / "gone")

        def locate(_):
            return mpimr.task().source.startswith(os.environ["MPIMR_DATA_ROOT"]), os.environ["MPIMR_HOST"]

        table, lines, files = (
            mr.cache(reader(listing), partitions=count, schedule=schedule)
            for reader, count in ((mpimr.io.table, 20), (mpimr.io.text, 30), (mpimr.io.files, None))
        )
        for data in table, lines, files:
            is_local, hosts = zip(*data.map(locate), strict=True)
            assert all(is_local)
            assert schedule == "dynamic" or set(hosts) == set("bcd")
        assert np.concatenate(table.collect()).tolist() == rows.tolist()
        counted = mpimr.apps.wordcount(mr, listing)
        assert list(zip(counted.words, counted.counts, strict=True)) == word_counts(text.decode())
        index = mpimr.apps.reverse_index(mr, listing)
        assert list(zip(index.links, index.pages, strict=True)) == links
        put(mr, tmp_path / "gone", "again", output=tmp_path / "again.pf")
        assert len(mpimr.apps.reverse_index(mr, [listing, tmp_path / "again.pf"]).pages) == 2 * len(links)


def test_binary_tables(drive, roots, tmp_path):
    @drive
    def main(mr):
        import pyarrow.parquet

        rows = np.arange(20.0).reshape(10, 2)
        (source := tmp_path / "source").mkdir()
        for ending in ".npy", ".h5":
            mpimr.io.write_result(source / f"a{ending}", {"rows": rows})
        pyarrow.parquet.write_table(pyarrow.table(list(rows.T), ["0", "1"]), source / "a.parquet")
        put(mr, source, output=tmp_path / "in.pf")
        data = mr.cache(mpimr.io.table(tmp_path / "in.pf"), partitions=9)
        assert np.concatenate(data.collect()).tolist() == rows.tolist() * 3


def test_a_file_that_no_worker_can_reach(drive, roots, write, tmp_path):
    @drive
    def main(mr):
        put(mr, write("text", "only.txt"), replicas=1, output=tmp_path / "in.pf")
        with pytest.raises(
            mpimr.InputError, match=r"only\.txt: is only on a, but the workers run on b, c, d"
        ):
            mr.cache(mpimr.io.text(tmp_path / "in.pf"))


def test_a_changed_copy_is_noticed_and_replaced(drive, roots, write, tmp_path):
    @drive
    def main(mr):
        source, listing = write("sound", "a.txt"), tmp_path / "in.pf"
        put(mr, source)
        (roots / "a/in/a.txt").write_text("found")
        with pytest.warns(mpimr.MpimrWarning, match=r"in/a\.txt on a has changed"):
            summary = staging.main(mr, "partition-file", None, "in", output=listing)
        assert summary["files"] == [{"name": "a.txt", "hosts": ["b"]}]
        (roots / "b/in/a.txt").write_text("found")
        with pytest.raises(mpimr.InputError, match="no intact copy is left"):
            staging.main(mr, "partition-file", None, "in", output=listing)
        with pytest.warns(mpimr.MpimrWarning) as warnings:
            staging.main(mr, "collect", None, "in", destination=tmp_path / "back")
        assert contents(tmp_path / "back") == {"a.txt": b"found"}
        assert any("in/a.txt on b has changed" in str(warning.message) for warning in warnings)
        with pytest.raises(mpimr.InputError, match="or has changed it; --force"):
            put(mr, source)
        put(mr, source, force=True)
        assert list(contents(roots).values()) == [b"sound"] * 2

        source.write_text("newer")
        with pytest.raises(mpimr.InputError, match=r"has another file called a\.txt"):
            put(mr, source)
        put(mr, source, replicas=1, force=True)
        assert list(contents(roots).values()) == [b"newer"] * 2
        (roots / "b/in/a.txt").unlink()
        with pytest.raises(mpimr.InputError, match="No such file or directory on b"):
            mr.cache(mpimr.io.text(listing))


def test_a_copy_that_is_damaged_on_the_way(drive, roots, write, monkeypatch):
    from mpimr.staging import put as module

    chunks = module._chunks
    monkeypatch.setattr(
        module, "_chunks", lambda *file: (chunk._replace(data=chunk.data.upper()) for chunk in chunks(*file))
    )

    @drive
    def main(mr):
        with pytest.raises(OSError, match=r"on b: a\.txt: the copy does not match its checksum"):
            put(mr, write("text", "a.txt"))
        assert [path for path in roots.rglob("*") if path.is_file()] == []


def test_collect_keeps_every_hosts_file(drive, roots, tmp_path):
    @drive
    def main(mr):
        staging.main(mr, "mkdir", None, "out")
        for host, content in zip("abcd", ["one", "two", "two", "three"], strict=True):
            (roots / host / "out/log.txt.gz").write_text(content)
        back = tmp_path / "back"
        staging.main(mr, "collect", None, "out", destination=back)
        expected = {"log.a.txt.gz": b"one", "log.b.txt.gz": b"two", "log.d.txt.gz": b"three"}
        assert contents(back) == expected
        (roots / "a/out/log.txt.gz").write_text("later")
        with pytest.raises(mpimr.InputError, match="will not be overwritten"):
            staging.main(mr, "collect", None, "out", destination=back)
        (roots / "c/out/log.a.txt.gz").write_text("a rival for the name")
        with pytest.raises(mpimr.InputError, match="two different files"):
            staging.main(mr, "collect", None, "out", destination=tmp_path / "other")
        with pytest.raises(mpimr.InputError, match="lies in the data root"):
            staging.main(mr, "collect", None, "out", destination=roots / "a/out/all")
        assert contents(back) == expected


def test_rmdir_stays_below_its_own_root(drive, roots, write, tmp_path):
    @drive
    def main(mr):
        outside = write("precious", "outside/keep/file").parents[1]
        for folder in "old/sub", "older":
            put(mr, outside, folder, replicas=None)
        (roots / "c/old/link").symlink_to(outside)
        (roots / "d/older/sub").symlink_to(outside)
        (roots / "b/older/sub").mkdir()
        for root, folder, message in [
            *(
                (None, name, "below the data root")
                for name in (".", "", "..", "old/../..", str(outside), ".mpimr")
            ),
            (None, "older/sub", "on d: .* is a symbolic link"),
            (None, "older/sub/keep", "is a symbolic link"),
            ("$NOT_SET_ANYWHERE/x", "old", r"names \$NOT_SET_ANYWHERE, which is not set"),
            (None, "missing", "no such folder on a, b, c, d"),
            (str(outside), "keep", "was not made by mpimr data"),
        ]:
            with pytest.raises(mpimr.InputError, match=message):
                staging.main(mr, "rmdir", root, folder)
        assert (roots / "b/older/sub").exists()
        with pytest.raises(mpimr.InputError, match="was not made by mpimr data"):
            staging.main(mr, "mkdir", str(outside), "new")
        staging.main(mr, "rmdir", None, "old")
        assert sorted(path.name for path in roots.glob("*/old*")) == ["older"] * 4
        assert contents(outside) == {"keep/file": b"precious"}
