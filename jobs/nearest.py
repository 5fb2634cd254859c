"""Exact nearest neighbours: python jobs/nearest.py REFERENCE QUERIES

The reducers are configured once, each with a block of the reference rows. Each map broadcasts its
queries to all of them. Prints, for each query, the number of its nearest reference row.
"""

import sys

import numpy as np

import mpimr


def search(_, blocks, reference):
    rows, first_row = reference
    nearest = []
    for query in np.concatenate(blocks):
        squares = ((rows - query) ** 2).sum(axis=1)
        nearest.append((squares.min(), first_row + squares.argmin()) if len(rows) else (np.inf, 0))
    return np.array(nearest)


def main(mr):
    reference = mr.cache(mpimr.io.table(sys.argv[1]), lambda rows: (rows, mpimr.task().first_row))
    queries = mr.cache(mpimr.io.table(sys.argv[2]))
    found = queries.map_reduce(lambda rows: [(mpimr.ToAll("queries"), rows)], search, reducers=reference)
    squares, rows = np.transpose(found["queries"], (2, 0, 1))  # each by reducer and query
    np.savetxt(sys.stdout, np.take_along_axis(rows, squares.argmin(axis=0)[None], 0)[0], "%d")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
