"""A healthy GPU machine is staged, and each test breaks one thing."""

import json
import os
import shlex
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.environments import build_library, paste
from support.machine import write
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks.machine import access_to_gpus

DRIVER = """
    #include <stdlib.h>
    static int stated(char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
    int cuInit(int flags) { return stated("STAGED_STATUS", 0); }
    int cuDriverGetVersion(int* v) { *v = stated("STAGED_CUDA", 12080); return 0; }
    int cuDeviceGetCount(int* n) { *n = 2; return 0; }
    int cuDeviceGetAttribute(int* v, int a, int d) {
      *v = a == 75 ? stated("STAGED_SM", 9) : 0; return 0;
    }
"""
NVML = """
    #include <stdlib.h>
    #include <string.h>
    typedef unsigned long long size;
    static size used() { return getenv("STAGED_GIB") ? (size)atoi(getenv("STAGED_GIB")) << 30 : 0; }
    int nvmlInitWithFlags(int flags) { return 0; }
    int nvmlDeviceGetCount_v2(int* n) { *n = 2; return 0; }
    int nvmlDeviceGetHandleByIndex_v2(int i, long* handle) { *handle = i + 1; return 0; }
    int nvmlDeviceGetMemoryInfo(long gpu, size* m) {
      m[0] = 80ull << 30; m[2] = gpu == 2 ? used() : 0; m[1] = m[0] - m[2]; return 0;
    }
    int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, int* n, size* out) {
      *n = gpu == 2 && used();
      if (out) out[0] = 4242, out[1] = used();
      return *n && !out ? 7 : 0;
    }
"""
WHEELS = {
    "cuda_runtime": "cudart.so.12",
    "cublas": "cublas.so.12",
    "cuda_cupti": "cupti.so.12",
    "cufft": "cufft.so.11",
}
LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def cudnn(folder, number):
    return build_library(folder / "libcudnn.so.9", f"long cudnnGetVersion() {{ return {number}; }}")


def jit_link(folder, minor):
    symbols = [f"__nvJitLinkAddData_12_{n}" for n in range(minor + 1)]
    source = "".join(f"void {symbol}() {{}}" for symbol in symbols)
    source += f"int nvJitLinkVersion(int* a, int* b) {{ *a = 12; *b = {minor}; return 0; }}"
    versions = {"libnvJitLink.so.12": "*"}
    return build_library(folder / "libnvJitLink.so.12", source, versions=versions)


def toolkit(folder, version):
    write(folder / LIBDEVICE)
    script = f"#!/bin/sh\necho 'Cuda compilation tools, release {version}, V{version}.85'"
    write(folder / "bin/ptxas", script).chmod(0o755)
    return folder


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    root = tmp_path_factory.mktemp("nvidia")
    for folder, name in WHEELS.items():
        build_library(root / f"nvidia/{folder}/lib/lib{name}")
    cudnn(root / "nvidia/cudnn/lib", 90901)
    build_library(
        root / "nvidia/cusparse/lib/libcusparse.so.12",
        "void __nvJitLinkAddData_12_6(); void f() { __nvJitLinkAddData_12_6(); }",
        needs=[jit_link(root / "nvidia/nvjitlink/lib", 6)],
        flags=["-Wl,--enable-new-dtags,-rpath,$ORIGIN/../../nvjitlink/lib"],
    )
    toolkit(root / "nvidia/cuda_nvcc", "12.6")
    build_library(root / "driver/libcuda.so.570.86.15", DRIVER, flags=["-Wl,-soname,libcuda.so.1"])
    (root / "driver/libcuda.so.570").rename(root / "driver/libcuda.so.1")
    build_library(root / "driver/libnvidia-ml.so.1", NVML)
    return root


