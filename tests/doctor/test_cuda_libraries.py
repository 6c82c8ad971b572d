"""NVIDIA's libraries and ptxas. A healthy GPU machine is staged, and each test breaks one thing."""

import json
import os
import shlex
import shutil

import pytest

from doctor.staged_cuda import cudnn, install, jit_link, put_first, toolkit
from support.environments import build_library
from support.machine import write

pytestmark = pytest.mark.vendor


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
    assert command[-2:] == ["conda-forge", "cudnn>=9.10"]


def test_the_plugin_without_its_nvidia_wheels(gpu):
    shutil.rmtree(gpu.site / "nvidia")
    finding = gpu.examine().only("library-missing", "libcublas.so.12", "libcudnn.so.9")
    assert finding.command.endswith("install 'jax[cuda12]==0.10.2'")


def test_no_ptxas(gpu, machine):
    shutil.rmtree(gpu.site / "nvidia/cuda_nvcc")
    finding = gpu.examine().only("tool-missing", "ptxas", "libdevice", "usr/local/cuda")
    assert finding.command.endswith("'nvidia-cuda-nvcc-cu12>=12.6.85'")
    toolkit(machine.root / "usr/local/cuda-12.8", "12.8")
    gpu.cure(gpu.examine().only("tool-missing"))


@pytest.mark.parametrize(
    ("version", "capability", "words"),
    [
        ("11.8", 90, "too old for a plugin for CUDA 12"),
        ("12.6", 100, "capability 10.0"),
        ("13.0", 90, "cannot load"),
    ],
)
def test_the_wrong_ptxas_wins(gpu, simulated_driver, tmp_path, version, capability, words):
    toolkit(gpu.site / "nvidia/cuda_nvcc", "12.9")
    os.environ["CUDA_ROOT"] = str(toolkit(tmp_path / "system", version))
    os.environ["XLA_FLAGS"] = "--xla_cpu_enable_fast_math=false"
    simulated_driver.set(capability=capability)
    gpu.cure(gpu.examine().only("ptxas-unfit", f"({version}.85, from CUDA_ROOT)", words, "12.9.85"))
    assert os.environ["XLA_FLAGS"].startswith("--xla_cpu_enable_fast_math=false ")


def test_a_fault_of_cuda_is_not_blamed_for_all_that_jax_raises(gpu, tmp_path):
    put_first(cudnn(tmp_path / "system", 91000).parent)
    gpu.jax("0.10.2", module="__version__ = '0'\ndef devices(): import absent")
    assert gpu.examine().faults == ["jax-failed", "library-shadowed"]


def test_a_missing_library_does_not_hide_a_wrong_answer(gpu, fake):
    # The fake returns its argument, which is not twice its argument.
    install(gpu, fake.path, 12)
    shutil.rmtree(gpu.site / "nvidia/cufft")
    report = gpu.examine()
    assert report.faults == ["library-missing", "program-failed"]
    assert "wrong answer" in report["program-failed"].message


def test_a_ptxas_that_is_known_to_miscompile(gpu):
    toolkit(gpu.site / "nvidia/cuda_nvcc", "12.4")
    report = gpu.examine()
    assert report.faults == [] and "miscompiles" in report["ptxas-unfit"].message
