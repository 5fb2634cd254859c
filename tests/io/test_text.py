"""``mpimr.io.text`` and ``files``, against Python's own reading."""

import bz2
import gzip
import io
import lzma
import re

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import mpimr

COMPRESSIONS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress}
# What is written, whether it has a byte order mark, and what the user must say.
ENCODINGS = [
    ("utf-8", False, None),
    ("utf-8", True, None),
    ("utf-8", True, "latin-1"),
    ("utf-16-le", True, None),
    ("utf-16-be", True, "utf-16"),
    ("utf-16-be", False, "utf-16-be"),
    ("utf-32-le", True, None),
    ("latin-1", False, "latin-1"),
    ("gb18030", False, "gb18030"),
    ("shift_jis", False, "sjis"),
    ("iso2022_jp", False, "iso-2022-jp"),
    ("cp037", False, "cp037"),
]


def blocks(paths, partitions=None, **options):
    return mpimr.run(
        lambda mr: mr.cache(mpimr.io.text(paths, **options), partitions=partitions).collect(), workers=0
    )


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    # In UTF-16, U+0A0D and U+010A hold the bytes of line breaks. U+0085 and U+2028 end no line here.
    text=st.text("ab \n\n\r\ré表\u0a0d\u010a\x85\u2028😀", max_size=60),
    form=st.sampled_from(ENCODINGS),
    compression=st.sampled_from(list(COMPRESSIONS)),
    partitions=st.sampled_from([1, 2, 3, 7, 20, 1000]),
    as_bytes=st.booleans(),
)
def test_the_same_lines_at_every_split(write, text, form, compression, partitions, as_bytes):
    encoding, marked, named = form
    text = text.encode(encoding, "ignore").decode(encoding)
    path = write(
        COMPRESSIONS[compression](("\ufeff" * marked + text).encode(encoding)), f"a.txt{compression}"
    )
    found = blocks(path, partitions, encoding=named, as_bytes=as_bytes)
    found = [block.decode() for block in found] if as_bytes else found
    assert "".join(found) == io.StringIO(text, newline=None).read()
    assert all(block.endswith("\n") for block in list(filter(None, found))[:-1])


@pytest.mark.parametrize("compression", ["", ".gz"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_long_lines_and_many_blocks(write, monkeypatch, compression, encoding):
    text = "".join(f"{'é' * length}\r\n" for length in [3, 900_000, 0, *range(2000), 700_000, 5])
    path = write(COMPRESSIONS[compression](text.encode(encoding)), f"a{compression}")
    passes, decompressed = [], mpimr.io.streams.Stream._decompressed
    monkeypatch.setattr(
        "mpimr.io.streams.Stream._decompressed", lambda self: passes.append(1) or decompressed(self)
    )
    found = blocks(path, 200)
    assert "".join(found) == text.replace("\r", "")
    assert sum(map(bool, found)) > 100
    assert len(passes) <= 3


def test_utf_16_without_its_mark(write):
    for order in "le", "be":
        assert blocks(write("plain wörds\r\n".encode(f"utf-16-{order}"))) == ["plain wörds\n"]


def test_each_file_gets_the_first_encoding_that_fits(write, tmp_path):
    write(("a" * 100_000 + "ö\n").encode("latin-1"), "1.txt"), write("ö\n", "2.md"), write("", "3")
    assert [block[-2:] for block in blocks(tmp_path, 3, encoding="utf-8,latin-1")] == ["ö\n", "ö\n", ""]


@pytest.mark.parametrize("as_bytes", [False, True])
@pytest.mark.parametrize("partitions", [1, 9])
@pytest.mark.parametrize(
    ("content", "message", "salvaged"),
    [
        (
            b"ok\n" * 50 + b"caf\xe9\nz",
            "offset 153: byte 0xe9 is not valid utf-8.*encoding=",
            "caf\ufffd\nz",
        ),
        (b"\xef\xbb\xbf" + b"ok\n" * 50 + b"\xed\xa0\x80", "offset 153: byte 0xed", "\ufffd"),
        (b"ok\n" * 50 + b"caf\xc3", 'offset 153: the file is cut off.*errors="replace"', "caf\ufffd"),
        (("ok\n" * 50).encode("utf-16") + b"x", "offset 302: the file is cut off", "ok\n\ufffd"),
        (gzip.compress(b"ok\n" * 50 + b"\xff"), "offset 150 after decompression: byte 0xff", "\ufffd"),
        (
            gzip.compress(b"ok\n" * 50 + b"end")[:-5],
            r"cut off at offset \d+ \(153 after.*errors=\"replace\"",
            "end",
        ),
        (b"\x89PNG\0\0\1", "binary data", "PNG\0\0\1"),
    ],
    ids=["latin-1", "surrogate", "cut utf-8", "cut utf-16", "in gzip", "cut gzip", "binary"],
)
def test_damaged_text(write, content, message, salvaged, partitions, as_bytes):
    path = write(content, "a.txt")
    with pytest.raises(mpimr.InputError, match=f"^{re.escape(str(path))}.*{message}"):
        blocks(path, partitions, as_bytes=as_bytes)
    found = blocks(path, partitions, errors="replace", as_bytes=as_bytes)
    assert (b"".join(found).decode() if as_bytes else "".join(found)).endswith(salvaged)


@pytest.mark.parametrize("compression", [".gz", ".bz2", ".xz"])
def test_several_streams(write, compression):
    first, second = map(COMPRESSIONS[compression], (b"one\n" * 600_000, b"two\n" * 99))
    assert blocks(write(first + bytes(4) + second + bytes(8)), 1) == ["one\n" * 600_000 + "two\n" * 99]
    for at in 0, len(second) // 2:
        path = write(first + second[:at] + bytes([second[at] ^ 16]) + second[at + 1 :])
        with pytest.raises(
            mpimr.InputError, match=r'(damaged before|cut off at) offset \d+.*errors="replace"'
        ):
            blocks(path)
        assert blocks(path, 1, errors="replace")[0].startswith("one\n" * 600_000)


def test_folders_are_searched_through_links(write, tmp_path):
    write("a\n", "top/a"), write("b\n", "other/b")
    (tmp_path / "top/more").symlink_to(tmp_path / "other")
    (tmp_path / "other/back").symlink_to(tmp_path / "top")
    assert blocks(tmp_path / "top") == ["a\n", "b\n"]


def test_bad_arguments():
    for options, message in (
        ({"encoding": "klingon"}, "no text encoding"),
        ({"errors": "ignore"}, "errors must"),
    ):
        with pytest.raises(mpimr.InputError, match=message):
            mpimr.io.text("a", **options)


def test_files(write, tmp_path):
    paths = [write(gzip.compress(b"zipped"), "a/z.HTML.gz"), write(b"", "b.html"), write(b"", "c.css")]

    def listed(*arguments, **options):
        return mpimr.run(lambda mr: mr.cache(mpimr.io.files(*arguments, **options)).collect(), workers=0)

    assert listed(tmp_path) == list(map(str, paths))
    assert listed([tmp_path, paths[2]], endings="html") == list(map(str, paths))
    assert listed(tmp_path, endings=[".css"]) == [str(paths[2])]
    assert mpimr.io.read_bytes(paths[0]) == b"zipped"
    with pytest.raises(mpimr.InputError, match=r"holds no file that ends in \.txt"):
        listed(tmp_path, endings=".txt")