def install(env, library, major):
    module = f"jax_plugins/xla_cuda{major}"
    write(env.site / module / "__init__.py", "def _load_nvidia_libraries(): ...")
    shutil.copy(library, env.site / module / "xla_cuda_plugin.so")
    env.package(f"jax-cuda{major}-pjrt", "0.10.2", files=[f"{module}/xla_cuda_plugin.so"])
    floors = (f"nvidia-cudnn-cu{major}<10,>=9.8", f"nvidia-cuda-nvcc-cu{major}>=12.6.85")
    env.package(
        f"jax-cuda{major}-plugin", "0.10.2", *(f'{x}; extra == "with-cuda"' for x in floors)
    )


@pytest.fixture
def gpu(env, machine, built, working_plugin):
    machine.gpus(2)
    machine.driver("570.86.15")
    env.jax("0.10.2")
    install(env, working_plugin, 12)
    shutil.copytree(built / "nvidia", env.site / "nvidia")
    os.environ["LD_LIBRARY_PATH"] = str(built / "driver")
    return env


def put_first(folder):
    os.environ["LD_LIBRARY_PATH"] = f"{folder}:{os.environ['LD_LIBRARY_PATH']}"


def test_a_healthy_machine(gpu):
    report = gpu.examine()
    assert (report.faults, report.diagnosis.default) == ([], "cuda")
    assert "preallocate=False" in report["plugin-works"].message


def test_the_plugin_on_a_machine_without_gpus_is_no_fault(gpu, machine):
    shutil.rmtree(machine.root)
    machine.root.mkdir()
    assert gpu.examine().faults == []
    shutil.rmtree(gpu.site / "nvidia")
    assert gpu.examine().faults == []


def test_an_old_nvjitlink_comes_first(gpu, tmp_path):
    put_first(jit_link(tmp_path / "cuda 12.1/lib64", 1).parent)
    before = os.environ["LD_LIBRARY_PATH"]
    report = gpu.examine()
    words = (tmp_path / "cuda 12.1/lib64/libnvJitLink.so.12", "(12.1)", "(12.6)", gpu.site)
    assert report["symbol-undefined"].caused_by == "library-shadowed"
    gpu.cure(report.only("library-shadowed", *words, "of LD_LIBRARY_PATH"))
    assert os.environ["LD_LIBRARY_PATH"].endswith(before)


def test_copies_that_do_no_harm(gpu, tmp_path):
    put_first(jit_link(tmp_path / "newer", 9).parent)
    build_library(tmp_path / "newer/libcufft.so.11.0.0.1")
    assert gpu.examine().faults == []


def test_two_copies_of_cudnn(gpu, tmp_path):
    gpu.package("nvidia-cudnn-cu12", "9.8.0.1")
    put_first(cudnn(tmp_path / "system", 90100).parent)
    gpu.cure(gpu.examine().only("library-shadowed", "(9.1.0)", "(9.9.1)"))


def test_an_old_cudnn_in_conda(gpu):
    shutil.rmtree(gpu.site / "nvidia/cudnn")
    gpu.make_conda()
    write(
        gpu.root / "conda-meta/jaxlib-0.10.2-0.json", json.dumps({"depends": ["cudnn >=9.10,<10"]})
    )
    cudnn(gpu.root / "lib", 90900)
    command = shlex.split(gpu.examine().only("library-too-old", "is 9.9.0", "needs 9.10").command)
    assert (command[0], command[-1]) == ("conda", "cudnn>=9.10")


def test_the_plugin_without_its_nvidia_wheels(gpu):
    shutil.rmtree(gpu.site / "nvidia")
    finding = gpu.examine().only("library-missing", "libcublas.so.12", "libcudnn.so.9")
    assert finding.command.endswith("install 'jax[cuda12]==0.10.2'")


@pytest.mark.parametrize(("driver", "major"), [("570.86.15", 12), ("580.65.06", 13)])
def test_a_gpu_and_no_plugin(env, machine, driver, major):
    machine.gpus(1)
    machine.driver(driver)
    env.jax("0.10.2", installer="uv")
    report = env.examine()
    assert report.faults[0] == "plugin-not-installed"
    assert report["plugin-not-installed"].command.endswith(f"'jax[cuda{major}]==0.10.2'")


