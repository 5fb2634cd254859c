"""All pairs of real Alu sequences, against each of parasail's routines that can give the identity."""

import multiprocessing
from functools import partial
from statistics import median

import numpy as np
from common import Figure, ratios, shared, timed

import mpimr

COUNT, REPEATS = 800, 5
# parasail's two routines with statistics on a profile are left out: one crashes, the other is no faster.
ROUTINES = [f"sw_{what}_{how}_16" for what in ("stats", "trace") for how in ("diag", "scan", "striped")]
ROUTINES += ["sw_trace_scan_profile_16", "sw_trace_striped_profile_16"]


def sequences():
    entries = shared("sequences/AluY.fa").read_text().split(">")[1:]
    return ["".join(entry.split("\n")[1:]) for entry in entries[:COUNT]]


def parasail_row(routine, letters, row):
    """Score one sequence against all later ones. No traceback is followed, which favours parasail."""
    import parasail

    align, query, later = getattr(parasail, routine), letters[row], letters[row + 1 :]
    if "profile" in routine:
        profile = parasail.profile_create_16(query, parasail.nuc44)
        return [align(profile, other, 16, 4).score for other in later]
    return [align(query, other, 16, 4, parasail.nuc44).score for other in later]


def time_parasail(routine, letters):
    with multiprocessing.get_context("fork").Pool(2) as pool:
        seconds, rows = timed(pool.map, partial(parasail_row, routine, letters), range(len(letters)), 4)
    return seconds, [score for row in rows for score in row]


def time_mpimr(letters, workers):
    """Return the seconds for all pairs, and their scores."""

    def main(mr):
        mpimr.apps.swg(mr, dict(enumerate(letters[:64])))  # loads the kernel
        seconds, result = timed(mpimr.apps.swg, mr, dict(enumerate(letters)), scores=True)
        upper = np.triu_indices(len(letters), 1)
        return seconds, result.scores[upper]

    return mpimr.run(main, workers=workers, quiet=True)


def measure():
    letters = sequences()
    best = min(ROUTINES, key=lambda routine: min(time_parasail(routine, letters[:100])[0] for _ in range(2)))
    one_worker_times, two_worker_times, parasail_times = [], [], []
    for _ in range(REPEATS):
        (seconds, found), (parasail_seconds, expected) = time_mpimr(letters, 2), time_parasail(best, letters)
        np.testing.assert_array_equal(found, expected)
        two_worker_times.append(seconds)
        parasail_times.append(parasail_seconds)
        one_worker_times.append(time_mpimr(letters, 1)[0])
    lengths = np.array(list(map(len, letters)), float)
    cells = (lengths.sum() ** 2 - lengths @ lengths) / 2e9
    detail = (
        f"{best} {cells / median(parasail_times):.1f} GCUPS, mpimr {cells / median(two_worker_times):.1f}"
    )
    yield Figure(
        f"parasail / mpimr, all pairs of {COUNT} Alu",
        ratios(parasail_times, two_worker_times),
        detail,
        least=5,
    )
    yield Figure(
        "% efficiency, one worker to two",
        [50 * ratio for ratio in ratios(one_worker_times, two_worker_times)],
        least=90,
    )
