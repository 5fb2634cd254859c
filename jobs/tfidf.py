"""The most distinctive words of each document, by TF-IDF: python jobs/tfidf.py docs/*.md

Three shuffles in a row. The first two leave their results on the workers.
"""

import heapq
import math
import re
import sys

import mpimr


def occurrences(lines):
    document = mpimr.task().source
    for word in re.findall(r"[^\W\d_]+", lines.lower()):
        yield (word, document), 1


def by_word(counts):
    for (word, document), count in counts.items():
        yield word, (document, count)


def by_document(postings, documents):
    for word, counts in postings.items():
        idf = math.log(documents / len(counts))  # the inverse document frequency
        for document, count in counts:
            yield document, (word, count, idf)


def top_words(document, terms):
    """The five words with the highest TF-IDF, as (-score, word)."""
    length = sum(count for _, count, _ in terms)
    return heapq.nsmallest(5, ((-count / length * idf, word) for word, count, idf in terms))


def main(mr):
    text = mr.cache(mpimr.io.text(sys.argv[1:]), resident=False)
    counts = text.map_reduce(occurrences, mpimr.SUM, keep=True)
    postings = counts.map_reduce(by_word, None, keep=True)
    for document, terms in sorted(postings.map_reduce(by_document, top_words, len(text.sources)).items()):
        for score, word in terms:
            print(f"{document}\t{word}\t{abs(score):.6g}")


if __name__ == "__main__":
    mpimr.run(main) if len(sys.argv) > 1 else sys.exit(__doc__)