def test_both_plugins(gpu, working_plugin):
    install(gpu, working_plugin, 13)
    for major in (12, 13):
        gpu.package(f"nvidia-cudnn-cu{major}", "9.9.1", files=["nvidia/cudnn/lib/libcudnn.so.9"])
    removal, repair = gpu.examine().only("plugins-clash", "12 and 13").command.split(" && ")
    assert removal.endswith("jax-cuda13-pjrt jax-cuda13-plugin nvidia-cudnn-cu13")
    assert "--force-reinstall" in repair and repair.endswith("nvidia-cudnn-cu12==9.9.1")


def test_no_ptxas(gpu, machine):
    shutil.rmtree(gpu.site / "nvidia/cuda_nvcc")
    finding = gpu.examine().only("tool-missing", "ptxas", "libdevice", "usr/local/cuda")
    assert finding.command.endswith("'nvidia-cuda-nvcc-cu12>=12.6.85'")
    toolkit(machine.root / "usr/local/cuda-12.8", "12.8")
    gpu.cure(gpu.examine().only("tool-missing"))


@pytest.mark.parametrize(
    ("version", "capability", "words"),
    [
        ("11.8", 9, "too old for a plugin for CUDA 12"),
        ("12.6", 10, "capability 10.0"),
        ("13.0", 9, "cannot load"),
    ],
)
def test_the_wrong_ptxas_wins(gpu, tmp_path, version, capability, words):
    toolkit(gpu.site / "nvidia/cuda_nvcc", "12.9")
    os.environ["CUDA_ROOT"] = str(toolkit(tmp_path / "system", version))
    os.environ.update(STAGED_SM=str(capability), XLA_FLAGS="--xla_cpu_enable_fast_math=false")
    gpu.cure(gpu.examine().only("ptxas-unfit", f"({version}.85, from CUDA_ROOT)", words, "12.9.85"))
    assert os.environ["XLA_FLAGS"].startswith("--xla_cpu_enable_fast_math=false ")


def test_the_kernel_module_and_libcuda_differ(gpu, machine):
    machine.driver("575.51.03")
    os.environ["STAGED_STATUS"] = "803"
    finding = gpu.examine().only("driver-mismatch", "575.51.03", "libcuda.so.570.86.15")
    assert (finding.fix.split()[0], finding.command) == ("Reboot", "")


def test_a_forward_compatible_libcuda_is_no_mismatch(gpu, machine):
    machine.driver("535.57.02")
    assert gpu.examine().faults == []
    os.environ["STAGED_STATUS"] = "802"
    gpu.examine().only("fabric-manager-stopped")


def test_a_driver_too_old_for_any_plugin(env, machine):
    machine.gpus(1)
    machine.driver("470.57.02")
    assert "needs 525" in env.examine()["driver-too-old"].message


def test_wsl_with_another_make_of_gpu(env, machine):
    machine.file("dev/dxg")
    machine.file("usr/lib/wsl/lib/libd3d12.so")
    env.jax("0.10.2")
    assert env.examine().faults == []


@pytest.mark.parametrize("has_both", [False, True])
def test_jax_follows_the_cuda_of_torch(gpu, working_plugin, has_both):
    if has_both:
        install(gpu, working_plugin, 13)
    gpu.package("torch", "2.13.0", "nvidia-cudnn-cu13==9.9.1")
    for major in (13, 12):
        gpu.package(f"nvidia-cudnn-cu{major}", "9.9.1", files=["nvidia/cudnn/lib/libcudnn.so.9"])
    removal, *_, repair = gpu.examine().only("plugins-clash").command.split(" && ")
    assert removal.endswith("nvidia-cudnn-cu12") and repair.endswith("nvidia-cudnn-cu13==9.9.1")


