"""Reference answers that owe nothing to mpimr. Those of k-means are centers, labels, inertia, iterations."""

import re
import unicodedata
from collections import Counter
from html.parser import HTMLParser
from urllib.parse import urldefrag, urljoin

import numpy as np


def blobs(rows, width, clusters, seed=0):
    rng = np.random.default_rng(seed)
    centers = rng.normal(size=(clusters, width)) * 4 / width**0.5
    return centers[rng.integers(clusters, size=rows)] + rng.normal(size=(rows, width))


def sklearn_lloyd(points, start, tol=0, max_iter=300):
    from sklearn.cluster import KMeans

    fit = KMeans(len(start), init=start, n_init=1, tol=tol, max_iter=max_iter, algorithm="lloyd").fit(points)
    return fit.cluster_centers_, fit.labels_, fit.inertia_, fit.n_iter_


def squared_distances(points, centers):
    """In float64, coordinate by coordinate, so that a tie here is a tie by the definition."""
    pairs = zip(points.T.astype(float), centers.T.astype(float), strict=True)
    return sum((x[:, None] - c) ** 2 for x, c in pairs)


def plain_lloyd(points, start, max_iter):
    """Lloyd's algorithm as it is defined, for starts from which no cluster becomes empty."""
    precision = np.float32 if points.dtype == np.float32 else np.float64
    centers, steps = np.asarray(start, precision), 0
    while steps < max_iter:
        labels = squared_distances(points, centers).argmin(axis=1)
        means = [points[labels == j].mean(axis=0, dtype=float) for j in range(len(centers))]
        old, centers, steps = centers, np.array(means, precision), steps + 1
        if (old == centers).all():
            break
    distances = squared_distances(points, centers)
    return centers, distances.argmin(axis=1), distances.min(axis=1).sum(), steps


def word_counts(text, ascii=False):
    """Pairs of a word and its count, in the order of a result."""
    if ascii:
        words = re.findall("[A-Za-z][A-Za-z']*", text)
    else:
        text = text.replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")
        letters, marks = ("".join(c for c in set(text) if unicodedata.category(c)[0] == k) for k in "LM")
        words = re.findall(f"[a{letters}](?:[a{letters}{marks}]|'(?=[a{letters}]))*", text)
    return sorted(Counter(map(str.lower, words)).items(), key=lambda pair: (-pair[1], pair[0]))


def link_pairs(folder, raw=False):
    pairs = set()

    class Parser(HTMLParser):
        def handle_starttag(self, tag, attributes):
            if tag == "a" and (link := dict(attributes).get("href")) is not None:
                pairs.add((link if raw else urldefrag(urljoin(page, link)).url, page))

    for path in folder.rglob("*.html"):
        page = str(path.relative_to(folder))
        Parser().feed(path.read_text(errors="replace"))
    return sorted(pairs)


def encrypted(lines, shift=5, encoding="utf-8"):
    return b"".join(bytes((byte + shift) % 256 for byte in line.encode(encoding)) + b"\n" for line in lines)


def local_alignment(a, b, matrix, gap_open, gap_extend):
    """Score and distance by Gotoh's three tables and a traceback, straight from the definition."""
    rows, columns, lowest = len(a) + 1, len(b) + 1, -(10**9)
    best, up, left = ([[fill] * columns for _ in range(rows)] for fill in (0, lowest, lowest))
    score, end = 0, (0, 0)
    for i in range(1, rows):
        scores = {letter: int(matrix[a[i - 1], letter]) for letter in set(b)}
        for j in range(1, columns):
            up[i][j] = max(best[i - 1][j] - gap_open, up[i - 1][j] - gap_extend)
            left[i][j] = max(best[i][j - 1] - gap_open, left[i][j - 1] - gap_extend)
            best[i][j] = max(0, best[i - 1][j - 1] + scores[b[j - 1]], up[i][j], left[i][j])
            if best[i][j] > score:
                score, end = best[i][j], (i, j)
    (i, j), table, same, length = end, best, 0, 0
    while table is not best or best[i][j] > 0:
        if table is best and best[i][j] != best[i - 1][j - 1] + matrix[a[i - 1], b[j - 1]]:
            table = up if best[i][j] == up[i][j] else left
        before = i - (table is not left), j - (table is not up)
        same, length = same + (table is best and a[i - 1] == b[j - 1]), length + 1
        if table[i][j] == best[before[0]][before[1]] - gap_open:
            table = best
        i, j = before
    return score, 1 - same / length if length else 1
