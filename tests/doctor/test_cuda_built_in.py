"""An old jaxlib that has CUDA built in is not told to install a plugin."""

import os

import pytest

from doctor.staged_cuda import put_first, skip_if_the_system_has, toolkit
from support.environments import PLAIN_JAX, build_library

pytestmark = pytest.mark.vendor


def cudnn_for(folder, runtime):
    source = "long cudnnGetVersion() { return 8900; }"
    source += f"long cudnnGetCudartVersion() {{ return {runtime}000; }}"
    build_library(folder / "libcudnn.so.8", source)


@pytest.fixture
def libraries(env, machine, use_driver):
    skip_if_the_system_has("libcudnn.so.8")
    machine.gpus(1)
    use_driver("570.86.15")
    env.jax("0.4.20", "0.4.20+cuda11.cudnn86", PLAIN_JAX.replace("cpu", "gpu"))
    folder = toolkit(machine.root / "usr/local/cuda-11.8", "11.8") / "lib64"
    build_library(folder / "libcublas.so.11")
    cudnn_for(folder, 11)
    put_first(folder)
    return folder


def test_a_healthy_one(env, libraries):
    report = env.examine()
    assert report.faults == [] and "CUDA 11 built in" in report["plugin-not-installed"].message


def test_its_libraries_are_off_the_search_path(env, libraries):
    os.environ["LD_LIBRARY_PATH"] = os.environ["LD_LIBRARY_PATH"].partition(":")[2]
    env.cure(env.examine().only("library-missing", "libcublas.so.11", "libcudnn.so.8"))


def test_a_cudnn_for_another_cuda(env, libraries):
    cudnn_for(libraries, 12)
    finding = env.examine().only("library-missing", "cuDNN for CUDA 12", "is for CUDA 11")
    assert "'jax[cuda12]>0.4.20'" in finding.command


def test_no_ptxas(env, libraries):
    (libraries.parent / "bin/ptxas").unlink()
    env.examine().only("tool-missing", "ptxas")


def test_a_part_of_cudnn_does_not_load(env, libraries, tmp_path):
    needed = build_library(tmp_path / "build/libabsent.so")
    build_library(libraries / "libcudnn_cnn_infer.so.8", needs=[needed])
    env.examine().only("library-missing", "libabsent.so, needed by libcudnn_cnn_infer.so.8")
