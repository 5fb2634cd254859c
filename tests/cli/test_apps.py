"""PageRank, alignment, scaling and annealing, from the command line and as scripts."""

import csv
import json

import h5py
import numpy as np
import pytest
from harness import MPIMR, PYTHON, ROOT, Command, launcher, succeed
from numpy.testing import assert_allclose

import mpimr

pytestmark = pytest.mark.ranks

REPEATS, LINKS = ROOT / "data" / "repeats.fa", ROOT / "data" / "links.csv"


def finds_the_families(names, labels):
    return len(set(zip((name[0] for name in names), labels, strict=True))) == len(set(labels)) == 3


def test_pagerank_and_its_script(tmp_path):
    import networkx

    web = networkx.DiGraph(np.loadtxt(LINKS, int, delimiter=",", skiprows=1).tolist())
    expected = networkx.pagerank(web, tol=1e-15, max_iter=1000)
    words = "pagerank", LINKS, "-o", "out.h5", "--plot", "p.svg", "--json", "--top", 2
    summary = json.loads(succeed(*launcher(3), *MPIMR, *words, cwd=tmp_path).out)
    assert_allclose(summary["ranks"], sorted(expected.values())[:-3:-1], rtol=1e-6)
    with h5py.File(tmp_path / "out.h5") as file:
        assert (file["ids"][:].tolist(), file.attrs["iterations"]) == (
            sorted(expected),
            summary["iterations"],
        )
        assert_allclose(file["ranks"], [expected[page] for page in sorted(expected)], rtol=1e-6)
    assert f"PageRank of {len(web):,} pages" in (tmp_path / "p.svg").read_text()

    printed = succeed(*PYTHON, "jobs/pagerank.py", LINKS, cwd=ROOT, env={"MPIMR_WORKERS": "2"}).out
    pages, ranks = np.array(printed.split(), float).reshape(10, 2).T
    assert_allclose(ranks, [expected[page] for page in pages], rtol=1e-6)
    assert_allclose(ranks, sorted(expected.values())[:-11:-1], rtol=1e-6)


def test_personalised_ranks_of_names(write, tmp_path):
    graph = write("source,target\n=a,b\x1b\nb\x1b,=a\nc,=a\n")
    done = succeed(
        *MPIMR, "pagerank", graph, "--from", "=a", "--damping", 0.5, "-o", "r.csv", "-w", 0, cwd=tmp_path
    )
    assert [line.split() for line in done.out.splitlines()[-3:]] == [
        ["0.666667", "=a"],
        ["0.333333", r"b\x1b"],
        ["0", "c"],
    ]
    assert (tmp_path / "r.csv").read_text().startswith('ids,ranks\n"\'=a",0.66666666')


@pytest.mark.slow
def test_from_sequences_to_clusters_by_files(tmp_path):
    def run(*words):
        return succeed(*MPIMR, *words, cwd=tmp_path).out

    summary = json.loads(run("swg", REPEATS, "-o", "d.h5", "--scores", "--plot", "d.png", "--json", "-w", 2))
    assert "items       90" in run("mds", "d.h5", "--dims", 3, "-o", "map.h5", "-w", 0)
    run("anneal", "map.h5", "-k", 3, "-o", "clusters.h5", "--plot", "a.png", "-w", 0)
    run("mds", "d.h5", "--clusters", "clusters.h5", "--plot", "map.svg", "-o", "map.csv", "-w", 0)
    with (
        h5py.File(tmp_path / "d.h5") as d,
        h5py.File(tmp_path / "map.h5") as mapped,
        h5py.File(tmp_path / "clusters.h5") as clusters,
    ):
        assert summary["mean"] == pytest.approx(d["distances"][:].sum() / (90 * 89))
        places = mapped["coordinates"][:]
        errors = np.linalg.norm(places[:, None] - places, axis=2) - d["distances"]
        assert mapped.attrs["stress"] == pytest.approx((errors**2).sum() / 2)
        assert finds_the_families(mapped["names"].asstr(), clusters["labels"][:])
    assert (tmp_path / "map.csv").read_text().startswith('names,coordinates_0,coordinates_1\n"a0",')
    assert "cluster" in (tmp_path / "map.svg").read_text()


def test_a_map_of_points_is_read_back_without_its_row_numbers(write, tmp_path):
    succeed(*MPIMR, "mds", write("x,y\n0,0\n3,4\n6,8\n"), "--points", "-o", "map.csv", "-w", 0, cwd=tmp_path)
    assert_allclose(np.abs(mpimr.io.table(tmp_path / "map.csv").read()), [[5, 0], [0, 0], [5, 0]], atol=1e-3)


def test_the_pipeline(tmp_path):
    succeed(*launcher(3), *PYTHON, ROOT / "jobs/alu_pipeline.py", REPEATS, 3, "out", cwd=tmp_path)
    with open(tmp_path / "out.csv") as file:
        names, labels, *_ = zip(*list(csv.reader(file))[1:], strict=True)
    assert finds_the_families(names, labels)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["pagerank", "a.csv", "-o", "a.csv"], "is an input of this run"),
        (["swg", "a.csv"], "is not FASTA or FASTQ"),
        (["mds", "a.csv"], "for a table of points, give --points"),
    ],
)
def test_one_line_errors(write, tmp_path, words, message):
    write("x,y\n1,2\n3,4\n5,6\n", "a.csv")
    done = Command(*MPIMR, *words, "-w", 0, cwd=tmp_path).finish()
    assert (done.status, done.out, len(done.err.splitlines())) == (2, "", 1)
    assert message in done.err
