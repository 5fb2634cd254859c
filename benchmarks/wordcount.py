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
    """The books' lines, shuffled again and again. Each line may also get one of so many invented words."""
    lines = []
    for book in sorted(shared("text").glob("*.txt")):
        lines += book.read_text("latin-1" if book.stem.endswith("-8") else "utf-8-sig").splitlines()
    rng, letters = random.Random(0), str.maketrans("0123456789", "qzxjkvwybg")
    with open(path, "wb") as file:
        while file.tell() < size:
            rng.shuffle(lines)
            some = (
                [f"{line} {rng.randrange(invented)}".translate(letters) for line in lines]
                if invented
                else lines
            )
            file.write("\n".join([*some, ""]).encode())


def race(commands, read):
    """Seconds for each command, in turns, after a run to warm the caches. All must give one answer."""
    seconds = {name: [] for name in commands}
    answer = read(output_of(sys.executable, *commands["mpimr"]))
    for _ in range(REPEATS):
        for name, words in commands.items():
            took, printed = timed(output_of, sys.executable, *words)
            assert read(printed) == answer, f"{name} gives another answer"
            seconds[name].append(took)
    return seconds


def against(title, seconds, names, least=None):
    best = min(names, key=lambda name: median(seconds[name]))
    detail = ", ".join(f"{name} {median(seconds[name]):.2f} s" for name in ["mpimr", *names])
    return Figure(title, ratios(seconds[best], seconds["mpimr"]), detail, least=least)


def peers(path, *names):
    return {name: [HERE / "wordcount_peers.py", name, path] for name in names}


def measure():
    os.environ |= {"PYSPARK_PYTHON": sys.executable, "SPARK_LOCAL_IP": "127.0.0.1", "MPIMR_WORKERS": "2"}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "corpus.txt")
        for title, invented in ("500 MB", 0), ("500 MB, 1M more words", 10**6):
            write_corpus(path, 500 * MB, invented)
            commands = {
                "mpimr": ["-m", "mpimr", "wordcount", path, "--json"],
                **peers(path, "polars", "duckdb"),
            }
            seconds = race(
                commands, lambda out: [json.loads(out)[k] for k in ("total", "distinct", "words", "counts")]
            )
            yield against(f"Polars or DuckDB / mpimr wordcount, {title}", seconds, ["polars", "duckdb"], 1.5)

        write_corpus(path, 100 * MB)
        commands = {"mpimr": [HERE.parent / "jobs" / "wordcount.py", path]}
        commands |= peers(path, "spark", "spark-blocks", "dask", "dask-blocks", "pool")
        seconds = race(commands, lambda out: sorted(out.splitlines()))
        yield against("PySpark / jobs/wordcount.py, 100 MB", seconds, ["spark", "spark-blocks"], 2)
        yield against("Dask bag / jobs/wordcount.py, 100 MB", seconds, ["dask", "dask-blocks"], 2)
        bound = ratios(min(seconds["dask"], seconds["dask-blocks"], key=median), seconds["pool"])
        yield Figure(
            "Dask bag / the same map in a bare process pool", bound, f"{median(seconds['pool']):.2f} s"
        )
