"""Tasks of very uneven cost, under each schedule, against a perfect split of the same work."""

from statistics import median
from time import process_time

import numpy as np
from common import Figure, timed

import mpimr

REPEATS = 3
WORK = 6.0  # seconds of processor time in all


def spin(seconds):
    end = process_time() + seconds
    while process_time() < end:
        pass


def costs(count):
    """Log-normal, over about four powers of ten, and with every other task dearer. Nothing tells their size."""
    drawn = np.random.default_rng(0).lognormal(sigma=1.5, size=count) * np.tile([4, 1], count // 2)
    return (drawn * WORK / drawn.sum()).tolist()


def main(mr):
    figures = []
    for count, schedules in (100, ("static", "random", "dynamic")), (5000, ("dynamic",)):
        tasks = costs(count)
        for schedule in schedules:
            data = mr.cache(tasks, schedule=schedule)
            slowdowns = [timed(data.map, spin)[0] / (WORK / 2) for _ in range(REPEATS)]
            detail = f"median task {median(tasks) * 1e3:.2g} ms, longest {max(tasks) * 1e3:.0f} ms"
            most = 1.15 if schedule == "dynamic" else None
            figures.append(
                Figure(f"{schedule} / a perfect split, {count} uneven tasks", slowdowns, detail, most=most)
            )
    return figures


def measure():
    yield from mpimr.run(main, workers=2)
