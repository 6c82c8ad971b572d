"""What the layer adds to a call and to an execution, and what a recording adds to a step.

Run it as: python tests/benchmarks/layer.py
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from calls import take_turns
from rivals import Bare
from startup import describe_machine

import xlaplug
import xlaplug.layer

sys.path.append(str(Path(__file__).parents[1]))
from support.environments import build_library

ROUNDS = 40
# The CPU plugin under a table of its own, since the layer wraps each table in one way only.
COPY = """
#include <dlfcn.h>
#include <string.h>
void* GetPjrtApi() {{
  static long table[512];
  long* real = ((long* (*)())dlsym(dlopen("{library}", RTLD_NOW), "GetPjrtApi"))();
  memcpy(table, real, real[0]);
  ((int*)table)[9] += {newer_by};
  return table;
}}
"""
# A step whose 16 MiB of weights are constant, or else new each time.
STEP = """
import sys, time, jax, numpy as np
weights, x = jax.device_put(np.eye(2048, dtype="f4")), np.ones((256, 2048), "f4")
def loss(w, x):
    return jax.numpy.tanh(x @ w).sum()
train = jax.jit(lambda w, x: w - 1e-3 * jax.grad(loss)(w, x))
infer, times = jax.jit(loss), []
for step in range(15):
    batch, start = x + step, time.perf_counter()
    if sys.argv[1] == "training":
        weights = train(weights, batch).block_until_ready()
    else:
        infer(weights, batch).block_until_ready()
    times.append(time.perf_counter() - start)
print(np.median(times))
"""


def step_seconds(work, recorded):
    with tempfile.TemporaryDirectory() as folder:
        trace = ["-m", "xlaplug_cli", "trace", "--output", os.devnull, "--record", folder, "--"]
        command = [*[sys.executable, *trace] * recorded, sys.executable, "-c", STEP, work]
        run = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "Incomplete" not in run.stderr and ("15 call(s)" in run.stderr) == recorded
        return float(run.stdout)


def time_recording():
    for work in ("inference", "training"):
        times = np.array([[step_seconds(work, x) for x in (False, True)] for _ in range(3)])
        plain, recorded = np.median(times, axis=0) * 1e3
        ratio = np.median(times[:, 1] / times[:, 0])
        print(f"{work:11} {plain:5.0f} ms in JAX, {recorded:.0f} ms recorded, {ratio:.1f} times")


def main():
    # This comes first, because the modes below leave their variables set.
    time_recording()
    library = xlaplug.get_plugin("cpu").library_path()
    with tempfile.TemporaryDirectory() as folder:
        tracing = {"_XLAPLUG_TRACE_FOLDER": folder, "_XLAPLUG_TRACE_LIMIT": "500000"}
        # How much newer the plugin says it is, variables on top of those before, and the aim.
        modes = {
            "forwarding": (0, {}, 50),
            "padding": (50, {}, 50),
            "tracing": (50, tracing, 500),
            "validating": (50, {"XLAPLUG_LAYER_VALIDATE": "1"}, None),
        }
        callers = {"direct": Bare(library)}
        for name, (newer_by, variables, _) in modes.items():
            source = COPY.format(library=library, newer_by=newer_by)
            copy = build_library(Path(folder, f"lib{name}.so"), source)
            os.environ.update(variables, XLAPLUG_LAYER_PLUGIN=str(copy))
            callers[name] = Bare(str(xlaplug.layer.library_path()))
        took = take_turns({name: bare.trivial() for name, bare in callers.items()}, ROUNDS)
        runs = {
            arity: take_turns({x: callers[x].run(arity) for x in ("direct", "tracing")}, ROUNDS)
            for arity in (1, 100)
        }
        assert list(Path(folder).glob("*.notes")), "nothing was traced"

    describe_machine(ROUNDS)
    print(f"direct      {np.median(took['direct']) * 1e9:5.0f} ns")
    for name, (*_, aim) in modes.items():
        added = np.median(took[name] - took["direct"]) * 1e9
        verdict = f", {'within' if added <= aim else 'MISSES'} {aim}" if aim else ""
        ratio = np.median(took[name] / took["direct"])
        print(f"{name:11} {added:+5.0f} ns, {ratio:.1f} times{verdict}")
    for arity, run in runs.items():
        added = np.median(run["tracing"] - run["direct"]) * 1e6
        ratio = np.median(run["tracing"] / run["direct"])
        print(f"a traced execution with {arity} result(s) {added:+.1f} us, {ratio:.2f} times")


if __name__ == "__main__":
    main()
