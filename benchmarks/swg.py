"""All pairs of real Alu sequences, against each of parasail's routines that can give the identity."""

import multiprocessing
import re
from functools import partial
from statistics import median

import numpy as np
from common import Figure, ratios, shared, timed

import mpimr

COUNT, REPEATS = 640, 5
ROUTINES = [
    f"sw_{what}_{how}_16"
    for what in ("stats", "trace")
    for how in ("diag", "scan", "striped", "scan_profile", "striped_profile")
]


def sequences():
    entries = shared("sequences/AluY.fa").read_text().split(">")[1:]
    return ["".join(entry.split("\n")[1:]) for entry in entries[:COUNT]]


def parasails_row(routine, letters, row):
    """Scores and distances of one sequence against all later ones."""
    import parasail

    align, found, query, matrix = getattr(parasail, routine), [], letters[row], parasail.nuc44
    if "profile" in routine:
        query = (parasail.profile_create_stats_16 if "stats" in routine else parasail.profile_create_16)(
            query, matrix
        )
    for other in letters[row + 1 :]:
        result = align(query, other, 16, 4) if "profile" in routine else align(query, other, 16, 4, matrix)
        if "stats" in routine:
            found.append((result.score, 1 - result.matches / result.length))
        else:
            # The first run, if it is a gap, is what lies before the local alignment.
            runs = re.findall(rb"(\d+)(\D)", re.sub(rb"^\d+[ID]", b"", result.cigar.decode))
            same = sum(int(length) for length, kind in runs if kind == b"=")
            found.append((result.score, 1 - same / sum(int(length) for length, _ in runs)))
    return found


def parasails(routine, letters):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        seconds, rows = timed(pool.map, partial(parasails_row, routine, letters), range(len(letters)), 4)
    return seconds, np.array([pair for row in rows for pair in row]).T


def ours(letters, workers):
    def main(mr):
        mpimr.apps.swg(mr, dict(enumerate(letters[:64])))  # loads the kernel
        seconds, result = timed(mpimr.apps.swg, mr, dict(enumerate(letters)), scores=True)
        upper = np.triu_indices(len(letters), 1)
        return seconds, (result.scores[upper], result.distances[upper])

    return mpimr.run(main, workers=workers, quiet=True)


def measure():
    letters = sequences()
    best = min(ROUTINES, key=lambda routine: min(parasails(routine, letters[:100])[0] for _ in range(2)))
    one, two, theirs = [], [], []
    for _ in range(REPEATS):
        (seconds, found), (slower, expected) = ours(letters, 2), parasails(best, letters)
        np.testing.assert_array_equal(found[0], expected[0])
        assert np.abs(found[1] - expected[1]).mean() < 1e-3  # it breaks ties in its own way
        two.append(seconds), theirs.append(slower), one.append(ours(letters, 1)[0])
    lengths = np.array(list(map(len, letters)), float)
    cells = (lengths.sum() ** 2 - lengths @ lengths) / 2e9
    detail = f"{best} {cells / median(theirs):.1f} GCUPS, mpimr {cells / median(two):.1f}"
    yield Figure(f"parasail / mpimr, all pairs of {COUNT} Alu", ratios(theirs, two), detail, least=3)
    yield Figure("% efficiency, one worker to two", [50 * ratio for ratio in ratios(one, two)], least=90)
