"""Peak memory, copies and leaks: python tests/benchmarks/memory.py"""

import os
import statistics
import subprocess
import sys

from startup import JAX_ADD, XLAPLUG_ADD, describe_machine, verdict

import xlaplug

ROUNDS = 3
STATUS = """
import re
def mebibytes(field):
    return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) / 1024
"""
PEAK = "print(mebibytes('VmHWM'))"
ON_THE_PLUGIN = """
from jax._src import xla_bridge
xla_bridge.register_plugin("rival", library_path={!r}, priority=1000)
"""
TRANSFER = """
client, array = xlaplug.create_client(), xlaplug.empty(2**26)
array[:] = 1
before = mebibytes("VmRSS")
back = np.asarray(client.put(array, copy={0}), copy={0} and None)
print((mebibytes("VmHWM") - before) / 256)
"""
MILLION = """
x = np.arange(8, dtype=np.float32)
def calls(count):
    for _ in range(count):
        np.asarray(exe(x)[0])
    return mebibytes("VmRSS")
before = calls(20_000)
print(calls(1_000_000) - before)
"""


def measure(*parts, rounds=ROUNDS):
    command = [sys.executable, "-c", "\n".join([STATUS, *parts])]
    env = {**os.environ, "TPU_SKIP_MDS_QUERY": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
    runs = (
        subprocess.run(command, env=env, check=True, capture_output=True) for _ in range(rounds)
    )
    return statistics.median(float(run.stdout) for run in runs)


def main():
    describe_machine(ROUNDS)
    ours = measure(XLAPLUG_ADD, PEAK)
    print(f"Peak up to the first result: {ours:.0f} MiB")
    on_plugin = ON_THE_PLUGIN.format(str(xlaplug.get_plugin().library_path()))
    for rival, setup in (("JAX on the plugin", on_plugin), ("JAX as installed", "")):
        theirs = measure(setup, JAX_ADD, PEAK)
        print(f"  {rival}: {theirs:.0f} MiB; {verdict(ours / theirs, 0.7)}")
    for copy in (True, False):
        copies = measure(XLAPLUG_ADD, TRANSFER.format(copy))
        print(f"256 MiB there and back, copy={copy}: the peak grows by {copies:.2f} of the array")
    print(f"A million calls: {measure(XLAPLUG_ADD, MILLION, rounds=1):+.2f} MiB")


if __name__ == "__main__":
    main()
