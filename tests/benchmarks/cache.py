"""A compile against a warm load, each in a new process: python tests/benchmarks/cache.py"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
sys.path.append(str(Path(__file__).parents[2] / "docs/examples"))

import jax
from startup import describe_machine, verdict

import transformer

ROUNDS, LAYERS = 5, 12
TIMED = """
import sys, time, xlaplug
client = xlaplug.create_client()
start = time.perf_counter()
exe = client.compile(sys.argv[1], cache=sys.argv[2] or False)
print(time.perf_counter() - start, exe.from_cache)
"""


def training_step():
    def loss(layers, x):
        for weights in layers:
            x, _ = transformer.block(x, *weights)
        return (x**2).mean()

    x, *weights = transformer.inputs()
    return jax.jit(jax.value_and_grad(loss)).lower([weights] * LAYERS, x).as_text()


def seconds(program, cache, from_cache):
    command = [sys.executable, "-c", TIMED, program, cache]
    took, hit = subprocess.run(command, check=True, capture_output=True, text=True).stdout.split()
    assert hit == str(from_cache)
    return float(took)


def main():
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "step.mlir")
        program.write_text(training_step())
        first = seconds(program, folder, False)
        turns = [
            (seconds(program, "", False), seconds(program, folder, True)) for _ in range(ROUNDS)
        ]
    cold, warm = map(statistics.median, zip(*turns, strict=True))
    describe_machine(ROUNDS)
    print(f"A training step of a {LAYERS}-layer transformer")
    print(f"compile {cold:.2f} s; into an empty cache {first:.2f} s; warm load {warm:.3f} s")
    print(f"Of the compile: {verdict(warm / cold, 0.2)}")


if __name__ == "__main__":
    main()
