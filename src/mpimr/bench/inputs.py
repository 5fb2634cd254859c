"""Seeded input for the eight Phoenix benchmarks, in the sizes of the paper on share schemes."""

import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from mpimr.bench.names import BENCHMARKS, SIZES

_CHUNK_BYTES = 8_000_000  # made at a time
_VOCABULARY_SIZE = 100_000
_NEWLINE, _LETTER_A = ord("\n"), ord("a")


def ensure_input(root: str | os.PathLike[str], name: str, size: str, seed: int = 0) -> Path:
    """Return the directory below ``root`` that has a benchmark's input. It is made unless it exists."""
    directory = Path(root, f"{name}-{size}-{seed}").absolute()
    if not directory.is_dir():
        write, amounts = WRITERS[name]
        directory.parent.mkdir(parents=True, exist_ok=True)
        # The input is renamed into place, so that an interrupted run leaves none that is incomplete.
        with tempfile.TemporaryDirectory(prefix=".part-", dir=directory.parent) as temporary:
            unfinished = Path(temporary, "input")
            unfinished.mkdir()
            write(
                unfinished, amounts[SIZES.index(size)], np.random.default_rng([seed, BENCHMARKS.index(name)])
            )
            unfinished.rename(directory)
    return directory


def _chunk_sizes(total: int) -> Iterator[int]:
    return (min(_CHUNK_BYTES, total - start) for start in range(0, total, _CHUNK_BYTES))


def _zipf(rng: Generator, limit: int, count: int) -> NDArray[np.intp]:
    """Return ``count`` numbers below ``limit``, of which the k-th is about 1/k as frequent as the first."""
    return (limit ** rng.random(count)).astype(np.intp) - 1


