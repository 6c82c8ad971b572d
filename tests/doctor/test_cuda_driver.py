"""The GPUs and their driver. A healthy machine is staged, and each test breaks one thing."""

import os
import shutil
from types import SimpleNamespace

import pytest

from doctor.staged_cuda import put_first, skip_if_the_system_has
from support.environments import build_library
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import statuses
from xlaplug_plugins.cuda.checks.machine import gpu_access


@pytest.mark.vendor
def test_a_healthy_machine(gpu):
    report = gpu.examine()
    assert (report.faults, report.diagnosis.default) == ([], "cuda")
    assert "preallocate=False" in report["plugin-works"].message


def test_the_plugin_on_a_machine_without_gpus_is_no_fault(cuda_env):
    assert cuda_env.examine().faults == []
    shutil.rmtree(cuda_env.site / "nvidia")
    assert cuda_env.examine().faults == []


@pytest.mark.vendor
def test_the_kernel_module_and_libcuda_differ(gpu, machine, simulated_driver):
    machine.driver("575.51.03")
    simulated_driver.fail(cuInit=803)
    finding = gpu.examine().only("driver-mismatch", "575.51.03", "libcuda.so.570.86.15")
    assert (finding.fix.split()[0], finding.command) == ("Reboot", "")


@pytest.mark.vendor
def test_a_forward_compatible_libcuda_is_no_mismatch(gpu, machine, simulated_driver):
    machine.driver("535.57.02")
    assert gpu.examine().faults == []
    simulated_driver.fail(cuInit=802)
    gpu.examine().only("fabric-manager-stopped")


def test_wsl_with_another_make_of_gpu(env, machine):
    machine.file("dev/dxg")
    machine.file("usr/lib/wsl/lib/libd3d12.so")
    env.jax("0.10.2")
    assert env.examine().faults == []


@pytest.mark.vendor
def test_a_container_without_gpu_access(gpu, machine):
    shutil.rmtree(machine.root / "dev")
    machine.file(".dockerenv")
    assert "--gpus all" in gpu.examine().only("container-lacks-gpus", "will not help").fix
    for path in (*gpu.site.glob("jax_cuda12*"), gpu.site / "jax_plugins"):
        shutil.rmtree(path)
    assert gpu.examine().faults == []


@pytest.mark.vendor
def test_no_kernel_module(gpu, machine):
    for name in ("dev", "proc"):
        shutil.rmtree(machine.root / name)
    (machine.root / "sys/bus/pci/devices/0000:00:00.0/driver").symlink_to("../nouveau")
    gpu.examine().only("driver-missing", "nouveau controls them")


def test_no_libcuda(cuda_env, machine):
    skip_if_the_system_has("libcuda.so.1")
    machine.gpus(2)
    machine.driver("570.86.15")
    cuda_env.examine().only("libcuda-missing")


@pytest.mark.vendor
def test_nodes_that_may_not_be_opened(gpu, machine):
    (machine.root / "dev/nvidia1").chmod(0)
    gpu.examine().only("node-permissions", "dev/nvidia1")


@pytest.mark.parametrize(
    ("status", "name", "command"),
    [
        (802, "fabric-manager-stopped", "nvidia-fabricmanager"),
        (999, "driver-init-failed", "nvidia_uvm"),
    ],
)
@pytest.mark.vendor
def test_cuinit_fails(gpu, simulated_driver, status, name, command):
    simulated_driver.fail(cuInit=status)
    assert command in gpu.examine().only(name, status).command


@pytest.mark.vendor
def test_the_toolkits_stub(gpu, tmp_path):
    put_first(build_library(tmp_path / "stubs/libcuda.so.1", "int cuInit() { return 34; }").parent)
    gpu.cure(gpu.examine().only("libcuda-stub", "stubs/libcuda.so.1"))


@pytest.mark.vendor
def test_a_libcuda_that_crashes(gpu, simulated_driver):
    simulated_driver.fail(cuInit="crash")
    gpu.examine().only("driver-init-failed", "SIGSEGV")


@pytest.mark.vendor
def test_a_linux_driver_inside_wsl(gpu, machine, simulated_driver):
    for name in ("dev", "proc", "sys"):
        shutil.rmtree(machine.root / name)
    machine.file("dev/dxg")
    shutil.copytree(simulated_driver.driver, machine.root / "usr/lib/wsl/lib")
    gpu.cure(gpu.examine().only("wsl-linux-driver"))


@pytest.mark.vendor
def test_another_process_has_preallocated(gpu, machine, simulated_driver):
    machine.file("proc/4242/cmdline", "python\0train.py\0--wandb\0hunter2hunter2\0")
    simulated_driver.set(memory_mib=80 << 10, held_mib=60 << 10)
    os.environ["CUDA_VISIBLE_DEVICES"] = "0"
    assert gpu.examine().faults == []
    os.environ.update(CUDA_VISIBLE_DEVICES="1", PJRT_ALLOCATOR_PREALLOCATE="true")
    words = ("GPU 1 has 20.0 GiB free", "process 4242 (python train.py ...) holds 60.0 GiB")
    gpu.cure(gpu.examine().only("gpu-memory-held", *words))


def test_gpus_that_a_cgroup_keeps_for_other_jobs(machine, monkeypatch):
    machine.gpus(2)
    checkup = SimpleNamespace(needed=True)
    withheld, access = [machine.root / "dev/nvidia1"], os.access
    monkeypatch.setattr(os, "access", lambda path, how: path not in withheld and access(path, how))
    for node in machine.root.glob("dev/nvidia*"):
        node.chmod(0o666)
    assert gpus.usable_count() == 1
    assert list(gpu_access(checkup)) == []
    withheld.append(machine.root / "dev/nvidia0")
    assert [finding.id for finding in gpu_access(checkup)] == ["gpus-hidden"]


def test_a_slurm_step_that_asked_for_no_gpu():
    os.environ["SLURM_JOB_ID"] = "7"
    assert "--gres" in statuses.status_finding(statuses.NO_DEVICE, "It fails.").fix
    os.environ["SLURM_GPUS_ON_NODE"] = "1"
    assert "--gres" not in statuses.status_finding(statuses.NO_DEVICE, "It fails.").fix
