"""`list`, `info`, `trace`, `bench` and `check` with the real CUDA plugin."""

import json
import re
import sys
from pathlib import Path

import pytest
from packaging.version import Version

from gpu.computed_rules import COMPUTED_RULES, UNFINISHED_RULES
from support.processes import document_of, run_cli
from support.programs import DOUBLE, program
from support.recordings import record, values_of
from xlaplug.conformance._registry import all_rules

pytestmark = pytest.mark.gpu

WRONG_VALUE = re.compile(r"[^\n]* \(\w+\) is \[.*\], not \[.*\]\.", re.DOTALL)


def succeeds(*arguments, **variables):
    result = run_cli(*arguments, **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_list_and_info(gpus):
    listing = document_of(succeeds("list", "--json"))
    (cuda,) = [plugin for plugin in listing["plugins"] if plugin["name"] == "cuda"]
    assert (listing["default"], cuda["chips"], cuda["problem"]) == ("cuda", gpus.count, None)

    info = document_of(succeeds("info", "--json"))
    assert (info["platform_name"], info["library"]) == ("cuda", cuda["library"])
    assert [device["local_hardware_id"] for device in info["devices"]] == [*range(gpus.count)]
    for device in info["devices"]:
        is_default = {memory["kind"]: memory["default"] for memory in device["memories"]}
        assert (is_default["device"], is_default["pinned_host"]) == (True, False)
        assert re.fullmatch(r"\d+\.\d+", device["attributes"]["compute_capability"])


@pytest.mark.wheels("cuda13")
def test_list_calls_no_driver_and_info_opens_only_the_gpu_asked_for(simulated_driver):
    assert "wheel jax-cuda13-pjrt" in succeeds("list").stdout
    assert simulated_driver.calls("cuInit", "nvmlInit") == []

    assert "NVIDIA Simulated GPU" in succeeds("info", "-o", "visible_devices=1").stdout
    assert {call["gpu"] for call in simulated_driver.calls("cuDevicePrimaryCtxRetain")} == {1}
    assert simulated_driver.calls("cuMemCreate", "cuMemAlloc") == []


def traced(tmp_path, script, **variables):
    """Trace a script that uploads 32 bytes, runs a program and reads 32 bytes back."""
    output = tmp_path / "trace.json"
    command = ("trace", "--validate", "--json", "--output", output, "--", sys.executable, "-c")
    summary = document_of(succeeds(*command, script, **variables))
    assert [Path(x["library"]).name for x in summary["plugins"]] == ["xla_cuda_plugin.so"]
    assert (summary["validated"], summary["in_flight"]) == (True, [])
    assert summary["bytes"] == {"to_device": 32, "to_host": 32, "between_devices": 0}
    calls = {event["name"]: event for event in json.loads(output.read_text())["traceEvents"]}
    assert {"PJRT_Client_Compile", "PJRT_LoadedExecutable_Execute"} <= calls.keys()
    return summary, calls


def test_trace_of_xlaplug(tmp_path):
    script = f"""if True:
        import numpy as np, xlaplug
        client = xlaplug.create_client("cuda", {{"preallocate": False}})
        np.asarray(client.compile({DOUBLE!r})(client.put(np.ones(8, np.float32)))[0])
    """
    summary, calls = traced(tmp_path, script)
    assert summary["violations"] == []
    assert calls["PJRT_Client_Create"]["args"]["options"]["preallocate"] is False


@pytest.mark.wheels("cuda12-jax")
def test_trace_of_jax(tmp_path):
    script = "import jax, numpy as np; np.asarray(jax.jit(abs)(np.ones(8, np.float32)))"
    summary, _ = traced(
        tmp_path, script, JAX_PLATFORMS="cuda", XLA_PYTHON_CLIENT_PREALLOCATE="false"
    )
    assert [found for found in summary["violations"] if found["severity"] == "error"] == []


@pytest.mark.wheels("cuda12-jax")
def test_a_recording_of_jax_leaves_its_cpu_alone(tmp_path):
    script = """
        import jax
        jax.jit(abs)(np.arange(6, dtype=np.float32).reshape(2, 3))
        jax.jit(lambda x: x.astype(np.int8))(np.arange(-3, 0).astype(jax.numpy.int4))
    """
    variables = {"JAX_PLATFORMS": "", "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    recording = record(tmp_path, script, **variables).recording
    assert (recording.gaps, recording.notes) == ([], [])
    values = [values_of(call) for call in recording.calls]
    assert values == [[[[[0, 1, 2], [3, 4, 5]]]], [[[-3, -2, -1]]]]
    assert [program.flags for program in recording.programs] == [{}, {}]


@pytest.mark.wheels("cuda13")
def test_bench_counts_the_flops_inside_cublas(tmp_path):
    product = "%0 = stablehlo.dot %x, %x : (TYPE, TYPE) -> TYPE"
    (path := tmp_path / "dot.mlir").write_text(program("512x512xf32", product))
    flags = ["--flag=xla_gpu_autotune_level=0", "--flag=xla_gpu_enable_triton_gemm=false"]
    (cuda,) = document_of(succeeds("bench", path, "--runs=3", "--json", *flags))["plugins"]
    assert (cuda["cost"]["flops"], cuda["cost"]["source"]) == (2 * 512**3, "jaxlib")
    assert "__cublas" in cuda["notes"][0]
    assert cuda["peak_bytes"] >= cuda["memory"]["arguments"]


def checked(*arguments):
    """Return the rules that did not pass, except known failures, which must still fail."""
    # The limit is long, so that a busy machine does not look like a plugin that hangs.
    report = document_of(run_cli("check", "cuda", "--json", "--timeout", "60", *arguments))
    results = report["results"]
    assert [x for x in results if x["known"] and x["verdict"] != "fail"] == []
    return {x["rule"]: x for x in results if x["verdict"] != "pass" and not x["known"]}


def unsupported_by(gpus):
    lacking = {"buffers-14", "layouts-3"}
    if gpus.release >= Version("0.11"):
        lacking.add("table-10")
    if gpus.count == 1:
        lacking |= {"layouts-6", "aot-4"}
        lacking |= {rule.name for rule in all_rules() if rule.group == "multidevice"}
    return lacking


def test_check_fails_only_rules_that_need_computed_values(simulated_driver, gpus):
    names = [rule.name for rule in all_rules()]
    assert set(names) >= COMPUTED_RULES
    left = checked("--rule", ",".join(x for x in names if x not in UNFINISHED_RULES))
    lacking = unsupported_by(gpus)
    assert {x: left.pop(x)["verdict"] for x in lacking} == dict.fromkeys(lacking, "unsupported")
    # Stale bytes decide whether these pass, but each must get as far as reading a result.
    excused = {x for x in COMPUTED_RULES & left.keys() if WRONG_VALUE.fullmatch(left[x]["message"])}
    assert [result for name, result in left.items() if name not in excused] == []


@pytest.mark.computed_values
def test_check_passes(gpus):
    left = checked()
    verdicts = {name: result["verdict"] for name, result in left.items()}
    assert verdicts == dict.fromkeys(unsupported_by(gpus), "unsupported"), left
