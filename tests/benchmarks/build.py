"""The time of `pip wheel --no-deps`, with its build isolation, against another git revision's.

Run it as: python tests/benchmarks/build.py REVISION. It builds the last commit, on two cores.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from startup import describe_machine

CHECKOUT = Path(__file__).resolve().parents[2]
CORES, TARGET = 2, 60


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def build(revision):
    """Return the seconds of a build from nothing, by the clock and of processor time."""
    with tempfile.TemporaryDirectory() as folder:
        tree = subprocess.check_output(["git", "archive", revision], cwd=CHECKOUT)
        subprocess.run(["tar", "--extract"], input=tree, cwd=folder, check=True)
        start, used = time.perf_counter(), processor_seconds()
        command = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "."]
        subprocess.run(command, cwd=folder, check=True)
        return time.perf_counter() - start, processor_seconds() - used


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("revision", help="the rival, such as the last release's commit")
    parser.add_argument("--rounds", type=int, default=3, help="by default %(default)s")
    arguments = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CORES])

    revisions = ("HEAD", arguments.revision)
    took = np.array([[build(x) for x in revisions] for _ in range(arguments.rounds)])
    medians = np.median(took, axis=0)
    describe_machine(arguments.rounds)
    for revision, (clock, processor) in zip(revisions, medians, strict=True):
        print(f"{revision:12} {clock:4.0f} s, and {processor:.0f} s of processor time")
    clock, processor = np.median(took[:, 0] / took[:, 1], axis=0)
    verdict = "within" if medians[0, 0] <= TARGET else "MISSES"
    print(f"{clock:.2f} of the rival's time, {processor:.2f} of its processor time")
    print(f"HEAD {verdict} {TARGET} s")


if __name__ == "__main__":
    main()
