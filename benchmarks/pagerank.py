"""PageRank on 2M pages with 30M links, whose degrees follow a power law, in no helpful order."""

import json
import os
import sys
import tempfile
import threading
from pathlib import Path
from statistics import median

import numpy as np
import psutil
from common import Figure, output_of, ratios, timed

import mpimr

PAGES, LINKS = 2_000_000, 30_000_000
STEPS, REPEATS = 30, 5


def web(pages=PAGES, total=LINKS):
    """Return distinct links, shuffled. Degrees have tails of exponent 2.1 in and 2.7 out, as on the web."""
    rng = np.random.default_rng(0)

    def endpoints(exponent, count):
        weights = (np.arange(pages) + 10.0) ** (-1 / (exponent - 1))
        return rng.permutation(
            np.repeat(rng.permutation(pages), rng.multinomial(count, weights / weights.sum()))
        )

    keys = np.sort(endpoints(2.7, total + total // 20) << 32 | endpoints(2.1, total + total // 20))
    keys = rng.permutation(keys[np.diff(keys, prepend=-1) > 0])[:total]
    used, links = np.zeros(pages, bool), np.column_stack([keys >> 32, keys & 2**32 - 1])
    used[links] = True
    return (used.cumsum() - 1)[links].astype(np.int32)  # so that every library sees the same pages


def mpimr_step(path, workers):
    """Return the seconds of a step, and the ranks."""

    def main(mr):
        ranks = mpimr.apps.pagerank(mr, path, max_iter=STEPS, tol=0).ranks
        return mr.last_loop.seconds / STEPS, ranks

    return mpimr.run(main, workers=workers, quiet=True)


def scipy_step(matrix, dangling):
    def loop():
        ranks = np.full(len(dangling), 1 / len(dangling))
        for _ in range(STEPS):
            new = matrix @ ranks
            new += (0.15 + 0.85 * ranks @ dangling) / len(ranks)
            _, ranks = np.abs(new - ranks).sum(), new
        return ranks

    seconds, ranks = timed(loop)
    return seconds / STEPS, ranks


def networkit_step(graph):
    """Return the seconds of a step, from a long and a short run, which leaves out its preparation."""
    from networkit import centrality

    def run(steps):
        ranker = centrality.PageRank(graph, 0.85, 0, distributeSinks=centrality.SinkHandling.DistributeSinks)
        ranker.maxIterations = steps
        return timed(ranker.run)[0]

    return (run(10) - run(2)) / 8


def compare_steps(links, path):
    import networkit
    from scipy.sparse import csr_array

    pages, (sources, targets) = links.max() + 1, links.T.copy()
    degrees = np.bincount(sources, minlength=pages)
    matrix = csr_array((0.85 / degrees[sources], (targets, sources)), (pages, pages))
    networkit.setNumberOfThreads(2)
    graph = networkit.GraphFromCoo(
        (sources.astype(np.uint64), targets.astype(np.uint64)), n=pages, directed=True
    )
    mpimr_step(path, 2)  # compiles
    one_worker_times, two_worker_times, scipy_times, networkit_times = [], [], [], []
    for _ in range(REPEATS):
        (seconds, mpimr_ranks), (peer_time, expected) = (
            mpimr_step(path, 2),
            scipy_step(matrix, (degrees == 0) * 1.0),
        )
        np.testing.assert_allclose(mpimr_ranks, expected, rtol=1e-9)
        two_worker_times.append(seconds)
        scipy_times.append(peer_time)
        one_worker_times.append(mpimr_step(path, 1)[0])
        networkit_times.append(networkit_step(graph))
    for name, peer_time, least in ("SciPy", scipy_times, 4), ("NetworKit", networkit_times, 5):
        detail = f"{median(peer_time) * 1e3:.0f} ms, {median(two_worker_times) * 1e3:.1f} ms"
        yield Figure(
            f"{name} / mpimr, a PageRank step", ratios(peer_time, two_worker_times), detail, least=least
        )
    yield Figure(
        "% efficiency of the step, one worker to two",
        [50 * r for r in ratios(one_worker_times, two_worker_times)],
        f"{median(one_worker_times) * 1e3:.1f} ms on one",
        least=80,
    )


def compare_whole_processes(path):
    """Time each library as a command, from a text file to the ten top pages."""
    peers, seconds = Path(__file__).with_name("pagerank_peers.py"), {}
    seconds["mpimr"], printed = timed(
        output_of, sys.executable, "-m", "mpimr", "pagerank", path, "--json", "-q"
    )
    for name in "igraph", "networkit":
        seconds[name], top = timed(output_of, sys.executable, peers, name, path)
        assert list(map(int, top.split())) == json.loads(printed)["ids"], name
    detail = ", ".join(f"{name} {elapsed:.1f} s" for name, elapsed in seconds.items())
    ratio = min(seconds["igraph"], seconds["networkit"]) / seconds["mpimr"]
    return Figure("igraph or NetworKit / mpimr, text to ranks", [ratio], detail, least=3)


def footprint(path, small):
    """Return the peak resident bytes of all ranks above idle, sampled: in the loop, and while loading."""

    def main(mr):
        ranks = [psutil.Process(pid) for pid in [os.getpid(), *mr.cache([0, 1]).map(lambda _: os.getpid())]]
        mpimr.apps.pagerank(mr, small, max_iter=1)  # idle includes the libraries
        samples, done, looping = [], threading.Event(), threading.Event()

        def sample_memory():
            while not done.wait(0.005):
                samples.append((looping.is_set(), sum(rank.memory_info().rss for rank in ranks)))

        def iterate(*arguments, real_iterate=mr.iterate, **options):
            looping.set()
            state = real_iterate(*arguments, **options)
            done.set()
            return state

        idle, mr.iterate = sum(rank.memory_info().rss for rank in ranks), iterate
        threading.Thread(target=sample_memory).start()
        mpimr.apps.pagerank(mr, path, max_iter=STEPS, tol=0)
        return [max(size for inside, size in samples if inside == phase) - idle for phase in (True, False)]

    return mpimr.run(main, workers=2, quiet=True)


def compare_footprints(path, ring, small):
    """Yield the bytes a link. The vectors' memory, that of a ``ring`` of as many pages, is subtracted."""
    sizes = zip(footprint(path, small), footprint(ring, small), strict=True)
    for (size, vectors), phase, most in zip(sizes, ("iterating", "loading"), (8, 32), strict=True):
        detail = f"{size / 1e6:.0f} MB in all, {vectors / 1e6:.0f} MB with one link a page"
        yield Figure(f"bytes a link while {phase}", [(size - vectors) / (LINKS - PAGES)], detail, most=most)


def write_text(path, links):
    import pyarrow.csv

    options = pyarrow.csv.WriteOptions(include_header=False, delimiter="\t")
    pyarrow.csv.write_csv(pyarrow.table(list(links.T.copy()), ["a", "b"]), path, options)


def measure():
    with tempfile.TemporaryDirectory() as folder:
        links, array, text, small = (
            web(),
            *(Path(folder, name) for name in ("web.npy", "web.txt", "small.txt")),
        )
        np.save(array, links)
        write_text(text, links)
        write_text(small, links[:10_000])
        yield from compare_steps(links, array)
        yield compare_whole_processes(text)
        write_text(ring := Path(folder, "ring.txt"), (np.arange(PAGES)[:, None] + [0, 1]) % PAGES)
        yield from compare_footprints(text, ring, small)
