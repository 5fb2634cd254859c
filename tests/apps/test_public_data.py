"""Every file of the public data sets runs through its job. Other tests compare the published answers."""

import gzip
import json

import h5py
import numpy as np
import pytest
from harness import in_process

import mpimr

# A pattern of files, their command, a field of its JSON summary, and that field's value for each file.
CASES = [
    ("points/s[13].txt", "kmeans -k 15", "rows", [5000] * 2),
    ("points/s?-cb.txt", "pca", "rows", [15] * 2),
    ("points/*.data", "kmeans -k 2 --drop-missing", "rows", [683, 150, 20_000]),
    ("points/*.csv*", "pca", "rows", [1797, 1599]),
    ("points/iris.names", "wordcount", "files", [1]),
    ("graphs/*.txt*", "pagerank", "links", [103_689, 20_777]),
    ("graphs/*.mtx", "pagerank", "pages", [34, 67]),
    ("graphs/*.csv", "pagerank --undirected --weighted", "pages", [187]),
    ("graphs/*.e", "pagerank", "links", [17]),
    ("graphs/**/*-input", "pagerank --format adjacency", "pages", [10, 50]),
    ("distances/*", "mds", "items", [21]),
    ("sequences/AluYb9.fa", "swg", "sequences", [204]),
    ("sequences/[al]*", "swg", "sequences", [150, 94]),
    ("text/*", "wordcount --encoding utf-8,latin-1", "files", [1] * 4),
    ("html/git-doc", "reverse-index", "files", [242]),
    ("images/**/*.*", "histogram", "files", [1] * 17),
    ("regression/[FNW]*", "linreg --skip-rows 60 --target 0", "rows", [82, 11, 36, 21, 21]),
    ("regression/Longley.dat", "linreg --skip-rows 60 --target 0", "rows", [16]),
]


@pytest.mark.parametrize(("pattern", "job", "field", "expected"), CASES, ids=[case[0] for case in CASES])
def test_files(shared, capsys, pattern, job, field, expected):
    found = []
    for path in sorted(shared(pattern.split("/")[0]).parent.glob(pattern)):
        in_process(*job.split(), path, "--json")
        found.append(json.loads(capsys.readouterr().out)[field])
    assert found == expected


@pytest.mark.slow
@pytest.mark.parametrize("name", ["AluY.fa", "rRNA16S.gold.fasta.gz"])
def test_large_sets_of_sequences(shared, name):
    from Bio import SeqIO

    path = shared(f"sequences/{name}")
    with (gzip.open if name.endswith(".gz") else open)(path, "rt") as file:
        expected = [(record.id, str(record.seq).upper()) for record in SeqIO.parse(file, "fasta")]
    with mpimr.start(0) as mr:
        records = [record[:2] for part in mr.cache(mpimr.io.sequences(path)).collect() for record in part]
        assert records == expected
        assert 0 < mpimr.apps.swg(mr, records[::130]).mean < 0.5


@pytest.mark.parametrize("name", ["karate.mtx", "west0067.mtx"])
def test_matrix_market_is_a_matrix(shared, tmp_path, name):
    path = shared(f"graphs/{name}")
    (size, *_), *entries = (line.split() for line in path.read_text().splitlines() if line[0] != "%")
    matrix = np.zeros((int(size),) * 2)
    for row, column, *value in entries:
        matrix[int(row) - 1, int(column) - 1] += float(value[0]) if value else 1
    if name == "karate.mtx":  # symmetric, so only one triangle is stored
        matrix += matrix.T
    in_process("matmul", path, path, "-o", tmp_path / "out.h5", "--partitions", 3)
    with h5py.File(tmp_path / "out.h5") as file:
        np.testing.assert_allclose(file["product"], matrix @ matrix, atol=1e-12)
