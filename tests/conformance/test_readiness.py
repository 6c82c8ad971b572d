"""What `xlaplug check` says about the frameworks, and the rule about stated shardings."""

import pytest

from conformance.checking import check, messages
from support.command_line import call_cli
from xlaplug.conformance._abi import function_names
from xlaplug.conformance._readiness import assess

EVERY_FUNCTION = dict.fromkeys(function_names(), True)
OTHER_RULES = {"table-10": "pass", "compiling-20": "pass"}
SPLIT, WHOLE, SWAPPED = "{devices=[2]<=[2]}", "{replicated}", "{devices=[2]1,0}"
OPTIMIZED = """module attributes {%s} {
  func.func @main(%%a: tensor<4xf32>, %%b: tensor<8xf32>) -> (tensor<4xf32>, tensor<8xf32>) {
    return %%a, %%b : tensor<4xf32>, tensor<8xf32>
  }
}"""


def rows_of(framework, readiness):
    rows = [row for row in readiness if row["framework"] == framework]
    assert rows
    return rows


@pytest.mark.parametrize(
    ("verdict", "device_count", "ready"),
    [
        ("pass", 2, True),
        ("fail", 2, False),
        ("unsupported", 2, False),
        (None, 2, None),
        ("unsupported", 1, True),
        (None, 1, True),
        ("unsupported", None, None),
    ],
)
def test_jax_needs_stated_shardings_from_several_devices(verdict, device_count, ready):
    verdicts = OTHER_RULES | ({"multidevice-9": verdict} if verdict else {})
    readiness = assess(EVERY_FUNCTION, verdicts, device_count)
    for row in rows_of("JAX", readiness):
        assert row["ready"] is ready
        assert row["unmet_rules"] == ["multidevice-9"] * (ready is False)
        assert ("multidevice-9" in row["untried_rules"]) == (ready is None)
    assert rows_of("xlaplug", readiness)[0]["ready"] is True


def test_the_report_names_the_rule_that_jax_needs(defective):
    result = call_cli("check", defective, "--rule", "multidevice-9", DEFECT="shardings dropped")
    assert "The optimized program has no spmd_output_sharding." in result.stdout
    lines = [line for line in result.stdout.splitlines() if line.startswith("JAX")]
    assert [line.endswith("needs multidevice-9 to pass") for line in lines] == [True, True]
    # One rule cannot show whether the other frameworks are ready.
    assert "did not run" not in result.stdout


def test_a_plugin_with_one_device_is_not_asked_for_shardings():
    report, verdicts = check("cpu", *OTHER_RULES, "multidevice-9", options=["cpu_device_count=1"])
    assert verdicts == {**OTHER_RULES, "multidevice-9": "unsupported"}
    for row in rows_of("JAX", report["readiness"]):
        assert row["unmet_rules"] + row["untried_rules"] == []


@pytest.mark.parametrize(
    "function",
    ["Memory_Kind", "Executable_OptimizedProgram", "Executable_SizeOfGeneratedCodeInBytes"],
)
def test_the_functions_that_a_framework_would_lack(defective, monkeypatch, function):
    monkeypatch.setenv("DEFECT", f"lacks {function_names().index(function)}")
    readiness = check(defective, "memories-6,compiling-13,compiling-16")[0]["readiness"]
    for row in rows_of("JAX", readiness):
        assert (row["ready"], row["missing"]) == (False, [f"PJRT_{function}"])
    assert rows_of("xlaplug", readiness)[0]["missing"] == []


@pytest.mark.parametrize(
    ("parameters", "results", "message"),
    [
        ((SPLIT, WHOLE), (SPLIT, WHOLE), None),
        (None, (SPLIT, WHOLE), "no module attribute mhlo.spmd_parameters_shardings"),
        ((SPLIT, WHOLE), None, "no module attribute mhlo.spmd_output_sharding"),
        ((SWAPPED, WHOLE), (SPLIT, WHOLE), "The stated sharding of parameter 0 is not"),
        ((SPLIT, WHOLE), (SPLIT, SPLIT), "result 1 under its stated sharding is (8,), not (4,)"),
        ((SPLIT, WHOLE), ('"', WHOLE), "The optimized program cannot be read"),
    ],
)
def test_shardings_that_are_stated_in_mlir(defective, monkeypatch, parameters, results, message):
    stated = []
    if parameters:
        stated.append('mhlo.spmd_parameters_shardings = ["{}", "{}"]'.format(*parameters))
    if results:
        stated.append('mhlo.spmd_output_sharding = "{{{}, {}}}"'.format(*results))
    monkeypatch.setenv("DEFECT", "optimized mlir")
    monkeypatch.setenv("OPTIMIZED", OPTIMIZED % ", ".join(stated))
    if message:
        assert message in messages(defective, "multidevice-9")["multidevice-9"]
    else:
        assert check(defective, "multidevice-9")[1] == {"multidevice-9": "pass"}


@pytest.mark.parametrize(("verdict", "ready"), [("pass", True), ("unsupported", False)])
def test_only_torch_xla_needs_a_profiler(verdict, ready):
    readiness = assess(EVERY_FUNCTION, OTHER_RULES | {"table-9": verdict}, 1)
    found = {(row["framework"], row["ready"]) for row in readiness}
    assert found == {("JAX", True), ("torch_xla", ready), ("xlaplug", True)}


def test_a_topology_is_optional_but_must_be_complete():
    incomplete = {**EVERY_FUNCTION, "TopologyDescription_PlatformVersion": False}
    absent = {**incomplete, "Client_TopologyDescription": False}
    for row in rows_of("JAX", assess(incomplete, OTHER_RULES, 1)):
        assert row["missing"] == ["PJRT_TopologyDescription_PlatformVersion"]
    assert [row["ready"] for row in rows_of("JAX", assess(absent, OTHER_RULES, 1))] == [True, True]


@pytest.mark.parametrize("is_absent", [False, True])
def test_a_plugin_with_one_memory_is_asked_whether_it_can_copy(defective, monkeypatch, is_absent):
    monkeypatch.setenv("ONE_MEMORY", "1")
    if is_absent:
        monkeypatch.setenv("DEFECT", f"lacks {function_names().index('Buffer_CopyToMemory')}")
    report, verdicts = check(defective, "memories-9")
    assert verdicts == {"memories-9": "unsupported"}
    for row in rows_of("JAX", report["readiness"]):
        assert "PJRT_Buffer_CopyToMemory" not in row["untried"]
        assert row["missing"] == ["PJRT_Buffer_CopyToMemory"] * is_absent
