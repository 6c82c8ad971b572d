"""Whole-process times of xlaplug against JAX, taking turns: python tests/benchmarks/startup.py"""

import argparse
import os
import platform
import statistics
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

TARGETS = {"list the plugins": 0.25, "start to first result": 0.15}

XLAPLUG_ADD = '''
import numpy as np, xlaplug
exe = xlaplug.create_client().compile("""
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %0 = stablehlo.add %x, %x : tensor<8xf32>
    return %0 : tensor<8xf32>
  }""")
assert np.asarray(exe(np.arange(8, dtype=np.float32))[0])[7] == 14
'''
JAX_ADD = """
import numpy as np, jax
assert np.asarray(jax.jit(lambda x: x + x)(np.arange(8, dtype=np.float32)))[7] == 14
"""
RACES = {
    "list the plugins": (
        [Path(sys.executable).with_name("xlaplug"), "list"],
        [sys.executable, "-c", "import jax; jax.devices()"],
    ),
    "start to first result": ([sys.executable, "-c", XLAPLUG_ADD], [sys.executable, "-c", JAX_ADD]),
}


def seconds(command):
    env = {**os.environ, "TPU_SKIP_MDS_QUERY": "1"}
    start = time.perf_counter()
    subprocess.run(command, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def medians(commands, rounds):
    """Taking turns, after one round to warm the caches."""
    turns = [[seconds(command) for command in commands] for _ in range(rounds + 1)][1:]
    return list(map(statistics.median, zip(*turns, strict=True)))


def describe_machine(rounds):
    packages = ", ".join(f"{name} {version(name)}" for name in ("jax", "ml_dtypes", "numpy"))
    print(f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    print(f"{packages}; medians of {rounds} rounds\n")


def verdict(ratio, aim):
    return f"{ratio:.3f}, {'within' if ratio <= aim else 'MISSES'} {aim:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = parser.parse_args().rounds

    describe_machine(rounds)
    print(f"{'':24}{'xlaplug':>9}{'JAX':>9}{'ratio':>7}")
    for name, commands in RACES.items():
        ours, theirs = medians(commands, rounds)
        print(f"{name:24}{ours:8.3f}s{theirs:8.3f}s  {verdict(ours / theirs, TARGETS[name])}")


if __name__ == "__main__":
    main()
