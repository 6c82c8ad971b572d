"""Stages the packages of a CUDA environment. Its plugin forwards to the real CPU plugin."""

import os
import shutil
from pathlib import Path

import pytest

from support.environments import build_library
from support.machine import write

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


def build_wheels(root):
    """Build tiny libraries in the folders of NVIDIA's wheels."""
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
    return root / "nvidia"


def install(env, library, major):
    module = f"jax_plugins/xla_cuda{major}"
    write(env.site / module / "__init__.py", "def _load_nvidia_libraries(): ...")
    shutil.copy(library, env.site / module / "xla_cuda_plugin.so")
    env.package(f"jax-cuda{major}-pjrt", "0.10.2", files=[f"{module}/xla_cuda_plugin.so"])
    floors = (f"nvidia-cudnn-cu{major}<10,>=9.8", f"nvidia-cuda-nvcc-cu{major}>=12.6.85")
    env.package(
        f"jax-cuda{major}-plugin", "0.10.2", *(f'{x}; extra == "with-cuda"' for x in floors)
    )


def put_first(folder):
    os.environ["LD_LIBRARY_PATH"] = f"{folder}:{os.environ['LD_LIBRARY_PATH']}"


def copy_as_release(library, folder, release):
    """Copy a library as the driver installs it: named for the release, with a soname link."""
    folder.mkdir(parents=True, exist_ok=True)
    name = library.name.removesuffix("1") + release
    shutil.copy(library, folder / name)
    (folder / library.name).symlink_to(name)
    return folder


def skip_if_the_system_has(name):
    if any(Path("/usr/lib").glob(f"**/{name}")):
        pytest.skip(f"this machine's own {name} cannot be hidden")
