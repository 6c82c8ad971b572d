"""Tests the advice about NVML. The staged plugin works without it, so only a crash is a fault."""

import os
import shutil
from pathlib import Path

import pytest

from doctor.staged_cuda import copy_as_release, put_first, skip_if_the_system_has
from support.environments import build_library, paste

pytestmark = pytest.mark.vendor

NAME = "libnvidia-ml.so.1"


@pytest.fixture
def without_nvml(gpu):
    skip_if_the_system_has(NAME)
    Path(os.environ["LD_LIBRARY_PATH"], NAME).unlink()
    return gpu


def advice(env, name):
    report = env.examine("cuda")
    assert report.faults == []
    return report[name]


def cure(env, finding):
    paste(finding.command)
    assert [x for x in env.examine("cuda").findings if x.id.startswith("nvml-")] == []


@pytest.mark.parametrize(
    ("files", "words"),
    [([], "at 570.86.15"), ([".dockerenv"], "NVIDIA_DRIVER_CAPABILITIES=compute,utility")],
)
def test_it_is_nowhere(without_nvml, machine, files, words):
    for name in files:
        machine.file(name)
    finding = advice(without_nvml, "nvml-missing")
    assert NAME in finding.message and words in finding.fix and not finding.command


def test_the_copy_that_works_is_found_elsewhere(without_nvml, simulated_driver):
    for folder, release in (("a/lib", "550.54.15"), ("b/lib", "570.86.15")):
        copy_as_release(simulated_driver.driver / NAME, without_nvml.root / folder, release)
    finding = advice(without_nvml, "nvml-missing")
    assert f"b/lib/{NAME} works" in finding.fix
    cure(without_nvml, finding)


def test_wsl(gpu, machine, simulated_driver, tmp_path):
    skip_if_the_system_has(NAME)
    for name in ("dev", "proc", "sys"):
        shutil.rmtree(machine.root / name)
    machine.file("dev/dxg")
    # Only libcuda is on the search path, as where the user has linked it into a folder there.
    own, linked = machine.root / "usr/lib/wsl/lib", tmp_path / "linked"
    for folder in (own, linked):
        folder.mkdir(parents=True)
    (linked / "libcuda.so.1").symlink_to(shutil.copy(simulated_driver.driver / "libcuda.so.1", own))
    os.environ["LD_LIBRARY_PATH"] = str(linked)
    assert "driver in Windows" in advice(gpu, "nvml-missing").fix
    shutil.copy(simulated_driver.driver / NAME, own)
    cure(gpu, advice(gpu, "nvml-missing"))


def test_it_is_of_another_release(without_nvml, simulated_driver, tmp_path):
    put_first(copy_as_release(simulated_driver.driver / NAME, tmp_path / "other", "550.54.15"))
    finding = advice(without_nvml, "nvml-init-failed")
    assert "libnvidia-ml.so.550.54.15 returns 18 (Driver/library version" in finding.message
    assert "release, 570.86.15. Reboot" in finding.fix


def test_the_toolkits_stub_comes_first(gpu, tmp_path):
    source = 'int nvmlInit_v2() { return 9; } char* nvmlErrorString() { return "A stub"; }'
    put_first(build_library(tmp_path / "stubs" / NAME, source).parent)
    cure(gpu, advice(gpu, "nvml-init-failed"))


def test_a_crash_is_a_fault_for_any_plugin(gpu, simulated_driver):
    simulated_driver.fail(nvmlInit="crash")
    gpu.examine().only("nvml-init-failed", "SIGSEGV")


def test_it_is_not_blamed_for_another_failure(without_nvml, fake):
    shutil.copy(fake.path, without_nvml.site / "jax_plugins/xla_cuda12/xla_cuda_plugin.so")
    os.environ["FAKE_PJRT_FAULT"] = "PJRT_Client_Create:13"
    report = without_nvml.examine()
    assert (report.faults, report["nvml-missing"].severity) == (["client-failed"], "info")
