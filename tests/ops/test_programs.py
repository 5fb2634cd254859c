"""External programs as tasks."""

import os
import sys

import pytest

import mpimr
from mpimr import Program

pytestmark = pytest.mark.mpi


def python(code, *arguments):
    return Program(sys.executable, "-S", "-c", f"import sys\n{code}", *arguments)


def test_as_a_map(drive, write, tmp_path):
    @drive
    def main(mr):
        names = ["$(touch trap); a b.txt", "-n", "plain"]
        paths = [write(f"{name}\n", f"in/{name}") for name in names]
        data = mr.cache(mpimr.io.files(tmp_path / "in"))
        assert data.map(Program("cat")) == [f"{name}\n" for name in names]
        echo = python("print(*sys.argv[1:], sep='|', end='')", "*", "{}", "last")
        assert data.map(echo, 0.5, scatter="abc") == [
            f"*|{p}|last|{c}|0.5" for p, c in zip(paths, "abc", strict=True)
        ]
        assert not os.path.exists("trap")

        blocks = mr.cache(["é\n", b"\xff"]).map(python("print(sys.argv[1], open(sys.argv[1], 'rb').read())"))
        assert [line.split()[1] for line in blocks] == [r"b'\xc3\xa9\n'", r"b'\xff'"]
        assert not any(os.path.exists(line.split()[0]) for line in blocks)


def test_as_map_and_reduce(drive, write):
    @drive
    def main(mr):
        data = mr.cache(mpimr.io.text(write("b\t1\na\t2\nb\t3\nc\n" * 2, "pairs.txt")), partitions=3)
        assert data.map_reduce(Program("cat"), Program("sort", "-r")) == {
            "a": "2\n2",
            "b": "3\n3\n1\n1",
            "c": "\n",
        }
        joined = python("print(sys.argv[1], open(sys.argv[2]).read().split('\\n'))", "{key}")
        assert mr.cache([1, 2]).map_reduce(lambda n: {7: (n, "x")}, joined) == {7: r"7 ['1\tx', '2\tx', '']"}


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (
            python("sys.stderr.write('out of cheese'); sys.exit(3)"),
            "status 3; its standard error:\nout of cheese",
        ),
        (python("import os; os.kill(os.getpid(), 9)"), "killed by signal 9"),
        (Program("wc -l"), "cannot run 'wc -l': No such file.*each argument apart"),
    ],
    ids=["status", "signal", "missing"],
)
def test_failures(drive, program, message):
    @drive
    def main(mr):
        data = mr.cache(["text"])
        with pytest.raises(mpimr.TaskError, match=f"(?s)partition 0 failed.*{message}"):
            data.map(program)
        with pytest.raises(mpimr.TaskError, match=f"(?s)reducer 0 failed.*{message}.*the key 'text'"):
            data.map_reduce(lambda text: {text: 1}, program)