def _text_source(rng: Generator) -> Callable[[int], bytes]:
    """Return a function that gives exactly so many bytes of made-up words, twelve to a line."""
    # A word is a row of 16 bytes, padded with zeros. Frequent words are shorter, as in a language.
    lengths = rng.integers(2, np.log2(np.arange(_VOCABULARY_SIZE) + 16).astype(int) * 3 // 4 + 1)
    words = rng.integers(_LETTER_A, _LETTER_A + 26, (_VOCABULARY_SIZE, 16), np.uint8) * (
        np.arange(16) < lengths[:, None]
    )

    def next_text(size: int) -> bytes:
        picked = words[_zipf(rng, _VOCABULARY_SIZE, size // 3 + 1)]
        picked[:, -1] = ord(" ")
        picked[11::12, -1] = _NEWLINE
        return bytes(picked[picked != 0][: size - 1]) + b"\n"

    return next_text


def _write_text(directory: Path, size: int, rng: Generator) -> None:
    with open(directory / "text.txt", "wb") as file:
        file.writelines(map(_text_source(rng), _chunk_sizes(size)))


def _write_bitmap(directory: Path, size: int, rng: Generator) -> None:
    """Write a 24-bit BMP of gradients with noise, so that neighbouring pixels are alike, as in a photo."""
    width = int((size / 3) ** 0.5) // 4 * 4  # so that rows need no padding
    height = size // (3 * width)
    pixel_bytes, rows_per_chunk = 3 * width * height, max(_CHUNK_BYTES // (3 * width), 1)
    column_gradient = (np.arange(width)[:, None] * [90, 140, 190] // width).astype(np.uint8)
    with open(directory / "image.bmp", "wb") as file:
        file.write(
            struct.pack(
                "<2sI4xIIiiHHII16x", b"BM", 54 + pixel_bytes, 54, 40, width, height, 1, 24, 0, pixel_bytes
            )
        )
        for top in range(0, height, rows_per_chunk):
            row_gradient = (np.arange(top, min(top + rows_per_chunk, height)) * 40 // height).astype(np.uint8)
            noise = rng.integers(0, 24, (len(row_gradient), width, 3), np.uint8)
            file.write((noise + column_gradient + row_gradient[:, None, None]).data)


def _write_pages(directory: Path, size: int, rng: Generator) -> None:
    """Write HTML pages with a link in each kilobyte: half to other pages, and half to other sites."""
    pages = max(size // 64_000, 25)
    text, page_bytes = _text_source(rng)(1 << 20), size // pages
    links = max(page_bytes // 1000, 1)
    for page in range(pages):
        head = b"<!DOCTYPE html>\n<html><head><title>Page %d</title></head><body>\n" % page
        paragraph_bytes = (page_bytes - len(head)) // links
        starts = rng.integers(len(text) - paragraph_bytes, size=links)
        parts = [head]
        for start, target in zip(starts, _zipf(rng, 4 * pages, links), strict=True):
            linked = target // 2 % pages
            url = (
                b"https://example.org/%d" % target
                if target % 2
                else b"../%d/%d.html" % (linked // 256, linked)
            )
            opening, closing = b'<p><a href="%s">link</a> ' % url, b"</p>\n"
            parts += [opening, text[start : start + paragraph_bytes - len(opening) - len(closing)], closing]
        subdirectory = directory / "pages" / str(page // 256)
        subdirectory.mkdir(parents=True, exist_ok=True)
        (subdirectory / f"{page}.html").write_bytes(b"".join(parts))


def _write_keys(directory: Path, size: int, rng: Generator) -> None:
    """Write random keys, and an encrypted file with a few keys of each chunk and one line that is no key."""
    wanted = [b"notamongthekeys"]
    with open(directory / "keys.txt", "wb") as file:
        for chunk in _chunk_sizes(size):
            letters = rng.integers(_LETTER_A, _LETTER_A + 26, chunk, np.uint8)
            ends = rng.integers(5, 14, chunk // 5).cumsum()
            letters[ends[ends < chunk - 5]] = letters[-1] = _NEWLINE
            wanted += bytes(letters[:64]).split()[:4]
            file.write(letters.data)
    (directory / "encrypted.txt").write_bytes(b"".join(bytes(b + 5 for b in line) + b"\n" for line in wanted))


def _write_pairs(directory: Path, size: int, rng: Generator) -> None:
    """Write pairs (x, y) of signed bytes, where y is x / 2 + 10 with noise."""
    with open(directory / "pairs.bin", "wb") as file:
        for chunk in _chunk_sizes(size):
            pairs = rng.integers(-128, 128, (chunk // 2, 2), np.int8)
            pairs[:, 1] = (pairs[:, 0] >> 1) + (pairs[:, 1] >> 2) + 10
            file.write(pairs.data)


def _write_matrices(names: list[str], directory: Path, side: int, rng: Generator) -> None:
    for name in names:
        np.save(directory / f"{name}.npy", rng.integers(100, size=(side, side)).astype(np.float64))


def _write_points(directory: Path, rows: int, rng: Generator) -> None:
    """Write points with whole coordinates, as in Phoenix. Their sums are then exact in any order."""
    np.save(directory / "points.npy", rng.integers(1000, size=(rows, 3)).astype(np.float64))


_MB = 1_000_000
# Each benchmark's writer, and its amount for each of SIZES: in bytes, the side of a matrix, or points.
WRITERS: dict[str, tuple[Callable[[Path, int, Generator], None], tuple[int, int, int]]] = {
    "wordcount": (_write_text, (200_000, 10 * _MB, 100 * _MB)),
    "histogram": (_write_bitmap, (_MB, 100 * _MB, 400 * _MB)),
    "reverse-index": (_write_pages, (50_000, 250_000, 1000 * _MB)),
    "string-match": (_write_keys, (500_000, 50 * _MB, 500 * _MB)),
    "pca": (partial(_write_matrices, ["table"]), (50, 100, 1000)),
    "kmeans": (_write_points, (5000, 100_000, 500_000)),
    "linreg": (_write_pairs, (500_000, 50 * _MB, 500 * _MB)),
    "matmul": (partial(_write_matrices, ["a", "b"]), (100, 300, 600)),
}
