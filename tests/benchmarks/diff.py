"""Times `xlaplug diff` against compiling and running the same training step on both plugins."""

import os
import resource
import statistics
import sys
import time
from pathlib import Path

os.environ["TPU_SKIP_MDS_QUERY"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

import xlaplug
from support import models
from support.miscompiling import MiscompilingPlugin
from xlaplug import testing

ROUNDS = 3
LAYERS = (2, 36)
DEFECTS = {
    "one operation": ("tanh_is_slightly_large", "stablehlo.tanh"),
    "two operations": ("fused_tanh_and_add", "stablehlo.add"),
}


def seconds(work):
    """Return the time by the clock, and that of this process and its children on the processor."""

    def used():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return np.array([time.perf_counter(), time.process_time() + sum(children[:2])])

    start = used()
    work()
    return used() - start


def measure(layers, clients):
    lowered, arrays = models.training_step("transformer", "float32", layers=layers)
    text = lowered.as_text(debug_info=True)

    def both():
        for client in clients:
            for result in client.compile(text)(*arrays):
                np.asarray(result)

    def naming(defect, operation):
        options = [f"defects={defect}"]
        report = testing.diff(text, *arrays, plugin=MiscompilingPlugin(), options=options)
        assert {x["operation"] for x in report["culprits"]} == {operation}

    work = {
        "two compiles and runs": both,
        "agreement": lambda: testing.assert_agrees(text, *arrays, plugin="cpu"),
        **{f"culprit of {name}": lambda x=x: naming(*x) for name, x in DEFECTS.items()},
    }
    rounds = ROUNDS if layers == LAYERS[0] else 1
    timings = [[seconds(x) for x in work.values()] for _ in range(rounds)]
    medians = [
        np.array([statistics.median(x) for x in zip(*row, strict=True)])
        for row in zip(*timings, strict=True)
    ]
    operations = sum(" = stablehlo." in x or ' = "stablehlo.' in x for x in text.splitlines())
    print(f"{operations:,} operations: seconds and ratio by the clock, then on the processor")
    for name, median in zip(work, medians, strict=True):
        (clock, processor), ratios = median, median / medians[0]
        print(
            f"  {name:28}{clock:7.1f}{ratios[0]:6.2f}{processor:9.1f}{ratios[1]:6.2f}", flush=True
        )


if __name__ == "__main__":
    clients = [xlaplug.create_client(name) for name in ("cpu", "jaxlib")]
    for layers in LAYERS:
        measure(layers, clients)
