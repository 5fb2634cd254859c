"""The fault campaign's agent in each rank, which Python imports if this directory is on its path.

A rank writes its process id into the run's directory. On SIGWINCH, it then commits the fault that the
campaign has named there, wherever it stands. These are the faults that no signal from outside can cause.
"""

import os
import signal
import sys

DIRECTORY = os.environ.get("CAMPAIGN_RUN")
RANK = os.environ.get("OMPI_COMM_WORLD_RANK", os.environ.get("PMI_RANK"))


def write(name, value):
    with open(f"{DIRECTORY}/{name}", "w") as file:
        print(value, file=file)


def in_task():
    try:
        sys.modules["mpimr"].task()
    except RuntimeError:
        return False
    return True


def fork(ending):
    if RANK != "0" and not in_task():
        signal.setitimer(signal.ITIMER_REAL, 0.0005)  # try again
    elif child := os.fork():
        write("child-status", os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    elif ending == "raises":
        raise ValueError("in a forked child")
    elif ending == "exits":
        sys.exit(3)


def commit_fault(*_):
    import ctypes

    with open(f"{DIRECTORY}/fault-{RANK}") as file:
        fault = file.read()
    if fault.startswith("fork, child "):
        fork(fault.split()[-1])
    elif fault == "exit 0":
        os._exit(0)
    elif fault == "exit 1":
        os._exit(1)
    elif fault == "C exit":
        ctypes.CDLL(None).exit(2)
    elif fault == "abort":
        os.abort()
    elif fault == "segfault":
        ctypes.string_at(0)


if DIRECTORY and RANK and "entry_point" in " ".join(sys.orig_argv):
    signal.signal(signal.SIGWINCH, commit_fault)
    signal.signal(signal.SIGALRM, commit_fault)
    write(f"pid-{RANK}", os.getpid())
