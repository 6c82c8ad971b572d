import re
import subprocess
from pathlib import Path

import pytest

from support.environments import build_library, forwarding_to
from xlaplug._discovery.request import Request
from xlaplug.conformance._registry import GROUPS, all_rules, select_rules
from xlaplug.conformance._runner import run_suite
from xlaplug_plugins.cpu import CpuPlugin

# For each defect: the rule that must catch it, and a related rule that must still pass.
DEFECTS = {
    "null slot": ("table-5", "table-6"),
    "short table": ("table-4", "table-5"),
    "size ignored": ("structs-6", "structs-5"),
    "overrun": ("structs-2", "structs-3"),
    "error is ok": ("errors-1", "errors-2"),
    "attributes twice": ("attributes-1", "client-2"),
    "terminator": ("client-2", "client-3"),
    "unknown option": ("options-1", "options-3"),
    "equal ids": ("devices-3", "devices-4"),
    "one kind id": ("memories-5", "memories-6"),
    "strides ignored": ("transfers-10", "transfers-9"),
    "always shares": ("transfers-14", "transfers-16"),
    "never deletes": ("buffers-9", "buffers-11"),
    "null crashes": ("buffers-12", "buffers-13"),
    "calls twice": ("events-4", "events-7"),
    "errors lost": ("events-8", "events-9"),
    "one fingerprint": ("compiling-12", "compiling-13"),
    "results swapped": ("running-3", "running-4"),
    "sine is cosine": ("numerics-2", "numerics-3"),
    "always donates": ("donation-4", "donation-3"),
    "cut short": ("serialization-1", "serialization-4"),
    "copy stays": ("multidevice-2", "multidevice-3"),
    "shared staging": ("threads-1", "threads-2"),
    "other platform": ("topology-1", "topology-2"),
    "stamped topology": ("topology-3", "topology-2"),
    "scrambled topology": ("topology-3", "topology-2"),
}


def check(plugin, *rules, timeout=60):
    report = run_suite(Request(str(plugin), timeout=timeout), select_rules(rules), {})
    return report, {x["rule"]: x["verdict"] for x in report["results"]}


def test_the_cpu_plugin_breaks_only_the_rules_that_it_is_known_to():
    report, verdicts = check("cpu")
    assert {name for name in verdicts if verdicts[name] == "fail"} == set(CpuPlugin.known_failures)
    assert list(verdicts.values()).count("unsupported") == 3
    assert len(report["readiness"]) >= 3
    assert [(x["missing"], x["untried"]) for x in report["readiness"] if not x["ready"]] == []


@pytest.mark.parametrize("defect", DEFECTS)
def test_a_planted_defect_is_caught(defective, monkeypatch, defect):
    monkeypatch.setenv("DEFECT", defect)
    caught_by, neighbour = DEFECTS[defect]
    assert check(defective, caught_by, neighbour)[1] == {caught_by: "fail", neighbour: "pass"}


def test_every_group_has_a_defect():
    assert {"packaging", *(x.split("-")[0] for x, _ in DEFECTS.values())} == set(GROUPS)


def test_a_badly_packaged_library(tmp_path, cpu_library):
    python = build_library(tmp_path / "libpython3.so")
    nameless = tmp_path / "libnameless.so"
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", nameless], check=True)
    source = 'void _ZN4absl5MutexE() {} __attribute__((visibility("hidden")))'
    flags = ["-Wl,-rpath,/build,-z,execstack"]
    bad = build_library(
        tmp_path / "libbad.so",
        source + " void GetPjrtApi() {}",
        needs=[python, nameless],
        flags=flags,
    )
    good = build_library(tmp_path / "libgood.so", forwarding_to(cpu_library))
    assert [set(check(x, "packaging")[1].values()) for x in (bad, good)] == [{"fail"}, {"pass"}]


def test_a_hang_fails_its_own_rule(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "hangs")
    report, verdicts = check(defective, "buffers-2,buffers-3,buffers-4", timeout=2)
    assert list(verdicts.values()) == ["pass", "fail", "pass"]
    assert "hung in PJRT_Buffer_UnpaddedDimensions" in report["results"][1]["message"]


def test_a_client_that_crashes_fails_only_one_rule(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "no client")
    report, verdicts = check(defective, "devices-1", "events-11", "events-1")
    assert verdicts == {
        "client-1": "fail",
        "devices-1": "unsupported",
        "events-1": "unsupported",
        "events-11": "pass",
    }
    assert "SIGABRT in PJRT_Client_Create" in report["results"][0]["message"]


def test_a_known_group_covers_its_rules():
    report = run_suite(Request("cpu"), select_rules(["packaging-1"]), {"Packaging": "later"})
    assert report["results"][0]["known"] == "later"


def test_the_functions_that_a_framework_would_lack(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "no memory kinds")
    rows = check(defective, "memories-6")[0]["readiness"]
    missing = {x["framework"]: x["missing"] for x in rows}
    assert (missing["JAX"], missing["xlaplug"]) == (["PJRT_Memory_Kind"], [])


def test_the_manual_states_every_rule():
    manual = (Path(__file__).parents[2] / "docs/rules.md").read_text()
    stated = re.findall(r"^\| `([a-z]+-\d+)` \| ([^|]*) \|$", manual, re.MULTILINE)
    assert stated == [(rule.name, rule.statement) for rule in all_rules()]
    assert len(dict(stated)) == len(stated) >= 100
