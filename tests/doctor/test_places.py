"""Each kind of container, scheduler and subsystem gets its own remedy and its usual folders."""

import os

import pytest

from doctor.staged_checkup import APPTAINER, DOCKER, POD, PODMAN, checkup_of, faults, stage, text_of
from doctor.staged_cuda import copy_as_release, skip_if_the_system_has
from support.environments import build_library, paste
from xlaplug import host
from xlaplug.checks import Limit
from xlaplug_plugins.cuda.checks import driver, statuses
from xlaplug_plugins.cuda.checks import machine as gpu_checks
from xlaplug_plugins.tpu.checks import chip_access

REMEDIES = ("docker run", "podman run", "container's resources", "exec --nv", "--gres")


@pytest.fixture(scope="module")
def libcuda(tmp_path_factory):
    """In a folder called compat, it fails as that library does on a desktop GPU."""
    source = """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <string.h>
        int cuInit() {
          Dl_info own;
          dladdr(cuInit, &own);
          return strstr(own.dli_fname, "/compat/") ? 804 : 0;
        }
    """
    return build_library(tmp_path_factory.mktemp("driver") / "libcuda.so.1", source)


@pytest.fixture
def gpu_host(machine):
    skip_if_the_system_has("libcuda.so.1")
    machine.gpus(1)
    machine.driver("570.86.15")
    return machine


@pytest.mark.parametrize(
    ("place", "name"),
    [
        ("", None),
        (f"{DOCKER} KUBERNETES_SERVICE_HOST=127.0.0.1", "kubernetes"),
        (f"{DOCKER} {APPTAINER}", "apptainer"),
        ("SINGULARITY_CONTAINER=/a.sif", "apptainer"),
        ("ENROOT_PID=7", "enroot"),
    ],
)
def test_the_kind_of_container(machine, place, name):
    stage(machine, place)
    assert host.container() == name


@pytest.mark.parametrize(
    ("place", "remedies"),
    [
        (DOCKER, ["docker run"]),
        (PODMAN, ["podman run"]),
        (POD, ["container's resources"]),
        (APPTAINER, ["exec --nv"]),
        ("SLURM_JOB_ID=7", ["--gres"]),
        (f"{APPTAINER} SLURM_JOB_ID=7", ["exec --nv", "--gres"]),
        (f"{APPTAINER} SLURM_JOB_ID=7 SLURM_JOB_GPUS=0", ["exec --nv"]),
    ],
)
def test_gpus_that_were_not_passed(machine, place, remedies):
    machine.gpus(2, nodes=[])
    stage(machine, place)
    (finding,) = faults(gpu_checks.gpu_access(checkup_of(chips=0)))
    assert [words for words in REMEDIES if words in finding.fix] == remedies


@pytest.mark.parametrize(
    ("place", "words"),
    [
        ("etc/slurm/slurm.conf", "login node"),
        ("SLURM_JOB_ID=7", "--gres"),
        ("WSL_DISTRO_NAME=Debian", "WSL 2"),
        (DOCKER, "--gpus all"),
    ],
)
def test_no_gpu_in_sight_is_a_fault_only_if_one_is_asked_for(machine, place, words):
    stage(machine, place)
    checkup = checkup_of(chips=0, needed=False)
    assert list(gpu_checks.gpu_access(checkup)) == []
    checkup.library = machine.root / "xla_cuda_plugin.so"
    (finding,) = gpu_checks.gpu_access(checkup)
    assert (finding.severity, words in text_of(finding)) == ("info", True)
    checkup.needed = True
    assert len(faults(gpu_checks.gpu_access(checkup))) == 1


@pytest.mark.parametrize("plugin", ["cuda", "tpu"])
def test_absent_hardware_comes_before_the_advice_to_install_its_plugin(env, plugin):
    env.jax("0.10.2", module="def devices(): raise AssertionError\n__version__ = '0.10.2'")
    os.environ["JAX_PLATFORMS"] = plugin
    report = env.examine()
    assert report.faults == ["no-hardware", "plugin-not-installed"]
    assert report["jax-failed"].caused_by == "no-hardware"


