import re
import subprocess
from pathlib import Path

import numpy as np
import pytest

from conformance.checking import check, messages
from support.environments import build_library, forwarding_to
from xlaplug._discovery.request import Request
from xlaplug.conformance._expect import Destination, Violation
from xlaplug.conformance._registry import GROUPS, all_rules, select_rules
from xlaplug.conformance._runner import run_suite
from xlaplug_plugins.cpu import CpuPlugin

# For each defect: the rules that must catch it, and a related rule that must still pass.
DEFECTS = {
    "null slot": ("table-5", "table-6"),
    "short table": ("table-4", "table-5"),
    "profiler cannot stop": ("table-9", "table-10"),
    "short profiler": ("table-9,table-10", "table-7"),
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
    "unknown optimized format": ("compiling-20", "multidevice-9"),
    "shardings dropped": ("multidevice-9", "compiling-13"),
    "layout read backwards": ("layouts-1", "transfers-7"),
    "layout is the host's": ("layouts-2,layouts-3", "layouts-1"),
    "wrong layout reported": ("layouts-4,layouts-5", "layouts-1"),
    "copy ignores the layout": ("layouts-6", "layouts-2"),
    "size in elements": ("managers-1", "managers-2"),
    "buffers in reverse": ("managers-2", "managers-1"),
    "offset ignored": ("managers-3", "managers-2"),
    "ready at once": ("managers-4", "managers-3"),
    "done too early": ("managers-5", "managers-9"),
    "error text lost": ("managers-6", "managers-7"),
    "manager owns buffers": ("managers-7", "managers-1"),
    "metadata crashes": ("managers-8", "managers-7"),
    "null manager crashes": ("managers-9", "managers-8"),
    "aot: keeps the first program": ("aot-1,aot-5", "aot-2"),
    "aot: add is multiply": ("aot-2", "aot-1"),
    "aot: needs a client": ("aot-3", "aot-2"),
    "aot: keeps the first options": ("aot-4", "aot-1"),
    "store: one user_arg": ("store-1", "store-2"),
    "store: read after free": ("store-2", "store-1"),
    "store: terminator expected": ("store-2", "store-1"),
    "store: devices shared": ("store-2", "store-3"),
    "store: value leaked": ("store-3", "store-2"),
    "store: freed twice": ("store-3", "store-2"),
    "store: error ignored": ("store-4", "store-2"),
    "store: size unset": ("store-5", "store-1"),
}


def test_the_cpu_plugin_breaks_only_the_rules_that_it_is_known_to():
    report, verdicts = check("cpu")
    known = {name for name in CpuPlugin.known_failures if not name.startswith("stablehlo.")}
    assert {name for name in verdicts if verdicts[name] == "fail"} == known
    lacking = select_rules(["table-9,devices-12,compiling-9,topology-4,layouts-3,aot,store"])
    assert [name for name in verdicts if verdicts[name] == "unsupported"] == [
        x.name for x in lacking
    ]
    assert len(report["readiness"]) >= 3
    # torch_xla's profiler crashes on a plugin that has no profiler extension.
    (lacking,) = [x for x in report["readiness"] if not x["ready"]]
    assert (lacking["framework"], lacking["unmet_rules"]) == ("torch_xla", ["table-9"])
    assert lacking["missing"] + lacking["untried"] + lacking["untried_rules"] == []


@pytest.mark.parametrize("defect", DEFECTS)
def test_a_planted_defect_is_caught(defective, monkeypatch, defect):
    monkeypatch.setenv("DEFECT", defect)
    caught_by, neighbour = DEFECTS[defect]
    wanted = {**dict.fromkeys(caught_by.split(","), "fail"), neighbour: "pass"}
    assert check(defective, caught_by, neighbour)[1] == wanted


@pytest.mark.parametrize(
    ("variant", "rules", "verdict"),
    [
        ("aot: no defect", "aot", "pass"),
        ("store: no defect", "store", "pass"),
        ("layouts ignored", "layouts-1,layouts-4,layouts-5", "pass"),
        ("layouts ignored", "layouts-2,layouts-3,layouts-6", "unsupported"),
        ("", "store", "unsupported"),
        ("later profiler", "table-9", "pass"),
        ("later profiler", "table-10", "unsupported"),
    ],
)
def test_a_plugin_without_the_defect_does_not_fail(defective, monkeypatch, variant, rules, verdict):
    monkeypatch.setenv("DEFECT", variant)
    assert set(check(defective, rules)[1].values()) == {verdict}


def test_a_read_that_is_cut_short_does_not_show_the_suites_filler(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "half read")
    rules = ["transfers-3", "transfers-21", "transfers-22", "buffers-11", "numerics-5"]
    found = messages(defective, *rules)
    assert [name for name in found if "did not write" in found[name]] == rules
    assert found["transfers-22"].endswith("did not write 4 of 8 elements.")


def test_the_filler_is_not_taken_for_zero():
    with pytest.raises(Violation, match="did not write 3 of 3"):
        Destination(np.zeros(3, np.float32)).expect_written("The result", tolerance=1e-5)


def test_a_result_of_another_shape_is_reported_as_that(defective, monkeypatch):
    monkeypatch.setenv("DEFECT", "program changed")
    monkeypatch.setenv("FROM", "{replicated}")
    monkeypatch.setenv("TO", "{devices=[2]0,1}")
    assert messages(defective, "multidevice-7") == {
        "multidevice-7": "The shape of the array on device 0 is (4,), not (8,)."
    }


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


def test_the_manual_states_every_rule():
    manual = (Path(__file__).parents[2] / "docs/reference/rules.md").read_text()
    stated = re.findall(r"^- `([a-z]+-\d+)`: (.*)$", manual, re.MULTILINE)
    assert stated == [(rule.name, rule.statement) for rule in all_rules()]
    assert len(dict(stated)) == len(stated) >= 100
    assert f"[{len(stated)} rules]" in (Path(__file__).parents[2] / "docs/rules.md").read_text()
