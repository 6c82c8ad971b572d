"""What NCCL, the driver, JAX and libtpu say when they fail leads to its cause."""

import os
import shutil

import pytest

import xlaplug.layer
from doctor.staged_checkup import DOCKER, checkup_of, stage, text_of
from doctor.staged_cuda import install
from support.environments import Environment, build_library
from xlaplug_plugins.cuda.checks import driver, failures, library_failures
from xlaplug_plugins.cuda.checks import machine as gpu_checks
from xlaplug_plugins.cuda.plugin import CudaPlugin
from xlaplug_plugins.tpu.plugin import TpuPlugin

# It is the CPU plugin, but it prints as NCCL does, and then dies, in a program on several devices.
BROKEN_COLLECTIVES = """
    #include <dlfcn.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include "pjrt_c_api.h"
    static PJRT_LoadedExecutable_Execute* execute;
    static PJRT_Error* checked(PJRT_LoadedExecutable_Execute_Args* args) {
      if (args->num_devices == 1 || getenv(getenv("CURED_BY"))) return execute(args);
      if (getenv("NCCL_DEBUG") && !*getenv("NCCL_DEBUG_FILE")) printf("%s", getenv("WARNING"));
      _Exit(1);
    }
    const PJRT_Api* GetPjrtApi() {
      const PJRT_Api* real = ((void* (*)())dlsym(dlopen(CPU, RTLD_NOW), "GetPjrtApi"))();
      PJRT_Api* own = memcpy(malloc(real->struct_size), real, real->struct_size);
      execute = real->PJRT_LoadedExecutable_Execute;
      own->PJRT_LoadedExecutable_Execute = checked;
      return own;
    }
"""


@pytest.fixture(scope="module")
def broken_plugin(tmp_path_factory, cpu_library):
    flags = [f"-I{xlaplug.layer.include_path()}", f'-DCPU="{cpu_library}"']
    return build_library(
        tmp_path_factory.mktemp("broken") / "a.so", BROKEN_COLLECTIVES, flags=flags
    )


@pytest.fixture
def broken(gpu, broken_plugin):
    shutil.copy(broken_plugin, gpu.site / "jax_plugins/xla_cuda12/xla_cuda_plugin.so")
    os.environ.update(CURED_BY="NOTHING", WARNING="")
    return gpu


@pytest.fixture
def no_earlier_fault(monkeypatch):
    """Leave out the checks that start the driver, which has its own tests."""
    starters = (driver.nvidia_driver, gpu_checks.gpu_access)
    rows = [(a, b, [x for x in checks if x not in starters]) for a, b, checks in failures._ROWS]
    monkeypatch.setattr(failures, "_ROWS", rows)
    monkeypatch.setattr("xlaplug.checks.Checkup.ask_child", lambda *_, **__: {})


@pytest.mark.vendor
def test_nccls_warning_reaches_the_doctor_without_a_file(broken, machine, tmp_path):
    stage(machine, f"{DOCKER} NCCL_DEBUG_FILE={tmp_path}/log")
    os.environ["WARNING"] = "NCCL WARN Error while creating shared memory segment /dev/shm/nccl-a"
    report = broken.examine("cuda")
    assert "--shm-size" in report.only("shared-memory-low").fix
    assert not any("not known" in finding.fix for finding in report.findings)


@pytest.mark.vendor
def test_a_silent_failure_is_tried_without_direct_copies(broken):
    os.environ["CURED_BY"] = "NCCL_P2P_DISABLE"
    finding = broken.examine("cuda").only("peer-to-peer-broken", "passed with NCCL_P2P_DISABLE=1")
    assert finding.command == "export NCCL_P2P_DISABLE=1"


@pytest.mark.vendor
def test_an_unknown_cause_is_called_so(broken):
    finding = broken.examine("cuda").only("collective-failed")
    assert (finding.fix.startswith("The cause is not known."), finding.command) == (True, "")


