"""PageRank in plain NumPy: python jobs/pagerank.py data/links.csv

Unlike the built-in job, it counts a link as often as it is listed.
"""

import sys

import numpy as np

import mpimr

DAMPING = 0.85


def count_links_out(links, pages):
    return np.bincount(links[0], minlength=pages)


def follow_links(links, contributions):
    """What each page receives: the sum of rank / out-degree over the pages that link to it."""
    sources, targets = links
    return np.bincount(targets, contributions[sources], len(contributions))


def main(mr):
    links = mr.cache(mpimr.io.graph(sys.argv[1]))
    pages = len(links.ids)
    degrees = links.fold(count_links_out, broadcast=pages)

    def step(ranks):
        received = links.fold(follow_links, broadcast=ranks / np.maximum(degrees, 1))
        dangling = ranks[degrees == 0].sum()  # the rank of pages without links goes to all pages alike
        return DAMPING * (received + dangling / pages) + (1 - DAMPING) / pages

    start = np.full(pages, 1 / pages)
    ranks = mr.iterate(step, start, max_iter=1000, until=lambda old, new: abs(new - old).sum() < 1e-10)
    for page in np.argsort(-ranks, kind="stable")[:10]:
        print(links.ids[page], f"{ranks[page]:.8g}")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) == 2 else sys.exit(__doc__)
