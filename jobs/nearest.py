"""Exact nearest neighbours: python jobs/nearest.py REFERENCE QUERIES

Each reducer keeps a block of the reference rows, and each map task sends its queries to all
reducers. Prints, for each query, the number of its nearest reference row.
"""

import sys

import numpy as np

import mpimr


def search(_, query_blocks, reference):
    """For each query, the squared distance to the nearest row of this block, and that row's number."""
    rows, first_row = reference
    nearest = []
    for query in np.concatenate(query_blocks):
        squares = ((rows - query) ** 2).sum(axis=1)
        nearest.append((squares.min(), first_row + squares.argmin()) if len(rows) else (np.inf, 0))
    return np.array(nearest)


def main(mr):
    reference = mr.cache(mpimr.io.table(sys.argv[1]), lambda rows: (rows, mpimr.task().first_row))
    queries = mr.cache(mpimr.io.table(sys.argv[2]))
    found = queries.map_reduce(lambda rows: [(mpimr.ToAll("queries"), rows)], search, reducers=reference)
    squares, rows = np.transpose(found["queries"], (2, 0, 1))  # both are indexed by reducer and query
    np.savetxt(sys.stdout, np.take_along_axis(rows, squares.argmin(axis=0)[None], 0)[0], "%d")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 3 else sys.exit(__doc__)