@pytest.mark.parametrize(
    ("output", "stated", "name", "words"),
    [
        (
            "Call to ibv_reg_mr failed with error Cannot allocate memory",
            "",
            "limit-too-low",
            "-l u",
        ),
        ("Call to socket failed: Too many open files", "", "limit-too-low", "ulimit -n 4096"),
        (
            "Error while attaching to shared memory segment /dev/shm/nccl-a",
            DOCKER,
            "shared-memory-unusable",
            "IPC",
        ),
        (
            "socketStartConnect: Connect to 10.8.0.2<4711> failed : No route",
            "",
            "interface-unreachable",
            "IFNAME=lo",
        ),
        (
            "NET/IB : Got completion from peer 10.0.0.2<1> with error 12",
            "",
            "infiniband-unusable",
            "IB_DISABLE=1",
        ),
        ("Error: network socket not found.", "NCCL_NET=socket", "setting-unfit", "unset NCCL_NET"),
        ("Duplicate GPU detected : rank 0 and rank 1", "", "ranks-clash", "LOCAL_RANK"),
        (
            "transport/nvls.cc:158 NCCL WARN Cuda failure 1",
            "",
            "nccl-feature-fails",
            "NVLS_ENABLE=0",
        ),
        (
            "Cuda failure 217 'peer access is not supported between",
            "",
            "peer-to-peer-broken",
            "P2P_DISABLE=1",
        ),
        (
            "Cuda failure 500 'named symbol not found'",
            "",
            "library-too-old",
            "upgrade nvidia-nccl-cu12",
        ),
        (
            'Unrecognized element token "Rings"',
            "NCCL_ALGO=Rings",
            "setting-unfit",
            "unset NCCL_ALGO",
        ),
        ("Unable to load NCCL library.", "", "library-missing", "install nvidia-nccl-cu12"),
        (
            "Failed to retain context: CUDA_ERROR_DEVICE_UNAVAILABLE",
            "",
            "driver-init-failed",
            "compute mode",
        ),
        (
            "failed call to cuInit: CUDA_ERROR_SYSTEM_NOT_READY",
            "",
            "fabric-manager-stopped",
            "systemctl",
        ),
        ("kernel version 535.1 does not match DSO version 550.2", "", "driver-mismatch", "550.2"),
        ("CUDA_ERROR_OUT_OF_MEMORY: out of memory", "", "gpu-memory-held", "PREALLOCATE=false"),
        (
            "Found cuDNN version 90100, but JAX was built against version 90800",
            "",
            "library-too-old",
            "cu12<10,>=9.8'",
        ),
        (
            "Unable to load cuSOLVER. Is it installed?",
            "LMOD_CMD=a",
            "library-missing",
            "its module",
        ),
        ("Unable to load cuSPARSE. Is it installed?", "", "library-missing", "cusparse/lib"),
        ("Value 'sm_120a' is not defined for option 'gpu-name'", "", "ptxas-unfit", "--upgrade"),
        ("libdevice not found at ./libdevice.10.bc", "", "tool-missing", "xla_gpu_cuda_data_dir"),
        ("CUDA_ERROR_UNSUPPORTED_PTX_VERSION", DOCKER, "driver-too-old", "on the host"),
        ("no kernel image is available for execution", "", "library-too-old", "jax[cuda12]"),
        ("couldn't get temp CUBIN file name", "TMPDIR=/gone", "setting-unfit", "/gone"),
    ],
)
def test_a_message_of_cuda(shared_checkup, machine, no_earlier_fault, output, stated, name, words):
    stage(machine, stated)
    machine.limits(locked=(65536, "unlimited"))
    machine.file("sys/class/net/eth0/operstate", "up")
    found = list(CudaPlugin().explain_failure(shared_checkup, f"INTERNAL: {output}\nand so on"))
    assert [(x.id, words in text_of(x)) for x in found] == [(name, True)], found


@pytest.fixture(scope="module")
def shared_checkup(tmp_path_factory, nvidia_wheels, working_plugin):
    env = Environment(tmp_path_factory.mktemp("shared") / "env")
    env.jax("0.10.2")
    install(env, working_plugin, 12)
    shutil.copytree(nvidia_wheels, env.site / "nvidia")
    return checkup_of(env)


@pytest.mark.parametrize(
    "output",
    [
        "Unable to register cuDNN factory: one has already been registered",
        "NCCL INFO NET/Plugin: libnccl-net.so: cannot open shared object file",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "DNN library initialization failed. Look at the errors above for more details.",
    ],
)
def test_a_message_that_names_no_cause(shared_checkup, no_earlier_fault, output):
    assert list(CudaPlugin().explain_failure(shared_checkup, output)) == []


def test_a_check_that_found_the_fault_is_not_repeated(machine):
    stage(machine, DOCKER)
    assert list(CudaPlugin().explain_failure(checkup_of(chips=0), "CUDA_ERROR_NO_DEVICE")) == []


def test_a_share_of_memory_that_leaves_nothing_for_cublas(machine, no_earlier_fault):
    stage(machine, "XLA_PYTHON_CLIENT_MEM_FRACTION=.99")
    checkup = checkup_of(options={"memory_fraction": 0.99})
    (finding,) = CudaPlugin().explain_failure(checkup, "failed to create cublas handle")
    assert finding.command == "export XLA_PYTHON_CLIENT_MEM_FRACTION=0.8"


def test_the_loader_says_why_jax_cannot_load_a_library(cuda_env):
    shutil.rmtree(cuda_env.site / "nvidia/nvjitlink")
    finding = library_failures.why_not_loaded(checkup_of(cuda_env), "cusparse")
    assert "libnvJitLink.so.12: cannot open" in finding.message
    assert finding.command.endswith("--upgrade nvidia-nvjitlink-cu12")


@pytest.mark.parametrize(
    ("output", "stated", "name", "words"),
    [
        ("The TPU is already in use by process with pid 77777", "", "tpu-busy", "ps -fp 77777"),
        ("open(/dev/vfio/0): Device or resource busy", "", "tpu-busy", "another user or container"),
        ("open(/dev/accel0): Operation not permitted", DOCKER, "node-permissions", "--privileged"),
        ("Couldn't mmap: Resource temporarily unavailable", DOCKER, "limit-too-low", "memlock=-1"),
        ("Couldn't mmap: Cannot allocate memory", "", "limit-too-low", "ulimit -v unlimited"),
        ("No ba16c7433 device found.", "", "library-too-old", "[tpu]"),
        ("No TPU devices found", "TPU_VISIBLE_DEVICES=7", "setting-unfit", "unset TPU_VISIBLE_DEV"),
        (
            "Expected 4 worker addresses, got 1",
            "TPU_PROCESS_ADDRESSES=local",
            "setting-unfit",
            "=local",
        ),
        ("Failed to get global TPU topology", "", "tpu-slice-incomplete", "on all hosts"),
    ],
)
def test_a_message_of_libtpu(shared_checkup, machine, output, stated, name, words):
    machine.tpus(1)
    machine.limits(locked=(65536, 65536), space=(2**34, "unlimited"))
    stage(machine, f"dev/accel0 {stated}")
    (finding,) = TpuPlugin().explain_failure(shared_checkup, f"TPU initialization failed: {output}")
    assert (finding.id, words in text_of(finding)) == (name, True), finding
