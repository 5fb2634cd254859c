"""Kill workers and the driver at seeded random moments: python tests/campaign.py RUNS [FIRST SEED]

Every run must end in time with the very bits of an undisturbed one, and leave no process.
"""

import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import psutil
from harness import MPIMR, Command

JOBS = {
    "kmeans": "kmeans points.npy -k 40 --tol 0 --max-iter 250",
    "pagerank": "pagerank links.csv --tol 0 --max-iter 300",
    "mds": "mds items.npy --points --tol 0 --max-iter 250",
    "wordcount": "wordcount text.txt",
}


class Campaign:
    def __init__(self, folder):
        self.folder, self.undisturbed, self.tally = folder, {}, Counter()
        rng = np.random.default_rng(0)
        np.save(folder / "points.npy", rng.normal(size=(60_000, 4)))
        np.save(folder / "items.npy", rng.normal(size=(1200, 5)))
        np.savetxt(folder / "links.csv", rng.zipf(1.3, (150_000, 2)) % 30_000, "%d", ",")
        words = np.array(["".join(letters) for letters in rng.choice(list("abcdefgh"), (3000, 5))])
        (folder / "text.txt").write_text("\n".join(map(" ".join, rng.choice(words, (20_000, 10)))) * 8)

    def start(self, job, name, workers):
        (own := self.folder / name).mkdir()
        options = (
            "--fault-tolerant",
            "--reproducible",
            "--checkpoint",
            own / "saved",
            "--checkpoint-every",
            20,
        )
        words = *JOBS[job].split(), *options, "-w", workers, "-o", own / "out.h5"
        return Command(*MPIMR, *words, cwd=self.folder), own

    def reference(self, job):
        """The answer, and how long main takes. The first start may have kernels to compile."""
        for attempt in range(0 if job in self.undisturbed else 2):
            command, own = self.start(job, f"{job}-{attempt}", 1 + attempt)
            until(command, (own / "saved").exists)
            begun = time.monotonic()
            until(command, (own / "out.h5").exists)
            self.undisturbed[job] = answer(command.finish(), own), time.monotonic() - begun
        return self.undisturbed[job]

    def run(self, seed):
        """A run counts only if a kill disturbed it. Else it is made again, with earlier kills."""
        for attempt in range(8):
            if self.attempt(seed, attempt):
                return
        raise AssertionError(f"seed {seed}: no kill had any effect")

    def attempt(self, seed, attempt):
        rng, job = random.Random(seed), list(JOBS)[seed % len(JOBS)]
        expected, seconds = self.reference(job)
        command, own = self.start(job, f"run-{seed}-{attempt}", rng.choice([2, 3]))
        moment = rng.choice(["start", "main", "main", "main", "main", "save", "save"])
        if moment == "start":
            until(command, lambda: ranks(command))
            time.sleep(rng.uniform(0, 0.7) / 2**attempt)
        else:
            until(command, (own / "saved").exists)
            time.sleep(rng.uniform(0, 0.8 * seconds) / 2**attempt)
        victims = ranks(command)
        if moment == "save" and job != "wordcount" and attempt < 3:
            until(command, (own / "saved" / ".checkpoint.part").exists, pause=0.0002)
        for _ in range(rng.choice([1, 1, 2])):  # the second may strike the recovery from the first
            self.kill(victims, rng.random() < (0.7 if moment == "save" else 0.25), rng, own)
            time.sleep(rng.expovariate(10))
        assert answer(command.finish(limit=90), own) == expected, f"seed {seed}:\n{command.err}"
        signs = [word for word in ("recovered", "relaunch", "resumed") if word in command.err]
        self.tally.update([*signs, "runs" if signs else "too late"])
        return signs

    def kill(self, victims, driver, rng, own):
        wanted = [rank for rank in sorted(victims) if (rank == 0) == driver]
        with suppress(psutil.Error, IndexError):
            victims.pop(rng.choice(wanted)).kill()
            self.tally["drivers killed" if driver else "workers killed"] += 1
            self.tally["during a save"] += (own / "saved" / ".checkpoint.part").exists()


def until(command, condition, pause=0.005):
    deadline = time.monotonic() + 90
    while not condition() and command.process.poll() is None and time.monotonic() < deadline:
        time.sleep(pause)


def ranks(command):
    found = {}
    for process in command.survivors():
        with suppress(psutil.Error):
            variables = process.environ()
            rank = variables.get("OMPI_COMM_WORLD_RANK", variables.get("PMI_RANK"))
            if rank is not None and "orphan_killer" not in " ".join(process.cmdline()):
                found[int(rank)] = process
    return found


def answer(command, folder):
    assert command.status == 0, f"{folder.name}:\n{command.err}"
    with h5py.File(folder / "out.h5") as file:
        return {name: file[name][:].tolist() for name in file} | {k: str(v) for k, v in file.attrs.items()}


if __name__ == "__main__":
    count, first = int(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 0
    with tempfile.TemporaryDirectory() as name:
        campaign = Campaign(Path(name))
        for seed in range(first, first + count):
            try:
                campaign.run(seed)
            except Exception as error:
                campaign.tally["failures"] += 1
                print(f"seed {seed} failed: {error!r:.3000}", file=sys.stderr, flush=True)
    print(*(f"{what}: {number}" for what, number in sorted(campaign.tally.items())), sep=", ")
    sys.exit(campaign.tally["failures"] > 0)
