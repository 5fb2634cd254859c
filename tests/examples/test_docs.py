"""The manual's examples run and print what it says, its links lead somewhere, and its lists are complete."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
from harness import ROOT, in_process
from typer.main import get_command

import mpimr
from mpimr.cli import app

DOCS = ROOT / "docs"
README = ROOT / "README.md"
PAGES = [README, *sorted(DOCS.rglob("*.md"))]
HOW_TO_PAGES = [page for page in PAGES if page.parent.name in ("writing", "running", "applications")]

EXAMPLE = re.compile(
    r"^```(?P<language>python|sh)\n(?P<code>(?s:.*?))^```\n"
    r"(?:\n.*prints:\n\n```text\n(?P<output>(?s:.*?))^```)?",
    re.MULTILINE,
)
# Commands that install or test mpimr, and so cannot run inside a test.
NOT_RUN = ("python3 -m venv", "source ", "pip ", "module ", "make ", ".venv/bin/python ")
# Commands that make the input of an example.
RUN_BY_THE_SHELL = ("mkdir ", "echo ", "printf ")
# These take long, and have tests of their own. Here only their options are checked.
ONLY_PARSED = [["bench", "share"], ["bench", "model"]]


def page_name(page):
    return str(page.relative_to(ROOT))


@pytest.fixture
def in_a_clone(tmp_path, monkeypatch):
    """Work in a copy of the files that the examples name. ``big.npy`` stands for the reader's own data."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPIMR_WORKERS", "0")
    monkeypatch.setenv("MPIMR_DATA_ROOT", str(tmp_path / "root"))
    for directory in "data", "jobs", "docs":
        shutil.copytree(ROOT / directory, directory)
    shutil.copy(README, ".")
    np.save("big.npy", np.random.default_rng(0).random((300, 3)))


def run_mpimr(words):
    if words[0] == "submit" and "--dry-run" not in words:
        words = ["submit", "--dry-run", *words[1:]]
    if words[:2] in ONLY_PARSED:
        get_command(app).commands["bench"].commands[words[1]].make_context(words[1], words[2:])
        return
    with mock.patch.object(sys, "argv", ["mpimr", *words]):
        in_process(*words)


def run_command(line):
    """Run one line of a shell example in this process, without the launcher that may stand before it."""
    words = shlex.split(line, comments=True)
    if line.startswith(NOT_RUN):
        return
    if line.startswith(RUN_BY_THE_SHELL):
        subprocess.run(line, shell=True, check=True)
    elif "mpimr" in words:
        run_mpimr(words[words.index("mpimr") + 1 :])
    else:
        assert "python" in words, f"this test does not know how to run: {line}"
        with mock.patch.object(sys, "argv", words[words.index("python") + 1 :]):
            runpy.run_path(sys.argv[0], run_name="__main__")


@pytest.mark.ranks
@pytest.mark.filterwarnings("error::mpimr.MpimrWarning")
@pytest.mark.usefixtures("in_a_clone")
@pytest.mark.parametrize("page", [page for page in PAGES if EXAMPLE.search(page.read_text())], ids=page_name)
def test_examples(page, capfd, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))  # mpimr run adds the script's directory
    namespace = {"__name__": "__main__"}
    for example in EXAMPLE.finditer(page.read_text()):
        code = example["code"]
        capfd.readouterr()
        if example["language"] == "sh":
            for line in code.splitlines():
                run_command(line)
        elif script := re.match(r"# (\w+\.py)\n", code):
            with open(script[1], "w") as file:
                file.write(code)
        else:
            exec(code, namespace)
        if example["output"] is not None:
            assert capfd.readouterr().out == example["output"]


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_every_stated_output_is_checked(page):
    text = page.read_text()
    checked = [example for example in EXAMPLE.finditer(text) if example["output"] is not None]
    assert len(checked) == text.count("prints:\n\n```")


@pytest.mark.parametrize("page", HOW_TO_PAGES, ids=page_name)
def test_a_how_to_page_opens_with_an_example(page):
    assert EXAMPLE.search(page.read_text().split("\n## ")[0])


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
    assert page == README or f"({page_name(page)})" in README.read_text()


def test_the_reference_lists_every_command_and_setting():
    commands = (DOCS / "reference/command-line.md").read_text()
    visible = [name for name, command in get_command(app).commands.items() if not command.hidden]
    assert [name for name in visible if f"`mpimr {name}`" not in commands] == []

    settings = (DOCS / "reference/settings.md").read_text()
    _, *arguments = inspect.signature(mpimr.run).parameters
    assert [name for name in arguments if f"`{name}`" not in settings] == []
