"""The text jobs and the data tool, from the command line."""

import json
import os
import shutil
import subprocess

import h5py
import pytest
from harness import MPIMR, ROOT, Command, launcher, succeed
from oracles import encrypted, word_counts

pytestmark = pytest.mark.ranks


def datasets(path):
    with h5py.File(path) as file:
        assert file.attrs["format_version"] == 1
        return {
            name: (item.asstr() if item.dtype == object else item)[:].tolist() for name, item in file.items()
        }


def test_wordcount(tmp_path):
    expected = word_counts((ROOT / "README.md").read_text())
    options = (
        "-o",
        "out.h5",
        "--json",
        "--top",
        3,
        "--partitions",
        9,
        "--memory",
        "20kB",
        "--schedule",
        "dynamic",
    )
    done = succeed(*launcher(3), *MPIMR, "wordcount", ROOT / "README.md", *options, cwd=tmp_path)
    words, counts = map(list, zip(*expected, strict=True))
    assert datasets(tmp_path / "out.h5") == {"words": words, "counts": counts}
    summary = json.loads(done.out)
    assert (summary["words"], summary["counts"], summary["total"]) == (words[:3], counts[:3], sum(counts))
    assert (summary["distinct"], summary["partitions"], summary["workers"]) == (len(words), 9, 2)


def test_the_summary_and_the_other_outputs(write, tmp_path):
    keys, secret = (
        write("=é\n\x1b[2J$x$\n=é\nno\n", "keys"),
        write(encrypted(["=é", "\x1b[2J$x$"], 1), "secret"),
    )
    options = "--encrypted", secret, "--shift", 1, "-o", "out.csv", "--plot", "p.svg", "-w", 0
    done = succeed(*MPIMR, "string-match", keys, *options, cwd=tmp_path)
    assert [" ".join(line.split()) for line in done.out.splitlines()] == [
        *("matches 3", "distinct 2", "wrote out.csv", "wrote p.svg", ""),
        *("2 =é", r"1 \x1b[2J$x$"),
    ]
    assert (tmp_path / "out.csv").read_text() == 'words,counts\n"\'=é",2\n"\x1b[2J$x$",1\n'
    assert "2 of the encrypted lines found" in (tmp_path / "p.svg").read_text()


def test_reverse_index(write, tmp_path):
    (
        write("<a href=b.html#1><a href=../c.html>", "site/sub/a.html"),
        write("<a href=b.html>", "site/sub/b.html"),
    )
    done = succeed(*MPIMR, "reverse-index", "site", "-o", "out.h5", "--plot", "p.png", "--json", cwd=tmp_path)
    assert datasets(tmp_path / "out.h5") == {
        "links": ["c.html", "sub/b.html", "sub/b.html"],
        "pages": ["sub/a.html", "sub/a.html", "sub/b.html"],
    }
    summary = json.loads(done.out)
    assert (summary["links"], summary["counts"], summary["files"]) == (["sub/b.html", "c.html"], [2, 1], 2)


@pytest.mark.slow(after=2)
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["wordcount", "old.txt"], 2, "old.txt, offset 3: byte 0xe9 is not valid utf-8; name the encoding"),
        (["wordcount", "a.csv", "-o", "a.csv"], 2, "is an input of this run"),
        (["wordcount", "a.csv", "--memory", "200"], 2, "such as 200MB"),
        (["wordcount", "a.csv", "--memory", "1kB"], 1, "the shuffle cannot spill to"),
        (["string-match", "a.csv", "--encrypted", "none"], 2, "none: no such file"),
        (["reverse-index", "."], 2, "holds no file that ends in .html"),
    ],
    ids=["encoding", "overwrite", "size", "spill", "missing", "no pages"],
)
def test_one_line_errors(write, tmp_path, words, status, message):
    write(b"caf\xe9 au lait", "old.txt"), write((ROOT / "README.md").read_bytes(), "a.csv")
    done = Command(*MPIMR, *words, "-w", 1, cwd=tmp_path, env={"MPIMR_SPILL_DIR": "no/folder"}).finish()
    assert (done.status, done.out, len(done.err.splitlines())) == (status, "", 1)
    assert message in done.err


@pytest.mark.slow
def test_hosts_that_share_no_files(write, tmp_path):
    """Each rank has a host name and a disk of its own, and only the first can see the source."""
    if (
        not shutil.which("unshare")
        or subprocess.run(["unshare", "-um", "true"], capture_output=True).returncode
    ):
        pytest.skip("this machine lacks the right to make namespaces")
    enter = write(
        """
        hostname "$1" && mount --bind "$1" disk || exit
        if [ "$2" != 0 ]; then mount --bind empty home || exit; fi
        shift 2 && exec "$@"
        """,
        "enter.sh",
    )
    for name in "alpha", "beta", "gamma", "disk", "empty":
        (tmp_path / name).mkdir()
    texts = {f"{number}.txt": f"one {'two ' * number}\n" for number in range(6)}
    for name, text in texts.items():
        write(text, f"home/books/{name}")

    def on_hosts(*words, hosts=("alpha", "alpha", "beta", "gamma")):
        ranks = [
            [":", "-n", 1, "unshare", "-um", "sh", enter, host, rank, *MPIMR, *words]
            for rank, host in enumerate(hosts)
        ]
        line = [launcher(1)[0], *(word for rank in ranks for word in rank)]
        return succeed(line[0], *line[2:], cwd=tmp_path, env={"MPIMR_DATA_ROOT": str(tmp_path / "disk")}).out

    assert "on gamma: 4" in on_hosts("data", "put", "home/books", "in", "--replicas", 2)
    on_hosts("data", "partition-file", "in", "-o", "home/in.pf")
    assert [len(os.listdir(tmp_path / host / "in")) for host in ("alpha", "beta", "gamma")] == [4, 4, 4]
    without_gamma = on_hosts("wordcount", "home/in.pf", "--json", hosts=("alpha", "alpha", "beta"))
    assert (json.loads(without_gamma)["words"], json.loads(without_gamma)["counts"]) == (
        ["two", "one"],
        [15, 6],
    )
    on_hosts("data", "collect", "in", "home/back")
    assert {path.name: path.read_text() for path in (tmp_path / "home/back").iterdir()} == texts
    assert on_hosts("data", "rmdir", "in").count("removed") == 3
    assert not list(tmp_path.glob("*/in"))
