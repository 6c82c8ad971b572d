"""The variables that choose a framework's device, and the start of torch_xla."""

import os
from importlib.util import find_spec

import pytest

import xlaplug
from doctor.stand_ins import jax, torch_xla
from support.environments import examine, paste
from xlaplug.checks import Finding

# This starts the platforms as JAX does, on a machine where only cpu and acme work.
PLATFORMS = """
import os
def devices():
    for name in os.environ.get("JAX_PLATFORMS", "acme").replace("gpu", "acme,rocm").split(","):
        if name not in ("cpu", "acme") or "BROKEN" in os.environ:
            raise RuntimeError(f"Unable to initialize backend '{name}': It failed.")
    return [types.SimpleNamespace(platform="acme", device_kind="chip")]
"""


@pytest.fixture
def acme_gpu(cpu_library):
    """Register an accelerator with one chip, which the doctor's own probe does not start."""

    def register(*checks):
        class Plugin(xlaplug.DevicePlugin):
            aliases = ("gpu",)

            def library_path(self):
                return cpu_library

            def physical_chip_count(self):
                return 1

            def doctor_checks(self):
                return checks

        xlaplug.register_plugin("acme", Plugin())

    with pytest.MonkeyPatch.context() as patch:
        result = [], {"loaded": "passed"}
        patch.setattr("xlaplug._doctor.probe_findings.try_plugin", lambda *_: result)
        yield register


@pytest.mark.parametrize(
    ("value", "command"),
    [
        ("gpu,cpu", "export JAX_PLATFORMS=acme,cpu"),
        ("ACME, cpu", "export JAX_PLATFORMS=acme,cpu"),
        ("amce", "export JAX_PLATFORMS=acme"),
        ("xpu,cpu", "export JAX_PLATFORMS=cpu"),
    ],
)
def test_a_platform_that_jax_cannot_start(env, acme_gpu, value, command):
    acme_gpu()
    jax(env, PLATFORMS)
    os.environ["JAX_PLATFORMS"] = value
    assert env.examine()["jax-failed"].command == command


def test_the_right_platform_is_not_blamed_when_it_fails(env, acme_gpu):
    acme_gpu()
    jax(env, PLATFORMS)
    os.environ.update(JAX_PLATFORMS="acme", BROKEN="1")
    finding = env.examine().only("jax-failed")
    assert ("cause is not known" in finding.fix, finding.command) == (True, "")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("cpu", "knows the device as CPU"),
        ("", "names no device"),
        ("CUDA", "no support for GPUs"),
        ("TPU", "no chips for 'TPU'"),
        ("XLA", "It has CPU, TPU"),
    ],
)
def test_a_device_that_torch_xla_cannot_start(env, value, words):
    torch_xla(env)
    os.environ["PJRT_DEVICE"] = value
    finding = env.examine()["torch-xla-failed"]
    assert (words in finding.message, finding.caused_by) == (True, None)
    assert finding.command == "export PJRT_DEVICE=CPU"


@pytest.mark.parametrize("device", ["CPU", "NEURON"])
def test_torch_xla_needs_no_plugin_of_ours_for_its_own_devices(env, device):
    torch_xla(env, "known['NEURON'] = None")
    os.environ["PJRT_DEVICE"] = device
    report = env.examine()
    assert (report.faults, report["torch-xla-device"].severity) == ([], "ok")


def test_the_outdated_name_of_a_gpu(env, acme_gpu):
    acme_gpu()
    torch_xla(env, "known['ACME'] = None", "2.5.0")
    os.environ["PJRT_DEVICE"] = "GPU"
    env.cure(env.examine().only("torch-xla-failed", "ACME"))


def test_torch_xla_falls_back_to_the_cpu(env, acme_gpu):
    acme_gpu()
    torch_xla(env, "known['ACME'] = None")
    env.cure(env.examine().only("torch-xla-not-on-accelerator", "PJRT_DEVICE is not set"))


def test_the_leftovers_of_xrt(env):
    torch_xla(env)
    os.environ["XRT_TPU_CONFIG"] = "localservice;0;localhost:51011"
    env.cure(env.examine().only("setting-unfit", "ignores XRT_TPU_CONFIG"))


def test_a_plugins_fault_explains_the_failure_of_torch_xla(env, acme_gpu):
    acme_gpu(lambda _: [Finding("cold", "error", "It is cold.", "Wait.", explains=["jax-failed"])])
    torch_xla(env, "def device(): raise RuntimeError('It failed.')")
    os.environ["PJRT_DEVICE"] = "ACME"
    assert env.examine()["torch-xla-failed"].caused_by == "cold"


@pytest.mark.parametrize("reason", ["busy", "rank", "xrt"])
def test_no_device_is_started_that_is_busy_or_needs_the_network(env, acme_gpu, reason):
    torch_xla(env, "def device(): raise RuntimeError('It was started.')", "1.13.0")
    if reason == "busy":
        acme_gpu(lambda checkup: checkup.skip_probe("it is busy"))
    elif reason == "rank":
        os.environ.update(RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    else:
        os.environ["XRT_TPU_CONFIG"] = "localservice;0;localhost:51011"
    assert "No device was started" in env.examine()["torch-xla-device"].message


def test_torch_xla_asks_no_cloud_and_leaves_no_files(env, tmp_path):
    names = "TPU_SKIP_MDS_QUERY", "XLA_SAVE_TENSORS_FILE"
    torch_xla(env, f"raise SystemError([os.environ.get(x) for x in {names}])")
    os.environ.update(TPU_SKIP_MDS_QUERY="yes", XLA_SAVE_TENSORS_FILE=str(tmp_path / "graphs"))
    assert env.examine()["torch-xla-import-failed"].message.endswith("['1', None]")


@pytest.mark.torch_xla
@pytest.mark.skipif(not find_spec("torch_xla"), reason="needs torch_xla")
def test_the_real_torch_xla():
    os.environ["PJRT_DEVICE"] = "cpu"
    paste(examine().only("torch-xla-failed", "knows the device as CPU").command)
    report = examine()
    assert report.faults == []
    assert report["torch-xla-device"].message.endswith("ran a computation on CPU.")
