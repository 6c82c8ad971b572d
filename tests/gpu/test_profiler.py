"""Device time and the CUDA plugin's own profiler, in `trace` and in `jax.profiler`."""

import json
import sys

import pytest

from support.processes import document_of, output_of, run_cli
from support.programs import DOUBLE
from support.vendor_wheels import FOLDER

pytestmark = pytest.mark.gpu

IN_JAX = {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
# This runs one kernel before JAX's profiler, two under it and one after it.
OWN_PROFILE = """
import pathlib, sys, jax, numpy as np
folder, double = pathlib.Path({folder!r}), jax.jit(lambda x: x + x)
x = double(np.ones(8, np.float32)).block_until_ready()
with jax.profiler.trace(folder):
    double(double(x)).block_until_ready()
double(x).block_until_ready()
data = jax.profiler.ProfileData.from_file(str(next(folder.rglob("*.xplane.pb"))))
lines = [x for p in data.planes if p.name == "/device:GPU:0" for x in p.lines]
print("kernels:", sum("add" in event.name for line in lines for event in line.events))
"""
BRIDGE = """
import jax, xlaplug, xlaplug.jax
class Acme(xlaplug.DevicePlugin):
    def library_path(self):
        return {library}
    def client_create_options(self):
        return dict(preallocate=False)
xlaplug.register_plugin("acme", Acme())
xlaplug.jax.register_platform("acme")
jax.config.update("jax_platforms", "acme")
"""


def profiled(tmp_path, script, **variables):
    """Return the summary, the executions, the kernels that add, and the command's output."""
    file = tmp_path / "trace.json"
    command = ("trace", "--profile", "--json", "--output", file, "--", sys.executable, "-c", script)
    result = run_cli(*command, **variables)
    summary = document_of(result)
    # CUPTI reports one dropped event in each of a process's later profiles, but loses no kernel.
    notes = [x for x in summary["profile"]["notes"] if " 1 events dropped because" not in x]
    assert (result.returncode, notes) == (0, []), result.stderr
    events = sorted(json.loads(file.read_text())["traceEvents"], key=lambda x: x["ts"])
    titles = {x["pid"]: x["args"]["name"] for x in events if x["name"] == "process_name"}
    on_gpu = [x for x in events if x["ph"] == "X" and titles[x["pid"]].endswith("/device:GPU:0")]
    executions = [x for x in events if x.get("cat") == "execution"]
    return summary, executions, [x for x in on_gpu if "add" in x["name"]], result.stderr


def assert_each_lies_in_its_execution(kernels, executions):
    # The two clocks are matched only once, by XLA.
    slack = 2000
    for kernel, execution in zip(kernels, executions, strict=True):
        assert execution["ts"] - slack < kernel["ts"]
        assert kernel["ts"] + kernel["dur"] < execution["ts"] + execution["dur"] + slack


def test_kernels_lie_in_their_executions(tmp_path):
    script = f"""if True:
        import time, numpy as np, xlaplug
        client = xlaplug.create_client("cuda", {{"preallocate": False}})
        double = client.compile({DOUBLE!r})
        for _ in range(3):
            double(np.ones(8, np.float32))[0].block_until_ready()
            time.sleep(0.02)
    """
    summary, executions, kernels, _ = profiled(tmp_path, script)
    assert len(kernels) == 3
    assert_each_lies_in_its_execution(kernels, executions)
    counts = {x["name"]: x["count"] for x in summary["profile"]["device_events"]}
    assert counts[kernels[0]["name"]] == 3


@pytest.mark.wheels("cuda13")
def test_queued_kernels_count_once(simulated_driver, tmp_path):
    simulated_driver.set(kernel_ms=50)
    script = f"""if True:
        import numpy as np, xlaplug
        client = xlaplug.create_client("cuda", {{"preallocate": False}})
        double, x = client.compile({DOUBLE!r}), client.put(np.ones(8, np.float32))
        [double(x) for _ in range(8)][-1][0].block_until_ready()
    """
    summary, executions, _, _ = profiled(tmp_path, script)
    (program,) = summary["programs"]
    whole = (executions[-1]["ts"] + executions[-1]["dur"] - executions[0]["ts"]) / 1e6
    assert 8 * 0.05 <= program["device_seconds"] <= whole + 1e-6
    assert program["queued_seconds"] > 0


@pytest.mark.wheels("cuda12-jax")
def test_a_traced_program_may_use_jax_profiler_itself(gpus, tmp_path):
    script = OWN_PROFILE.format(folder=str(tmp_path))
    summary, executions, kernels, output = profiled(tmp_path, script, **IN_JAX)
    assert ("kernels: 2\n" in output, len(kernels), len(executions)) == (True, 4, 4), output
    assert "profiler_controller" not in output
    if gpus.are_simulated:
        assert any("events dropped" in note for note in summary["profile"]["notes"])


@pytest.mark.wheels("cuda12-jax")
def test_the_bridge_does_not_register_the_profiler_of_jaxs_plugin_again(tmp_path):
    script = BRIDGE.format(library='xlaplug.get_plugin("cuda").library_path()')
    script += OWN_PROFILE.format(folder=str(tmp_path))
    *_, output = profiled(tmp_path, script)
    assert ("kernels: 2\n" in output, "profiler_controller" in output) == (True, False), output


@pytest.mark.wheels("cuda12-new")
def test_jax_profiler_gets_the_kernels_of_a_plugin_newer_than_jax(simulated_driver, tmp_path):
    library = FOLDER / "cuda12-new/jax_plugins/xla_cuda12/xla_cuda_plugin.so"
    script = BRIDGE.format(library=repr(str(library))), OWN_PROFILE.format(folder=str(tmp_path))
    # JAX must not find the wheel itself.
    assert output_of(*script, PYTHONPATH="") == "kernels: 2\n"


@pytest.mark.computed_values
def test_a_slow_loop_comes_first(tmp_path):
    script = """if True:
        import jax, numpy as np
        def loop(x):
            return jax.lax.fori_loop(0, 2000, lambda _, x: jax.numpy.tanh(x) + x[::-1], x)
        def step(x):
            return -x
        x = jax.device_put(np.ones((4096, 4096), np.float32))
        loop, step = (jax.jit(f).lower(x).compile() for f in (loop, step))
        step(step(loop(x))).block_until_ready()
    """
    summary, *_ = profiled(tmp_path, script, **IN_JAX)
    loop, step = summary["programs"][:2]
    assert (loop["name"], step["name"]) == ("jit_loop", "jit_step")
    assert loop["device_seconds"] > summary["profile"]["device_events"][0]["seconds"] > 0
