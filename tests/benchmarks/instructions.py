"""The instructions in a call, against bare C++ and JAX: python tests/benchmarks/instructions.py

It needs Valgrind. Unlike times, these counts do not depend on what else the machine is doing.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from operator import methodcaller
from pathlib import Path

from calls import start_runners

from support.fake import cxx

WORKS = {
    "run and wait": (methodcaller("run", 1), 2000),
    "100 in, 100 out": (methodcaller("run", 100), 100),
    "NumPy in and out": (methodcaller("host_to_host"), 2000),
    "put 32 bytes": (methodcaller("put"), 2000),
}
RUNNERS = ("xlaplug", "C++", "JAX")
COUNTER = """
#include <valgrind/callgrind.h>
extern "C" void Start() { CALLGRIND_START_INSTRUMENTATION; }
extern "C" void Zero() { CALLGRIND_ZERO_STATS; }
extern "C" void Dump(const char* name) { CALLGRIND_DUMP_STATS_AT(name); }
"""


def write_profiles(library):
    """Run each work under Callgrind, which writes a profile for each call of `Dump`."""
    counter, runners = ctypes.CDLL(library), start_runners("cpu")
    timers = {
        f"{title}: {name}": (work(runners[name]), repeats)
        for title, (work, repeats) in WORKS.items()
        for name in RUNNERS
    }
    for timer, _ in timers.values():
        timer(2)
    counter.Start()
    for name, (timer, repeats) in timers.items():
        counter.Zero()
        timer(repeats)
        counter.Dump(name.encode())


def count(folder):
    """The instructions of all threads, by the name of the profile."""
    (folder / "counter.cc").write_text(COUNTER)
    cxx("-shared", folder / "counter.cc", "-o", folder / "counter.so")
    valgrind = ["valgrind", "--quiet", "--tool=callgrind", "--instr-atstart=no"]
    child = [sys.executable, __file__, "--counter", folder / "counter.so"]
    subprocess.run(
        [*valgrind, f"--callgrind-out-file={folder}/profile", *child],
        env={**os.environ, "PYTHONHASHSEED": "0"},
        check=True,
    )
    pattern = re.compile(r"Client Request: (.*?)\n.*?^summary: (\d+)", re.DOTALL | re.MULTILINE)
    found = (pattern.search(profile.read_text()) for profile in folder.glob("profile.*"))
    return {match[1]: int(match[2]) for match in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a folder for the profiles")
    parser.add_argument("--counter", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.counter:
        return write_profiles(arguments.counter)

    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.keep or Path(scratch)).resolve()
        folder.mkdir(parents=True, exist_ok=True)
        counts = count(folder)
    print(f"{'instructions':18}{''.join(f'{x:>11}' for x in (*RUNNERS, 'of C++', 'of JAX'))}")
    for title, (_, repeats) in WORKS.items():
        ours, *rivals = (counts[f"{title}: {name}"] / repeats for name in RUNNERS)
        each = "".join(f"{x:11,.0f}" for x in (ours, *rivals))
        print(f"{title:18}{each}{''.join(f'{ours / rival:11.3f}' for rival in rivals)}")
    return None


if __name__ == "__main__":
    main()
