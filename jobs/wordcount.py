"""Count words, commonest first: python jobs/wordcount.py README.md docs/*.md"""

import re
import sys
from collections import Counter

from mpimr import SUM, io, run

text, words = io.text(sys.argv[1:]), re.compile(r"\w+").findall
counts = run(lambda mr: mr.cache(text).map_reduce(lambda lines: Counter(words(lines.lower())), SUM))
for word, count in Counter(counts).most_common():
    print(count, word)
