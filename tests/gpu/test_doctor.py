"""`xlaplug doctor` with the real plugin.

The simulated driver computes nothing, so there the doctor rightly reports a wrong answer. Only the
test on hardware looks at that verdict.
"""

import os
import shutil
import sys
import venv

import pytest

from doctor.staged_cuda import copy_as_release, put_first, skip_if_the_system_has
from support.environments import paste
from support.processes import document_of, run_cli, run_python
from support.simulated_driver import LAUNCHES

pytestmark = pytest.mark.gpu

NVML = "libnvidia-ml.so.1"


@pytest.fixture(autouse=True)
def jax_may_choose(machine):
    del os.environ["JAX_PLATFORMS"]


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """An environment without JAX, since the installed JAX fits only one of the wheels."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    return folder


class Report:
    def __init__(self, python=None):
        result = run_cli("doctor", "cuda", "--json", *(["--python", python] if python else []))
        document = document_of(result)
        self.status = result.returncode
        self.findings = {finding["id"]: finding for finding in document["findings"]}
        self.stages = document["plugins"][0]["stages"]
        self.causes = [
            finding["id"]
            for finding in document["findings"]
            if finding["severity"] in ("warning", "error")
            and not finding["caused_by"]
            and "gave a wrong answer" not in finding["message"]
        ]

    def assert_cause(self, cause, effect):
        """Assert that this is the only root cause and that it explains the effect."""
        assert (self.status, self.causes) == (1, [cause]), self.findings
        assert self.findings[effect]["caused_by"] == cause
        assert self.findings[cause]["severity"] == "error"
        return self.findings[cause]

    def has_no_fault_before_the_answer(self):
        assert self.causes == [], self.findings
        return self.stages["client"] == "passed"


@pytest.fixture
def without_nvml(simulated_driver, tmp_path):
    skip_if_the_system_has(NVML)
    shutil.copy(simulated_driver.driver / "libcuda.so.1", tmp_path)
    os.environ["LD_LIBRARY_PATH"] = f"{tmp_path}:{simulated_driver.toolkit}"


@pytest.mark.computed_values
def test_all_is_well(gpus):
    report = Report()
    assert (report.status, set(report.stages.values())) == (0, {"passed"}), report.findings
    assert f"{gpus.count} device(s)" in report.findings["plugin-works"]["message"]
    assert ("collective-works" in report.findings) == (gpus.count > 1)


def test_a_healthy_machine_raises_no_alarm(request, gpus, bare_python):
    has_jax = request.node.callspec.params["gpus"] in ("cuda12-jax", "hardware")
    report = Report(None if has_jax else bare_python)
    if not gpus.are_simulated:
        # A machine that works may still deserve a warning, such as of a shadowed library.
        report.causes = [x for x in report.causes if report.findings[x]["severity"] == "error"]
    assert report.has_no_fault_before_the_answer()
    assert not [name for name in report.findings if name.startswith("nvml-")]
    if has_jax:
        assert (
            f"picks gpu, with {gpus.count} device(s)" in report.findings["jax-backend"]["message"]
        )


@pytest.mark.wheels("cuda12-jax")
def test_no_nvml(without_nvml):
    error = run_python("xlaplug.create_client('cuda')").stderr
    assert "No visible GPU devices" in error and "`xlaplug doctor cuda`" in error
    report = Report()
    assert NVML in report.assert_cause("nvml-missing", "client-failed")["message"]
    assert report.findings["jax-failed"]["caused_by"] == "nvml-missing"


@pytest.mark.wheels("cuda12-old")
def test_a_wheel_that_works_without_nvml(without_nvml, bare_python):
    report = Report(bare_python)
    assert report.has_no_fault_before_the_answer()
    assert report.findings["nvml-missing"]["severity"] == "info"


@pytest.mark.wheels("cuda12-new")
def test_an_nvml_of_another_release_and_its_fix(simulated_driver, bare_python, tmp_path):
    put_first(copy_as_release(simulated_driver.driver / NVML, tmp_path, "550.54.15"))
    finding = Report(bare_python).assert_cause("nvml-init-failed", "client-failed")
    assert "libnvidia-ml.so.550.54.15 returns 18" in finding["message"]
    paste(finding["command"])
    assert Report(bare_python).has_no_fault_before_the_answer()


@pytest.mark.wheels("cuda12-new")
@pytest.mark.parametrize(
    ("failures", "cause"),
    [
        ({"cuInit": 803, "nvmlInit": 18}, "driver-mismatch"),
        ({"cuInit": 802}, "fabric-manager-stopped"),
        ({"cuInit": "crash"}, "driver-init-failed"),
        ({"nvmlInit": "crash"}, "nvml-init-failed"),
    ],
)
def test_the_driver_does_not_start(simulated_driver, bare_python, failures, cause):
    simulated_driver.fail(**failures)
    Report(bare_python).assert_cause(cause, "client-failed")


@pytest.mark.wheels("cuda12-new")
def test_a_gpu_that_another_process_has_filled(simulated_driver, bare_python):
    simulated_driver.set(held_mib=2000)
    simulated_driver.fail(cuDevicePrimaryCtxRetain=2)
    finding = Report(bare_python).assert_cause("gpu-memory-held", "client-failed")
    assert "process 4242" in finding["message"]


@pytest.mark.wheels("cuda12-new")
def test_a_kernel_that_faults(simulated_driver, bare_python):
    simulated_driver.fail(**dict.fromkeys(LAUNCHES, 700))
    report = Report(bare_python)
    assert (report.causes, report.stages["client"]) == (["program-failed"], "passed")
    assert "CUDA_ERROR_ILLEGAL_ADDRESS" in report.findings["program-failed"]["message"]


@pytest.mark.wheels("cuda13")
def test_cuda_13_on_a_v100(simulated_driver, bare_python):
    simulated_driver.set(capability=70)
    findings = Report(bare_python).findings
    assert findings["program-failed"]["caused_by"] == "gpu-too-old"
    assert findings["gpu-too-old"]["command"].endswith("install 'jax[cuda12]'")


@pytest.mark.wheels("cuda12-new")
def test_ranks_with_a_mig_instance_each_agree(simulated_driver, bare_python):
    doctor = [sys.executable, "-m", "xlaplug_cli", "doctor", "cuda", "--python", bare_python]
    result = run_cli("launch", "--", *doctor, "--distributed", CUDA_VISIBLE_DEVICES="MIG-0,MIG-1")
    assert "All 2 ranks reached the coordinator and agree" in result.stdout, result.stderr
    assert "warning" not in result.stdout
    assert {call["gpu"] for call in simulated_driver.calls("cuDevicePrimaryCtxRetain")} == {0, 1}
