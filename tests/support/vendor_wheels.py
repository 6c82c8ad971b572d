"""Run this file to install the real plugins for the `vendor` tests, each in its own folder."""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

_DEFAULT_FOLDER = Path(__file__).parents[2] / ".vendor-wheels"
# Links are resolved because the plugins report real paths.
FOLDER = Path(os.environ.get("VENDOR_WHEELS") or _DEFAULT_FOLDER).resolve()

_NVCC_12 = "nvidia-cuda-nvcc-cu12==12.9.86"
# This plugin comes with the JAX of its release, so that the two can share a process.
_JAX_WITH_CUDA = [f"{x}==0.10.2" for x in ("jax", "jaxlib", "jax-cuda12-pjrt", "jax-cuda12-plugin")]
WHEELS = {
    "cuda12-old": ["jax-cuda12-pjrt==0.4.38", _NVCC_12],
    "cuda12-jax": [*_JAX_WITH_CUDA, _NVCC_12],
    "cuda12-new": ["jax-cuda12-pjrt==0.12.1", _NVCC_12],
    # This has its own folder, or the plugins would prefer it to the simulated runtime.
    "cuda12-runtime": ["nvidia-cuda-runtime-cu12==12.9.79"],
    "old-jax": ["jax==0.4.38", "jax-cuda12-plugin==0.4.38"],
    "nvjitlink-old": ["nvidia-nvjitlink-cu12==12.1.105"],
    "nvjitlink-new": ["nvidia-nvjitlink-cu12==12.9.86"],
    "cuda13": ["jax-cuda13-pjrt==0.12.1", "nvidia-cuda-nvcc==13.0.88", "nvidia-nvvm==13.0.88"],
    "qnn": ["jax-qnn==0.1.0"],
}
if platform.machine() == "x86_64":
    WHEELS |= {"tpu": ["libtpu==0.0.55"], "rocm": ["jax-rocm7-pjrt==0.12.0"]}
    WHEELS["tt"] = ["jax-tt-plugin==0.1.3"]

# Some indexes forbid libtpu by policy. Any other failure to install is a fault.
MAY_BE_FORBIDDEN = {"tpu"}


def is_installed(name):
    stamp = FOLDER / name / "requirements.txt"
    return stamp.exists() and stamp.read_text().split() == WHEELS[name]


def _forbidden_mark(name):
    return FOLDER / f"{name}.forbidden"


def is_forbidden(name):
    return _forbidden_mark(name).exists()


def install(name):
    _forbidden_mark(name).unlink(missing_ok=True)
    if (FOLDER / name).exists():
        shutil.rmtree(FOLDER / name)
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--no-deps"]
    # Only their native libraries are used, so the Python that they ask for does not matter.
    target = ["--ignore-requires-python", "--target", FOLDER / name]
    # Only pip's log tells a forbidden package from one that does not exist.
    with tempfile.NamedTemporaryFile() as log:
        result = subprocess.run([*pip, *target, "--log", log.name, *WHEELS[name]], check=False)
        if result.returncode and name in MAY_BE_FORBIDDEN and b"403 Client Error" in log.read():
            FOLDER.mkdir(parents=True, exist_ok=True)
            _forbidden_mark(name).touch()
            print(f"NOT TESTED: the package index forbids {' '.join(WHEELS[name])} (HTTP 403).")
            return
    result.check_returncode()
    (FOLDER / name / "requirements.txt").write_text("\n".join(WHEELS[name]))


if __name__ == "__main__":
    for name in WHEELS:
        if not is_installed(name):
            install(name)