def test_the_variable_of_a_slurm_job_without_gpus_is_not_unset(gpu_host):
    stage(gpu_host, "SLURM_JOB_ID=7 CUDA_VISIBLE_DEVICES=NoDevFiles")
    (finding,) = gpu_checks.gpu_visibility(checkup_of(chips=0))
    assert ("--gres" in finding.fix, finding.command) == (True, "")


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (f"{DOCKER} NVIDIA_DRIVER_CAPABILITIES=utility", "'utility', and the container gets it"),
        (POD, "runtimeClassName"),
        (APPTAINER, "--nv"),
        ("LMOD_CMD=/lmod", "module avail"),
        ("dev/dxg", "driver in Windows"),
        ("", "at 570.86.15"),
    ],
)
def test_no_libcuda_anywhere(gpu_host, place, words):
    stage(gpu_host, place)
    (finding,) = driver.nvidia_driver(checkup_of())
    assert (finding.id, words in finding.fix, finding.command) == ("libcuda-missing", True, "")


@pytest.mark.parametrize(
    ("folder", "place"),
    [
        ("usr/local/nvidia/lib64", POD),
        (".singularity.d/libs", ""),
        ("run/opengl-driver/lib", ""),
        ("usr/lib64-nvidia", ""),
        ("sw/driver/lib64", "EBROOTDRIVER=/sw/driver"),
        ("env/targets/x86_64-linux/lib", "CONDA_PREFIX=/env"),
    ],
)
def test_libcuda_in_a_usual_folder(gpu_host, libcuda, folder, place):
    stage(gpu_host, place)
    copy_as_release(libcuda, gpu_host.root / "opt/old/lib", "550.54.15")
    copy_as_release(libcuda, gpu_host.root / folder, "570.86.15")
    (finding,) = driver.nvidia_driver(checkup_of())
    assert finding.command == f"export LD_LIBRARY_PATH={gpu_host.root / folder}"


@pytest.mark.parametrize(
    ("folder", "name"), [("compat", "driver-mismatch"), ("lib64/stubs", "libcuda-stub")]
)
def test_the_toolkits_libcuda_hides_the_hosts(gpu_host, libcuda, folder, name):
    stage(gpu_host, APPTAINER)
    wrong = copy_as_release(libcuda, gpu_host.root / "usr/local/cuda" / folder, "575.51.03")
    os.environ["LD_LIBRARY_PATH"] = str(wrong)
    (finding,) = driver.nvidia_driver(checkup_of())
    assert (finding.id, "--nv" in finding.fix) == (name, True)
    copy_as_release(libcuda, gpu_host.root / ".singularity.d/libs", "570.86.15")
    (finding,) = driver.nvidia_driver(checkup_of())
    paste(finding.command)
    assert list(driver.nvidia_driver(checkup_of())) == []


@pytest.mark.parametrize(
    ("place", "words"),
    [(DOCKER, "on the host"), ("SLURM_JOB_ID=7", "administrator"), ("dev/dxg", "in Windows")],
)
def test_no_command_that_only_the_hosts_root_could_run(machine, place, words):
    assert statuses.status_finding(999, "").command.startswith("sudo modprobe")
    stage(machine, place)
    finding = statuses.status_finding(999, "")
    assert (words in finding.fix, finding.command) == (True, "")


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (DOCKER, "docker run --ulimit memlock=-1"),
        (POD, "LimitMEMLOCK=infinity"),
        ("SLURM_JOB_ID=7", "--propagate=NONE"),
        ("", "* - memlock unlimited"),
    ],
)
def test_how_to_raise_a_limit(machine, place, words):
    stage(machine, place)
    machine.limits(locked=(65536, 65536))
    limit = Limit.of("locked memory")
    fix, command = limit.how_to_raise()
    assert (str(limit), words in fix, command) == ("64 KiB", True, "")
    machine.limits(locked=(65536, "unlimited"))
    assert Limit.of("locked memory").how_to_raise()[1] == "ulimit -l unlimited"


@pytest.mark.parametrize(
    ("place", "words"),
    [(PODMAN, "podman run"), (POD, "google.com/tpu"), (APPTAINER, "--contain"), ("", "runtime v")],
)
def test_tpu_chips_that_were_not_passed(machine, place, words):
    machine.tpus(4)
    stage(machine, place)
    (finding,) = chip_access(checkup_of())
    assert words in finding.fix and "docker" not in finding.fix
