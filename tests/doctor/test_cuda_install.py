"""Tests the doctor's advice on which CUDA plugin to install, and which to keep."""

import shutil

import pytest

from doctor.staged_cuda import install, toolkit
from support.environments import build_library
from xlaplug_plugins.cuda import CudaPlugin
from xlaplug_plugins.cuda.checks import driver as driver_checks
from xlaplug_plugins.cuda.checks.install import plugin_wheels


@pytest.fixture
def without_children(monkeypatch, pytestconfig):
    """Run only the checks that give this advice, and do not start the plugin."""

    def skip_probe(checkup):
        checkup.skip_probe("the test does not need it")
        return []

    # A snapshot should hold the whole report.
    if not pytestconfig.getoption("--doctor-snapshot"):
        checks = (plugin_wheels, driver_checks.nvidia_driver, skip_probe)
        monkeypatch.setattr(CudaPlugin, "doctor_checks", lambda _: checks)


@pytest.mark.parametrize(("driver", "major"), [("570.86.15", 12), ("580.65.06", 13)])
def test_a_gpu_and_no_plugin(env, machine, driver, major):
    machine.gpus(1)
    machine.driver(driver)
    env.jax("0.10.2", installer="uv")
    report = env.examine()
    assert report.faults[0] == "plugin-not-installed"
    assert report["plugin-not-installed"].command.endswith(f"'jax[cuda{major}]==0.10.2'")


@pytest.mark.vendor
def test_both_plugins(gpu, working_plugin):
    install(gpu, working_plugin, 13)
    for major in (12, 13):
        gpu.package(f"nvidia-cudnn-cu{major}", "9.9.1", files=["nvidia/cudnn/lib/libcudnn.so.9"])
    removal, repair = gpu.examine().only("plugins-clash", "12 and 13").command.split(" && ")
    assert removal.endswith("jax-cuda13-pjrt jax-cuda13-plugin nvidia-cudnn-cu13")
    assert "--force-reinstall" in repair and repair.endswith("nvidia-cudnn-cu12==9.9.1")


@pytest.mark.usefixtures("without_children")
def test_a_driver_too_old_for_any_plugin(env, machine):
    machine.gpus(1)
    machine.driver("470.57.02")
    assert "needs 525" in env.examine()["driver-too-old"].message


@pytest.mark.parametrize("has_both", [False, True])
@pytest.mark.vendor
def test_jax_follows_the_cuda_of_torch(gpu, use_driver, working_plugin, has_both):
    use_driver("580.65.06")
    if has_both:
        install(gpu, working_plugin, 13)
        for name in ("cudart.so.13", "cublas.so.13", "cusparse.so.12", "cufft.so.12"):
            build_library(gpu.site / f"nvidia/cu13/lib/lib{name}")
        toolkit(gpu.site / "nvidia/cu13", "13.0")
    gpu.package("torch", "2.13.0", "nvidia-cudnn-cu13==9.9.1")
    for major in (13, 12):
        gpu.package(f"nvidia-cudnn-cu{major}", "9.9.1", files=["nvidia/cudnn/lib/libcudnn.so.9"])
    removal, *_, repair = gpu.examine().only("plugins-clash").command.split(" && ")
    assert removal.endswith("nvidia-cudnn-cu12") and repair.endswith("nvidia-cudnn-cu13==9.9.1")


@pytest.mark.parametrize(
    ("settings", "name"),
    [({}, "driver-too-old"), ({"version": 13000, "capability": 70}, "gpu-too-old")],
)
@pytest.mark.vendor
def test_too_old_for_the_plugin(gpu, simulated_driver, working_plugin, settings, name):
    for path in (*gpu.site.glob("jax_cuda12*"), gpu.site / "jax_plugins"):
        shutil.rmtree(path)
    install(gpu, working_plugin, 13)
    simulated_driver.set(**settings)
    report = gpu.examine()
    assert report.faults[0] == name
    assert report[name].command.endswith("'jax[cuda12]==0.10.2'")


def make_the_first_gpu_a_v100(machine):
    machine.file("sys/bus/pci/devices/0000:00:00.0/device", "0x1db4\n")


@pytest.mark.usefixtures("without_children")
def test_an_old_gpu_and_no_plugin(env, machine):
    machine.gpus(1)
    machine.driver("580.65.06")
    make_the_first_gpu_a_v100(machine)
    env.jax("0.10.2")
    assert env.examine()["plugin-not-installed"].command.endswith("'jax[cuda12]==0.10.2'")


@pytest.mark.parametrize(
    ("driver", "is_old", "kept", "removed"),
    [("580.65.06", True, 12, 13), ("570.86.15", False, 12, 13), ("580.65.06", False, 13, 12)],
)
@pytest.mark.usefixtures("without_children")
def test_the_plugin_to_keep_is_the_one_that_is_chosen(
    cuda_env, machine, working_plugin, driver, is_old, kept, removed
):
    machine.gpus(1)
    machine.driver(driver)
    if is_old:
        make_the_first_gpu_a_v100(machine)
    install(cuda_env, working_plugin, 13)
    report = cuda_env.examine("cuda")
    removal, _ = report["plugins-clash"].command.split(" && ")
    assert removal.endswith(f"--yes jax-cuda{removed}-pjrt jax-cuda{removed}-plugin")
    assert f"xla_cuda{kept}/" in report.diagnosis.plugins[0].library


@pytest.mark.vendor
def test_an_old_gpu_that_only_the_driver_knows_of(
    gpu, use_driver, simulated_driver, working_plugin
):
    use_driver("580.65.06")
    simulated_driver.set(capability=70)
    install(gpu, working_plugin, 13)
    assert gpu.examine()["plugins-clash"].fix.startswith("Keep CUDA 12")


@pytest.mark.parametrize(("driver", "has_both"), [("580.65.06", False), ("570.86.15", True)])
@pytest.mark.usefixtures("without_children")
def test_jax_does_not_follow_a_torch_that_cannot_run(
    cuda_env, machine, working_plugin, driver, has_both
):
    machine.gpus(1)
    machine.driver(driver)
    if has_both:
        install(cuda_env, working_plugin, 13)
    else:
        make_the_first_gpu_a_v100(machine)
    cuda_env.package("torch", "2.13.0", "nvidia-cudnn-cu13==9.9.1")
    for major in (13, 12):
        files = ["nvidia/cudnn/lib/libcudnn.so.9"]
        cuda_env.package(f"nvidia-cudnn-cu{major}", "9.9.1", files=files)
    finding = cuda_env.examine()["plugins-clash"]
    # Removing torch's cuDNN would break torch.
    assert "nvidia-cudnn-cu13" not in finding.command
    assert finding.command.endswith("nvidia-cudnn-cu12==9.9.1") == has_both
    assert "a build of torch for CUDA 12" in finding.fix
