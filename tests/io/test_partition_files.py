import pytest
from harness import ROOT

import mpimr
from mpimr.io.partition_file import read_partition_file, write_partition_file

FORMAT_1 = [
    (("alpha", "/scratch/corpus/./a.txt"), ("beta", "/local/corpus/./a.txt")),
    (("beta", '/local/corpus/./sub/b, "ü".txt'),),
]


def copies(path):
    return [file.copies for file in read_partition_file(str(path))]


def test_format_version_1_opens_whole():
    """The file must never be remade."""
    assert copies(ROOT / "tests/formats/corpus-1.pf") == FORMAT_1


def test_any_name_survives(tmp_path):
    files = [*FORMAT_1, (("h", "/a\nb \udcff "), ("h", "/c\rr"))]
    write_partition_file(tmp_path / "a.pf", files)
    assert copies(tmp_path / "a.pf") == files


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_one_written_by_hand(write, monkeypatch, encoding):
    path = write(
        "10, b, /z, 0\r\n\r\n# a comment\r\n2,b.example,/y,2\r\n2,a,/x,1\r\n".encode(encoding), "a.pf"
    )
    assert copies(path) == [(("a", "/x"), ("b.example", "/y")), (("b", "/z"),)]
    for host, expected in ("B", "/y"), ("a.example", "/x"), ("b.other", "/x"):
        monkeypatch.setenv("MPIMR_HOST", host)
        assert read_partition_file(str(path))[0] == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0,a,/x,1\n1,a,/y\n", "line 2: expected file_id,node_id,file_path,replication_no"),
        ("0,a,x,1\n", "line 1: 'x' is not an absolute path"),
        ("0,a,/x,1\n0,b,/x,1\n", "line 2: file 0 has a replica 1 already"),
        ("# mpimr partition file, format 2\n0,a,/x,1\n", "needs a newer mpimr"),
        ("", "lists no files"),
        ("0,elsewhere,/x,1\n", "/x: is only on elsewhere, but the workers run on"),
    ],
)
def test_faults(write, content, message):
    with pytest.raises(mpimr.InputError, match=message):
        mpimr.run(lambda mr: mr.cache(mpimr.io.text(write(content, "a.pf"))), workers=0)
