"""Names from the input stay text wherever they are shown, and output never replaces input."""

import csv

import numpy as np
import pytest
from harness import in_process

import mpimr

NAMES = ["=1+1", " @SUM(A1)", "-2+3", "\x1b[2J", r"$\frac{$", "+cmd|x"]


def quoted(names):
    return ",".join(f'"{name}"' for name in names)


TABLE = quoted(NAMES[::-1][1:3]) + "\n1,2\n2,5\n4,5\n"
JOBS = {
    "kmeans": (TABLE, "-k", 2, "--centers", "centers.csv"),
    "pca": (quoted(NAMES) + "\n1,2,3,4,5,7\n2,5,1,1,1,0\n",),
    "linreg": (TABLE, "--target", 1),
    "pagerank": ("from,to\n" + "".join(quoted([name, "a"]) + "\n" for name in NAMES),),
    "mds": (quoted(NAMES) + "\n" + "\n".join(",".join(map(str, row)) for row in 1 - np.eye(6)),),
    "swg": ("".join(f">{name}\nACGT\n" for name in NAMES),),
    "string-match": ("\n".join(NAMES), "--encrypted", "in \x1b]0;é\a.TXT", "--shift", 0),
    "reverse-index": ("".join(f'<a href="{name}">' for name in NAMES), "--raw"),
}


@pytest.mark.parametrize("job", JOBS)
def test_names_stay_text(write, tmp_path, monkeypatch, capsys, job):
    monkeypatch.chdir(tmp_path)
    content, *options = JOBS[job]
    in_process(job, write(content, "in \x1b]0;é\a.TXT"), *options, "-o", "out\x1b.csv", "--plot", "p.svg")
    assert "".join(capsys.readouterr()).replace("\n", "").isprintable()
    for path in tmp_path.glob("*.csv"):
        with open(path, newline="") as file:
            cells = [cell for row in csv.reader(file) for cell in row if cell.strip()[:1] in tuple("=+-@")]
        assert np.isfinite(np.array(cells, float)).all()  # only numbers may start so
    assert "\x1b" not in (tmp_path / "p.svg").read_text()  # and drawing it would fail on the formula


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("option", "name"), [("-o", "in.csv"), ("--plot", "in.svg")])
def test_output_never_replaces_input(write, tmp_path, monkeypatch, job, option, name):
    monkeypatch.chdir(tmp_path)
    content, *options = JOBS[job]
    write(content, "in \x1b]0;é\a.TXT")
    (tmp_path / f"link-{name}").symlink_to(path := write(content, name))
    with pytest.raises(mpimr.InputError, match="is an input of this run"):
        in_process(job, path, *options, option, f"link-{name}")
    assert path.read_text() == content
