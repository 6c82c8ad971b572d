"""Host work hidden behind device work: python tests/benchmarks/overlap.py"""

import statistics
import time

import numpy as np
from startup import describe_machine, verdict

import xlaplug

ROUNDS, STEPS = 9, 30
# Too narrow for XLA to use a second thread, so that the host keeps a core.
STEP = """
func.func @main(%x: tensor<2048xf32>) -> tensor<2048xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %0:2 = stablehlo.while(%i = %zero, %y = %x) : tensor<i32>, tensor<2048xf32> cond {
    %end = stablehlo.constant dense<1000> : tensor<i32>
    %more = stablehlo.compare LT, %i, %end : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    %sine = stablehlo.sine %y : tensor<2048xf32>
    %z = stablehlo.add %sine, %x : tensor<2048xf32>
    stablehlo.return %next, %z : tensor<i32>, tensor<2048xf32>
  }
  return %0#1 : tensor<2048xf32>
}"""


def loop(step, x, host_seconds):
    start = time.perf_counter()
    for _ in range(STEPS):
        # By the thread's own clock, so that time without a core does not count as work.
        end = time.thread_time() + host_seconds
        while time.thread_time() < end:
            pass
        (x,) = step(x)
    x.block_until_ready()
    return (time.perf_counter() - start) / STEPS


def main():
    client = xlaplug.create_client()
    step, x = client.compile(STEP), client.put(np.ones(2048, np.float32))
    turns = []
    for _ in range(ROUNDS):
        device = loop(step, x, 0)
        host = loop(lambda x: (x,), x, device)
        both = loop(step, x, device)
        turns.append((device, host, both, both / (device + host)))
    device, host, both, ratio = map(statistics.median, zip(*turns, strict=True))
    describe_machine(ROUNDS)
    print(
        f"A step: device {device * 1e3:.1f} ms, host {host * 1e3:.1f} ms, both {both * 1e3:.1f} ms"
    )
    print(f"Of their sum: {verdict(ratio, 0.6)}")


if __name__ == "__main__":
    main()