def test_a_fault_of_cuda_is_not_blamed_for_all_that_jax_raises(gpu, tmp_path):
    put_first(cudnn(tmp_path / "system", 91000).parent)
    gpu.jax("0.10.2", module="__version__ = '0'\ndef devices(): import absent")
    assert gpu.examine().faults == ["jax-failed", "library-shadowed"]


@pytest.mark.parametrize(
    ("variables", "name"),
    [({}, "driver-too-old"), ({"STAGED_CUDA": "13000", "STAGED_SM": "7"}, "gpu-too-old")],
)
def test_too_old_for_the_plugin(gpu, working_plugin, variables, name):
    for path in (*gpu.site.glob("jax_cuda12*"), gpu.site / "jax_plugins"):
        shutil.rmtree(path)
    install(gpu, working_plugin, 13)
    os.environ.update(variables)
    report = gpu.examine()
    assert report.faults[0] == name
    assert report[name].command.endswith("'jax[cuda12]==0.10.2'")


def test_a_container_without_gpu_access(gpu, machine):
    shutil.rmtree(machine.root / "dev")
    machine.file(".dockerenv")
    assert "--gpus all" in gpu.examine().only("container-lacks-gpus", "will not help").fix
    for path in (*gpu.site.glob("jax_cuda12*"), gpu.site / "jax_plugins"):
        shutil.rmtree(path)
    assert gpu.examine().faults == []


def test_no_kernel_module(gpu, machine):
    for name in ("dev", "proc"):
        shutil.rmtree(machine.root / name)
    (machine.root / "sys/bus/pci/devices/0000:00:00.0/driver").symlink_to("../nouveau")
    gpu.examine().only("driver-missing", "nouveau has them")


def test_no_libcuda(gpu):
    del os.environ["LD_LIBRARY_PATH"]
    if not any(Path("/usr/lib").glob("**/libcuda.so.1")):
        gpu.examine().only("libcuda-missing")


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
def test_cuinit_fails(gpu, status, name, command):
    os.environ["STAGED_STATUS"] = str(status)
    assert command in gpu.examine().only(name, status).command


def test_the_toolkits_stub(gpu, tmp_path):
    put_first(build_library(tmp_path / "stubs/libcuda.so.1", "int cuInit() { return 34; }").parent)
    gpu.cure(gpu.examine().only("libcuda-stub", "stubs/libcuda.so.1"))


def test_a_libcuda_that_crashes(gpu, tmp_path):
    put_first(build_library(tmp_path / "libcuda.so.1", "int cuInit() { return *(int*)0; }").parent)
    gpu.examine().only("driver-init-failed", "SIGSEGV")


def test_a_linux_driver_inside_wsl(gpu, machine):
    for name in ("dev", "proc", "sys"):
        shutil.rmtree(machine.root / name)
    machine.file("dev/dxg")
    build_library(machine.root / "usr/lib/wsl/lib/libcuda.so.1", DRIVER)
    gpu.cure(gpu.examine().only("wsl-linux-driver"))


def test_another_process_has_preallocated(gpu, machine):
    machine.file("proc/4242/cmdline", "python\0train.py\0--wandb\0hunter2hunter2\0")
    os.environ.update(STAGED_GIB="60", CUDA_VISIBLE_DEVICES="0")
    assert gpu.examine().faults == []
    os.environ.update(CUDA_VISIBLE_DEVICES="1", PJRT_ALLOCATOR_PREALLOCATE="true")
    words = ("GPU 1 has 20.0 GiB free", "process 4242 (python train.py ...) holds 60.0 GiB")
    gpu.cure(gpu.examine().only("gpu-memory-held", *words))


JOB = "WORLD_SIZE=2 RANK=0 LOCAL_RANK=0 LOCAL_WORLD_SIZE=2 "
SRUN = "SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_NTASKS=2 SLURM_LOCALID=0 SLURM_STEP_NODELIST=a "


