"""The encoding that is chosen for a file, however short or long."""

import pytest

import mpimr

WESTERN = ["é", "Å °C", "©", "€ 5 “x” ½ … ™", "Größe", "Müller,1\n" * 9000, "1,2\n" * 20_000 + "É"]
OTHER = ["δύο", "表", "😀 ok\n" * 9000, '<meta charset="windows-1252">é']
ASCII = ["a", "ab", "#}+^|{", "1,2\n" * 20_000]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        *((encoding, WESTERN + OTHER + ASCII) for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-32")),
        ("cp1252", [*WESTERN[1:], "é\n", *ASCII]),
        *((encoding, [*ASCII, "Å °C", "Müller,1\n" * 9000]) for encoding in ("utf-16-le", "utf-16-be")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_comes_back(write, encoding, texts):
    for text in texts:
        assert mpimr.io.read_text(write(text.encode(encoding))) == text


@pytest.mark.parametrize("padding", range(4))
def test_a_sample_that_ends_inside_a_character(read, write, padding):
    path = write(f"{'x' * padding}y,name\n" + f"1,{'😀' * 9000}\n" * 3)
    assert read(path, target="name").target.tolist() == ["😀" * 9000] * 3


def test_a_stray_byte_of_windows_1252_after_utf_8(read, write):
    path = write("x,name\n1,é\n".encode() + b"2,a\n" * 20_000 + b"3,\xe8\n")
    assert read(path, 3, target="name").target[[0, -1]].tolist() == ["é", "è"]


def test_a_byte_that_windows_1252_lacks(write):
    assert mpimr.io.read_text(write(b"caf\xe9 \x81")) == "café \ufffd"
