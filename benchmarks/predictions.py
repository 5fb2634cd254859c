"""``mpimr bench predict`` against hosts with rate-limited links, and on the clusters of the Twister paper."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from common import Figure, output_of, overlapping_clusters, shared
from mds import distances
from pagerank import web

HOSTS = Path(__file__).parents[1] / "tests" / "hosts.py"
MPIMR = sys.executable, "-m", "mpimr"
FIXED = "--tol", 0, "--max-iter", 20
GIGABIT = "--latency", "50us", "--bandwidth", "1Gbit", "--cores-per-host", 8


def run_on_hosts(rate, *words):
    """Run a command on three simulated hosts with links of that ``rate``, and return the JSON it prints.

    One host is for the driver, and one for each worker.
    """
    return json.loads(output_of(sys.executable, HOSTS, 3, "--rate", rate, "--", *words))


def ping_pong():
    """Print the latency and the bandwidth between two ranks."""
    from time import perf_counter

    from mpi4py import MPI

    comm, times = MPI.COMM_WORLD, []
    for size, count in (8, 200), (1 << 22, 2):
        value, start = np.zeros(size, np.uint8), perf_counter()
        for source in [0, 1] * count * (comm.rank < 2):
            comm.Send(value, 1 - source) if comm.rank == source else comm.Recv(value, source)
        times.append((perf_counter() - start) / count / 2)
    if comm.rank == 0:
        print(json.dumps([times[0], (1 << 22) / times[1]]))


def profile(path, *job):
    """Write the scaling report of ``job`` on one worker to ``path``."""
    output_of(*MPIMR, "bench", "scaling", "-q", "-w", 1, "--repeats", 1, "-o", path, *job)
    return path


def predicted(report, *options):
    return json.loads(output_of(*MPIMR, "bench", "predict", report, "--json", *options))["points"]


def against_measurement(folder):
    np.save(folder / "web.npy", web(500_000, 6_000_000))
    np.save(folder / "points.npy", overlapping_clusters(300_000, 64, 50)[0])
    np.save(folder / "matrix.npy", distances(overlapping_clusters(6000, 8, 20)[0], slice(None)))
    jobs = {
        "k-means": ("kmeans", folder / "points.npy", "-k", 500, *FIXED),
        "PageRank": ("pagerank", folder / "web.npy", *FIXED),
        "SMACOF": ("mds", folder / "matrix.npy", "--dims", 3, *FIXED),
    }
    profiles = {name: profile(folder / f"{name}.json", *job) for name, job in jobs.items()}
    for rate in "1gbit", "200mbit":
        latency, bandwidth = run_on_hosts(rate, sys.executable, __file__)
        network = "--latency", f"{latency * 1e6:.0f}us", "--bandwidth", round(bandwidth)
        for name, job in jobs.items():
            (point,) = predicted(profiles[name], *network, "--cores", 2, "--cores-per-host", 1)
            (run,) = run_on_hosts(
                rate, *MPIMR, "bench", "scaling", "-q", "--json", "-w", 2, "--repeats", 1, *job
            )["runs"]
            network_fraction = point["split"]["network"] / point["seconds"]
            detail = f"{point['seconds']:.2f} s ({network_fraction:.0%} network), {run['seconds']:.2f} s"
            ratio = point["seconds"] / run["seconds"]
            yield Figure(f"predicted / measured, {name} at {rate}", [ratio], detail, least=0.67, most=1.5)


def on_twister_clusters(folder):
    """Predict the runs of the Twister paper. Each profile is of a smaller input, and is scaled up."""
    np.save(folder / "web.npy", web(2_000_000, 53_000_000))  # as many links a page as CWDS3
    times = 35_339 / 6000
    cases = [
        ("SW-G, 50,000 Alu", ("swg", shared("sequences/AluY.fa")), 625, 25, 5565, "1,1632", "efficiency"),
        ("SMACOF, 35,339 items", None, times**2, times, 2048, "8,256,1024", "relative_efficiency"),
        (
            "PageRank, CWDS3",
            ("pagerank", folder / "web.npy", *FIXED),
            15.6,
            15.6,
            1024,
            "128,256",
            "relative_efficiency",
        ),
    ]
    for name, job, work, data, tasks, cores, formula in cases:
        report = folder / "SMACOF.json" if job is None else profile(folder / "large.json", *job)
        growth = "--work-factor", work, "--data-factor", data, "--tasks", tasks, "--cores", cores
        for network, options in ("1 Gbit/s", GIGABIT), ("100 Gbit/s", ()):
            for point in predicted(report, *growth, *options)[1:]:
                figures = point["loop"] or point
                split = ", ".join(
                    f"{part} {seconds / figures['seconds']:.0%}" for part, seconds in figures["split"].items()
                )
                detail = f"{figures['seconds']:.3g} s; by formula 1, {figures['efficiency']:.0%}; {split}"
                yield Figure(
                    f"predicted %, {name}, {point['cores']} cores, {network}",
                    [100 * figures[formula]],
                    detail,
                )


def measure():
    with tempfile.TemporaryDirectory() as folder:
        yield from against_measurement(Path(folder))
        yield from on_twister_clusters(Path(folder))


if __name__ == "__main__":
    ping_pong()