@pytest.mark.parametrize(
    ("stated", "name", "words"),
    [
        ("CUDA_VISIBLE_DEVICES=", "gpus-hidden", "hides all 2"),
        ("CUDA_VISIBLE_DEVICES=2", "gpus-hidden", "hides all 2"),
        ("CUDA_VISIBLE_DEVICES=0,7,1", "gpus-hidden", "'7' is none"),
        ("CUDA_VISIBLE_DEVICE=0", "setting-misspelled", "like CUDA_VISIBLE_DEVICES"),
        ("JAX_LOCAL_DEVICE_IDS=0,2", "setting-unfit", "only 0, 1"),
        ("CUDA_DEVICE_ORDER=PCI", "setting-unfit", "PCI_BUS_ID"),
        ("GPU_NUM_DEVICES=4", "setting-unfit", "GPU_NUM_DEVICES"),
        ("XLA_PYTHON_CLIENT_MEM_FRACTION=80", "setting-unfit", "more than all"),
        ("XLA_CLIENT_MEM_FRACTION=80%", "setting-unfit", "JAX cannot read"),
        ("XLA_CLIENT_MEM_FRACTION=half", "setting-malformed", "XLA_CLIENT_MEM_FRACTION"),
        ("XLA_PYTHON_CLIENT_ALLOCATOR=jemalloc", "setting-malformed", "one of default"),
        ("XLA_PYTHON_CLIENT_PREALLOCATE=FALSE", "setting-malformed", "takes for true"),
        (
            "XLA_CLIENT_MEM_FRACTION=.5 XLA_PYTHON_CLIENT_MEM_FRACTION=.6",
            "settings-contradict",
            "both",
        ),
        (
            "PJRT_ALLOCATOR_CUDA_ASYNC=1 XLA_PYTHON_CLIENT_ALLOCATOR=bfc",
            "settings-contradict",
            "bfc",
        ),
        ("JAX_PJRT_CLIENT_CREATE_OPTIONS=ml_framework_name:x", "option-refused", "memory_fraction"),
        ("XLAPLUG_CUDA_LANES=4", "plugin-misconfigured", "Its options are allocator"),
        ("JAX_PLATFORMS=cpu", "jax-forced-to-cpu", "JAX_PLATFORMS"),
        (JOB + "CUDA_VISIBLE_DEVICES=0", "ranks-clash", "local rank 1: GPU 0"),
        (JOB + "XLAPLUG_CUDA_VISIBLE_DEVICES=0", "ranks-clash", "local rank 1: GPU 0"),
        ("WORLD_SIZE=2 RANK=0", "ranks-clash", "nothing tells them apart"),
        (SRUN + "CUDA_VISIBLE_DEVICES=0", "ranks-clash", "local rank 1: index 1, which it lacks"),
    ],
)
def test_a_setting_and_its_printed_fix(gpu, job, stated, name, words):
    paste(f"export {stated} XLA_COORDINATOR_PORT={job.port}")
    gpu.cure(gpu.examine().only(name, words))


def test_more_ranks_than_gpus(gpu, job):
    paste(f"export LOCAL_RANK=2 LOCAL_WORLD_SIZE=3 XLA_COORDINATOR_PORT={job.port}")
    report = gpu.examine()
    report.only("ranks-clash", "local rank 1: GPU 1\n  local rank 2: none")
    assert report["plugin-misconfigured"].caused_by == "ranks-clash"


def test_gpus_that_a_cgroup_keeps_for_other_jobs(machine, monkeypatch):
    machine.gpus(2)
    checkup = SimpleNamespace(needed=True)
    withheld, access = [machine.root / "dev/nvidia1"], os.access
    monkeypatch.setattr(os, "access", lambda path, how: path not in withheld and access(path, how))
    for node in machine.root.glob("dev/nvidia*"):
        node.chmod(0o666)
    assert gpus.usable_count() == 1
    assert list(access_to_gpus(checkup)) == []
    withheld.append(machine.root / "dev/nvidia0")
    assert [finding.id for finding in access_to_gpus(checkup)] == ["gpus-hidden"]
