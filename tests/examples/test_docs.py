"""The manual's examples run, its links lead somewhere, and its reference is that of the code."""

import re
import runpy
import shlex
import shutil
import sys

import numpy as np
import pytest
from harness import ROOT, in_process
from PIL import Image

pytestmark = pytest.mark.ranks

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These take long, and have tests of their own. Here only their options are checked.
ONLY_PARSED = [["bench", "share"], ["bench", "model"]]


def examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


@pytest.fixture
def readers_files(tmp_path, write, monkeypatch):
    """A folder with the samples, and with something for each file that the examples name as the reader's."""
    import pyarrow.parquet

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPIMR_WORKERS", "0")
    monkeypatch.setenv("MPIMR_DATA_ROOT", str(tmp_path / "root"))
    shutil.copytree(ROOT / "data", "data")
    shutil.copy(ROOT / "README.md", ".")
    shutil.copy("data/blobs.csv", "points.csv")
    rows = np.random.default_rng(0).random((300, 3))
    for name, array in {"big": rows, "a": rows, "b": rows.T}.items():
        np.save(name, array)
    pyarrow.parquet.write_table(pyarrow.table(list(rows.T.copy()), list("xyz")), "big.parquet")
    texts = {"books/a.txt": "one two", "site/a.html": '<a href="b">', "keys.txt": "one", "secrets.txt": "tsj"}
    for name, text in texts.items():
        write(text, name)
    Image.new("RGB", (3, 3)).save(write("", "photos/a.png"))


@pytest.mark.usefixtures("readers_files")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("mpimr[ .]", str(examples(page)))],
    ids=lambda page: page.name,
)
def test_examples(page, monkeypatch):
    """Commands run here, without the launcher that may stand before them."""
    from typer.main import get_command

    from mpimr.cli import app

    scope = {"__name__": "__main__"}
    for language, text in examples(page):
        if language == "python":
            exec(text, scope)
            continue
        for line in (shlex.split(line, comments=True) for line in text.splitlines()):
            if "mpimr" not in line:
                continue
            words = [word for word in line[line.index("mpimr") + 1 :] if word != "..."] + [
                "points.csv",
                "-k2",
            ] * ("..." in line)
            if "--replicas" in words:  # there is one host
                words[words.index("--replicas") + 1] = "1"
            words[1:1] = ["--dry-run"] * (words[0] == "submit")
            monkeypatch.setattr(sys, "argv", ["mpimr", *words])
            if words[:2] in ONLY_PARSED:
                get_command(app).commands["bench"].commands[words[1]].make_context(words[1], words[2:])
            else:
                in_process(*words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert page.name == "README.md" or f"(docs/{page.name})" in PAGES[0].read_text()


def test_the_reference_is_current():
    page = runpy.run_path(ROOT / "docs/make_reference.py")["page"]
    assert "\n".join(page()) + "\n" == (ROOT / "docs/reference.md").read_text(), "run make reference"
