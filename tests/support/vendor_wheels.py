"""Run this file to install the real plugins for the `vendor` tests, each in its own folder."""

import os
import platform
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("VENDOR_WHEELS") or Path(__file__).parents[2] / ".vendor-wheels")

_CUDA_12_TOOLS = ["nvidia-cuda-nvcc-cu12==12.9.86", "nvidia-cuda-runtime-cu12==12.9.79"]
WHEELS = {
    "cuda12-old": ["jax-cuda12-pjrt==0.4.38", *_CUDA_12_TOOLS],
    "cuda12-new": ["jax-cuda12-pjrt==0.12.1", *_CUDA_12_TOOLS],
    "old-jax": ["jax==0.4.38", "jax-cuda12-plugin==0.4.38"],
    "nvjitlink-old": ["nvidia-nvjitlink-cu12==12.1.105"],
    "nvjitlink-new": ["nvidia-nvjitlink-cu12==12.9.86"],
    "cuda13": ["jax-cuda13-pjrt==0.12.1", "nvidia-cuda-nvcc==13.0.88", "nvidia-nvvm==13.0.88"],
}
if platform.machine() == "x86_64":
    WHEELS |= {"tpu": ["libtpu==0.0.55"], "rocm": ["jax-rocm7-pjrt==0.12.0"]}


def is_installed(name):
    stamp = FOLDER / name / "requirements.txt"
    return stamp.exists() and stamp.read_text().split() == WHEELS[name]


def install(name):
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps"]
    # Only their native libraries are used, so the Python that they ask for does not matter.
    target = ["--ignore-requires-python", "--target", FOLDER / name]
    subprocess.run([*pip, *target, *WHEELS[name]], check=True)
    (FOLDER / name / "requirements.txt").write_text("\n".join(WHEELS[name]))


if __name__ == "__main__":
    for name in WHEELS:
        if not is_installed(name):
            install(name)
