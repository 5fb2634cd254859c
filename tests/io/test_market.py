"""Matrix Market files as tables, against SciPy's writer."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import mpimr

SQUARE = np.random.default_rng(0).integers(-2, 3, (6, 6))
MATRICES = {"general": SQUARE[:, :4], "symmetric": SQUARE + SQUARE.T, "skew-symmetric": SQUARE - SQUARE.T}
REAL = "%%MatrixMarket matrix coordinate real general\n"
INTEGER = "%%MatrixMarket matrix array integer general\n"


@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
@pytest.mark.parametrize("scale", [1, 0.25])
@pytest.mark.parametrize("symmetry", MATRICES)
def test_every_form(read, tmp_path, form, scale, symmetry):
    matrix = MATRICES[symmetry] * scale
    scipy.io.mmwrite(tmp_path / "a.mtx", form(matrix), symmetry=symmetry)
    assert_array_equal(read(tmp_path / "a.mtx", 4, keep_integers=True).rows, matrix, strict=True)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_a_file_edited_by_hand(read, write, encoding):
    text = f"\n{REAL}% café\n\n 2  2\t3\n1 1 1.5\n% a note\n\n2\t1 2 \n1 1 1".replace("\n", "\r\n")
    assert read(write(text.encode(encoding))).rows.tolist() == [[2.5, 0], [2, 0]]


def test_large_integers_stay_exact(read, write):
    assert read(write(f"{INTEGER}1 1\n{2**62 + 1}\n"), keep_integers=True).rows.tolist() == [[2**62 + 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{REAL}2 2 2\n1 1 1,5\n2 2 1\n", "'1 1 1,5' is not an entry of a real matrix"),
        (f"{REAL}2 2 1\n1 1 5%\n", "'1 1 5%' is not an entry"),
        (f"{INTEGER.replace('general', 'symmetric')}2 2\n1\n2\n", "announces 3 entries, but has 2"),
        (f"{REAL}2 2 1\n1 1 1 5\n", "'1 1 1 5' is not an entry"),
        (f"{REAL}2 2 2\n1 1 1\n2 2", "'2 2' is not an entry"),
        (f"{REAL}2 2 1\n1.5 1 1\n", "has 1.5 where .* whole number"),
        (f"{INTEGER}1 1\n2.5\n", "has 2.5 where .* whole number"),
        (f"{REAL}2 2 1\n0 1 1\n", "outside the matrix"),
        (f"{REAL}2 2 1\n1 3 1\n", "outside the matrix"),
        (f"{REAL}2 2 2\n1 1 1\n", "announces 2 entries, but has 1"),
        (f"{INTEGER}1 1\n1\n2\n", "announces 1 entries, but has 2"),
        (REAL, "cannot be read"),
        (f"{REAL.replace('general', 'symmetric')}2 3 0\n", "cannot be 2 by 3"),
        (f"{REAL.replace('real', 'complex')}1 1 1\n1 1 1 1\n", "no real numbers"),
        (f"{REAL}900000000 900 1\n1 1 1\n", "announces 900,000,000 by 900, which is 6,480 GB"),
        (f"{REAL}900000000 1 1\n1 1 1\n", "check its line of sizes"),
        (f"{INTEGER}900000000 900\n1\n", "announces 810,000,000,000 entries, but has 1"),
    ],
    ids=lambda value: value[-16:],
)
def test_faults(read, write, monkeypatch, content, message):
    monkeypatch.setenv("MPIMR_HOST_MEMORY", "100TB")  # the refusal must not rest on a small machine
    with pytest.raises(mpimr.InputError, match=message):
        read(write(content))
