"""Checkpoints of every format resume, and the present format holds nothing private."""

import json
import pickletools
import re
import shutil
import zipfile
from functools import cache, partial
from pathlib import Path

import h5py
import pytest
from harness import ROOT
from numpy.testing import assert_allclose

import mpimr

HERE = Path(__file__).parent
with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(HERE)
    import checkpointed_runs as runs

FORMATS = [1, 2]


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runs.write_inputs()


def unpack(version, name):
    with zipfile.ZipFile(HERE / f"checkpoints-{version}.zip") as archive:
        archive.extractall(members=[path for path in archive.namelist() if path.startswith(f"{name}/")])
    return Path(name)


def count_steps(run, limit=None, **options):
    counter = runs.StepCounter(limit)
    result = mpimr.run(partial(runs.counting, run, counter), workers=0, quiet=True, **options)
    return result, counter.count


@cache
def uninterrupted(name):
    return count_steps(runs.RUNS[name][0])


def assert_same(ours, expected):
    if isinstance(expected, dict):
        assert ours.keys() == expected.keys()
        assert_same([ours[key] for key in expected], list(expected.values()))
    elif isinstance(expected, list | tuple):
        for pair in zip(ours, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, str | None):
        assert ours == expected
    else:
        assert_allclose(ours, expected, rtol=1e-7, atol=1e-9)


def private_names(directory):
    """All in a checkpoint that ties it to mpimr's private code, or to a version of Python."""
    source = "".join(path.read_text() for path in (ROOT / "src" / "mpimr").rglob("*.py"))
    identifiers = set(re.findall(r"(?:def |class |self\.|^ {4})(_[A-Za-z]\w*)", source, re.MULTILINE))
    packages = mpimr, mpimr.io, mpimr.apps
    public = {f"{package.__name__}.{name}" for package in packages for name in package.__all__}
    with h5py.File(directory / "checkpoint.h5") as file:
        pickles, contents = file["pickles"][:].tobytes(), file["contents"][:].tobytes().decode()
    found, words, entries = [], re.findall(r"[\w.]+", contents), json.loads(contents)
    for entry in entries:
        entries += entry["inner"]
        for value in entry["values"].values():
            for _, argument, _ in pickletools.genops(pickles[slice(*value["pickle"])]):
                if isinstance(argument, str):
                    words.append(argument)
                elif isinstance(argument, bytes) and b"checkpointed_runs.py" in argument:
                    found.append("marshalled code")
    found += [word for word in words if word.startswith("mpimr.") and word not in public]
    return found + [word for word in words if word in identifiers or word in ("CodeType", "marshal")]


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize("name", runs.RUNS)
def test_a_saved_run_resumes(name, version):
    run, stop = runs.RUNS[name]
    expected, total = uninterrupted(name)
    directory = unpack(version, name)
    blocks = {path: path.stat().st_ino for path in directory.glob("*/block*")}
    result, steps = count_steps(run, checkpoint=directory)
    assert_same(result, expected)
    assert steps == total - (stop or 0)
    if "swg" in name:  # a block that is aligned again is a new file
        assert blocks
        assert {path: path.stat().st_ino for path in blocks} == blocks
        assert len(list(directory.glob("*/block*"))) == 6
    if steps:
        assert private_names(directory) == []
    again, steps = count_steps(run, checkpoint=directory)
    assert_same(again, expected)
    assert steps == 0


@pytest.mark.parametrize("name", ["jobs_then_loop", "anneal", "job_in_a_loop", "own_partitioner"])
def test_a_run_of_format_1_can_be_stopped_again(name):
    run, stop = runs.RUNS[name]
    expected, total = uninterrupted(name)
    options = {"checkpoint": unpack(1, name), "checkpoint_every": 1}
    for limit in 0, 1:
        with pytest.raises(runs.StopError):
            count_steps(run, limit, **options)
    result, steps = count_steps(run, **options)
    assert_same(result, expected)
    assert steps == total - stop - 1


@pytest.mark.parametrize("name", [name for name in runs.RUNS if not name.endswith("on_ranks")])
def test_a_new_checkpoint_holds_nothing_private(name):
    runs.save_midway(name, Path("saved"))
    assert private_names(Path("saved")) == []


def test_the_scan_finds_what_format_1_held():
    found = private_names(unpack(1, "own_partitioner")) + private_names(unpack(1, "pagerank_of_file"))
    assert {"marshalled code", "mpimr.runtime.shuffle.spec", "mpimr.apps._pagerank.run"} <= set(found)


@pytest.mark.parametrize("version", FORMATS)
@pytest.mark.parametrize(
    ("name", "change", "difference"),
    [
        ("kmeans", {"points": "other.csv"}, "file 1 of input 1 was points.csv"),
        ("kmeans", {"k": 5}, "k was 4, and is now 5"),
        ("kmeans", {"seed": 1}, "seed was 0, and is now 1"),
        ("kmeans_from_centers", {"init": runs.POINTS[1:5]}, "init .* has other values"),
        ("anneal", {"points": runs.POINTS + 1}, "input 1 .* has other values"),
        ("anneal", {"cooling": 0.7}, "cooling was 0.6"),
        ("pagerank_of_file", {"graph": "other_links.csv"}, "file 1 of input 1 was links.csv"),
        (
            "pagerank_of_file",
            {"graph": mpimr.io.graph("links.csv", undirected=True)},
            "undirected of input 1",
        ),
        ("pagerank_of_file", {"damping": 0.5}, "damping was 0.85"),
        ("pagerank_of_array", {"graph": runs.LINKS[:, ::-1]}, "personalize|input 1"),
        ("mds", {"weights": runs.WEIGHTS}, "weights|input 2"),
        ("mds", {"dims": 3}, "dims was 2"),
        ("mds_with_weights", {"weights": None}, "weights|input"),
        ("mds_with_weights", {"weights": runs.WEIGHTS + 1}, "input 2 .* has other values"),
        ("mds_of_points_with_weights", {"weights": runs.WEIGHTS + 1}, "input 2 .* has other values"),
        ("mds_with_missing", {"distances": runs.DISTANCES}, "input 1 .* has other values"),
        ("swg", {"gap_open": 10}, "gap_open was 16"),
        ("swg", {"matrix": "blosum62"}, "matrix was"),
        ("readers", {"encoding": "utf-8"}, "encodings of input 2"),
        ("replayed", {"rate": 0.25}, "rate was 0.5"),
        ("jobs_then_loop", {"scale": 3.0}, "derived data set"),
        ("data_sets", {"rows": runs.POINTS[1:]}, "input 1 was"),
    ],
)
def test_another_run_is_refused(name, change, difference, version):
    directory = unpack(version, name)
    shutil.copy(directory / "checkpoint.h5", "before.h5")
    with pytest.raises(mpimr.InputError, match=f"of another run: .*({difference})"):
        count_steps(partial(runs.RUNS[name][0], **change), checkpoint=directory)
    assert (directory / "checkpoint.h5").read_bytes() == Path("before.h5").read_bytes()


@pytest.mark.parametrize("version", FORMATS)
def test_a_matrix_of_distances_is_not_taken_for_points(version):
    run = partial(runs.mds, distances=mpimr.io.distances("distances.csv"), points=True)
    with pytest.raises(mpimr.InputError, match=r"of another run: points"):
        count_steps(run, checkpoint=unpack(version, "mds"))
