import os
import re
import select
import subprocess
import sys
from contextlib import suppress
from unittest.mock import patch

import psutil
import pytest

import xlaplug
from support.environments import examine
from support.jobs import eventually
from support.processes import document_of, run_cli
from xlaplug._doctor.probe import all_reduce
from xlaplug._doctor.report import STAGES


@pytest.fixture(autouse=True)
def nothing_on_standard_error(capfd):
    yield
    assert capfd.readouterr().err == ""


def doctor(plugin=None, options=(), timeout=60, **variables):
    with patch.dict(os.environ, {name: str(value) for name, value in variables.items()}):
        diagnosis = examine(plugin, options, timeout=timeout).diagnosis
    return diagnosis.as_document()


def doctor_command(*arguments, **variables):
    result = run_cli("doctor", "--json", *arguments, **variables)
    document = document_of(result)
    has_error = any(finding["severity"] == "error" for finding in document["findings"])
    assert (result.returncode, result.stderr) == (int(has_error), "")
    assert all(f["fix"] for f in document["findings"] if f["severity"] == "error")
    return document


def by_plugin(document):
    findings = [f for f in document["findings"] if f["id"] != "collective-works"]
    return {finding["plugin"]: (finding["id"], finding["severity"]) for finding in findings}


def test_a_healthy_machine():
    document = doctor_command()
    assert by_plugin(document).items() >= {
        "cpu": ("plugin-works", "ok"),
        "cuda": ("no-chips", "info"),
        "tpu": ("no-chips", "info"),
    }.items()  # fmt: skip
    (cpu,) = [plugin for plugin in document["plugins"] if plugin["name"] == "cpu"]
    assert cpu["stages"] == dict.fromkeys(STAGES, "passed")
    assert "cpu_device_count=4" in document["findings"][0]["message"]
    (summed,) = [f["message"] for f in document["findings"] if f["id"] == "collective-works"]
    assert float(re.search(r"across 4 devices .* of (\S+) GB/s", summed)[1]) > 0


def test_a_wrong_sum_is_caught(fake):
    # The fake returns its argument, which is not the sum.
    with pytest.raises(xlaplug.errors.DataLossError, match=r"has 1\.0 at element 0 .* not 3\.0"):
        all_reduce(xlaplug.create_client(fake.path))


def test_options_reach_the_probe(quick_jax):
    findings = doctor_command("-o", "cpu_device_count=1")["findings"]
    assert "1 device(s)" in findings[0]["message"]
    assert "collective-works" not in str(findings)
    _, finding = doctor("cpu", CPU_NUM_DEVICES="many")["findings"]
    assert (finding["id"], "CPU_NUM_DEVICES" in finding["message"]) == (
        "plugin-misconfigured",
        True,
    )


@pytest.mark.parametrize(
    ("fault", "stage", "finding_id", "words"),
    [
        ("PJRT_Plugin_Initialize:13", "initialized", "initialize-failed", "failed on request"),
        ("PJRT_Plugin_Initialize:exit", "initialized", "initialize-failed", "with status 0"),
        ("PJRT_Client_Create:abort", "client", "client-failed", "SIGABRT: Check failed: the fake"),
        ("PJRT_Buffer_ToHostBuffer:abort", "program", "program-failed", "PJRT_Buffer_ToHostBuffer"),
        ("PJRT_Client_Compile:12", "program", "program-failed", "PJRT_Client_Compile"),
        # The fake returns its argument, which is not twice its argument.
        ("PJRT_Client_Create:noisy", "program", "program-failed", "wrong answer"),
    ],
)
def test_names_the_stage_that_failed(fake, fault, stage, finding_id, words):
    document = doctor(fake, FAKE_PJRT_FAULT=fault)
    ((finding,), (plugin,)) = document["findings"], document["plugins"]
    assert (finding["id"], words in finding["message"]) == (finding_id, True), finding
    before = STAGES.index(stage)
    assert list(plugin["stages"].values())[: before + 1] == ["passed"] * before + ["failed"]


@pytest.mark.slow
def test_a_hang_is_stopped(fake):
    document = doctor(fake, timeout=4, FAKE_PJRT_FAULT="PJRT_Client_Create:block")
    assert "no answer within 4 s" in document["findings"][0]["message"]


def test_a_library_that_does_not_load(fake):
    fake.path.write_bytes(fake.path.read_bytes()[:5000])
    cause, effect = doctor_command(fake)["findings"]
    assert cause["id"] == "library-corrupt"
    assert cause["fix"] == "Reinstall it, or download it again."
    assert (effect["id"], effect["caused_by"]) == ("load-failed", "library-corrupt")


def test_one_plugins_crash_does_not_stop_the_rest(fake, quick_jax):
    document = doctor(PJRT_LIBRARY_PATH=fake, FAKE_PJRT_FAULT="PJRT_Client_Create:abort")
    assert by_plugin(document)["cpu"] == ("plugin-works", "ok")
    assert document["findings"][0]["plugin"] == "library"


@pytest.mark.slow
def test_chips_without_their_library(machine):
    machine.tpus(4)
    finding = doctor(TPU_LIBRARY_PATH="/absent.so")["findings"][0]
    assert finding["command"] == "unset TPU_LIBRARY_PATH"
    assert (finding["id"], finding["severity"]) == ("plugin-unavailable", "error")
    assert "tpu has 4 chip(s)" in finding["message"]


def test_a_plugin_without_chips_is_started_only_by_name(site, fake, quick_jax):
    site.library("libtpu/libtpu.so", fake)
    fault = {"FAKE_PJRT_FAULT": "PJRT_Plugin_Initialize:abort"}
    assert by_plugin(doctor(**fault))["tpu"] == ("no-chips", "info")
    assert by_plugin(doctor("tpu", **fault))["tpu"] == ("initialize-failed", "error")
    assert by_plugin(doctor(PJRT_DEVICE="TPU", **fault))["tpu"] == ("initialize-failed", "error")


def test_an_unknown_name(quick_jax):
    for document in (doctor("cpuu"), doctor(PJRT_DEVICE="cpuu")):
        assert "Did you mean 'cpu'" in str(document["findings"][0])


def probes_of(parent):
    with suppress(psutil.Error):
        family = psutil.Process(parent.pid).children(recursive=True)
        return [process for process in family if "doctor.probe" in str(process.cmdline())]
    return []


def test_the_probe_does_not_outlive_a_killed_doctor(fake):
    env = {**os.environ, "FAKE_PJRT_FAULT": "PJRT_Client_Create:block"}
    with subprocess.Popen([sys.executable, "-m", "xlaplug_cli", "doctor", fake], env=env) as parent:
        child = os.pidfd_open(eventually(lambda: probes_of(parent))[0].pid)
        parent.kill()
    # The fake would block for much longer than this.
    assert select.select([child], [], [], 15)[0]
    os.close(child)


def test_a_wrong_path_is_reported_even_without_chips(quick_jax):
    assert by_plugin(doctor(TPU_LIBRARY_PATH="/no.so"))["tpu"] == ("plugin-unavailable", "warning")
    named = by_plugin(doctor(PJRT_LIBRARY_PATH="/no/libtpu.so"))
    assert named["library"] == ("plugin-unavailable", "error")


def test_the_fix_is_the_next_step(make_fake):
    (finding,) = doctor("cpu", XLAPLUG_CPU_DEVICE_CONT=2)["findings"]
    assert finding["fix"].startswith("Rename it to XLAPLUG_CPU_CPU_DEVICE_COUNT")
    (finding,) = doctor(make_fake(ENTRY="Mangled"))["findings"]
    assert 'extern "C"' in finding["fix"]
