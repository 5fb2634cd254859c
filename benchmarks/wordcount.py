"""Word count, whole processes: the job against Polars and DuckDB, the script against Spark and Dask."""

import json
import os
import random
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import Figure, output_of, ratios, shared, timed

HERE = Path(__file__).parent
REPEATS = 3
MB = 10**6


def write_corpus(path, size, invented=0):
    """Write the books' lines, shuffled again and again. Each may also get one of so many invented words."""
    lines = []
    for book in sorted(shared("text").glob("*.txt")):
        lines += book.read_text("latin-1" if book.stem.endswith("-8") else "utf-8-sig").splitlines()
    rng, letters = random.Random(0), str.maketrans("0123456789", "qzxjkvwybg")
    with open(path, "wb") as file:
        while file.tell() < size:
            rng.shuffle(lines)
            written = (
                [f"{line} {rng.randrange(invented)}".translate(letters) for line in lines]
                if invented
                else lines
            )
            file.write("\n".join([*written, ""]).encode())


def time_commands(commands, parse_answer):
    """Return each command's seconds, taken in turns after a run to warm caches. All must give one answer."""
    seconds = {name: [] for name in commands}
    answer = parse_answer(output_of(sys.executable, *commands["mpimr"]))
    for _ in range(REPEATS):
        for name, words in commands.items():
            elapsed, printed = timed(output_of, sys.executable, *words)
            assert parse_answer(printed) == answer, f"{name} gives another answer"
            seconds[name].append(elapsed)
    return seconds


def comparison(title, seconds, names, least=None):
    """Return the figure of the fastest of ``names`` over mpimr."""
    best = min(names, key=lambda name: median(seconds[name]))
    detail = ", ".join(f"{name} {median(seconds[name]):.2f} s" for name in ["mpimr", *names])
    return Figure(title, ratios(seconds[best], seconds["mpimr"]), detail, least=least)


def peer_commands(path, *names):
    return {name: [HERE / "wordcount_peers.py", name, path] for name in names}


def measure():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "MPIMR_WORKERS": "2"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.txt")
        for title, invented in ("500 MB", 0), ("500 MB, 1M more words", 10**6):
            write_corpus(path, 500 * MB, invented)
            commands = {
                "mpimr": ["-m", "mpimr", "wordcount", path, "--json"],
                **peer_commands(path, "polars", "duckdb"),
            }
            seconds = time_commands(
                commands, lambda out: [json.loads(out)[k] for k in ("total", "distinct", "words", "counts")]
            )
            yield comparison(
                f"Polars or DuckDB / mpimr wordcount, {title}", seconds, ["polars", "duckdb"], 1.5
            )

        write_corpus(path, 100 * MB)
        commands = {"mpimr": [HERE.parent / "jobs" / "wordcount.py", path]}
        commands |= peer_commands(path, "spark", "spark-blocks", "dask", "dask-blocks", "pool")
        seconds = time_commands(commands, lambda out: sorted(out.splitlines()))
        yield comparison("PySpark / jobs/wordcount.py, 100 MB", seconds, ["spark", "spark-blocks"], 2)
        yield comparison("Dask bag / jobs/wordcount.py, 100 MB", seconds, ["dask", "dask-blocks"], 2)
        bound = ratios(min(seconds["dask"], seconds["dask-blocks"], key=median), seconds["pool"])
        yield Figure(
            "Dask bag / the same map in a bare process pool", bound, f"{median(seconds['pool']):.2f} s"
        )
