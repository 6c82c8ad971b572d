"""Finds NVIDIA's libraries and compiler tools in their wheels."""

import ctypes
import logging
import re
import warnings
from pathlib import Path

from xlaplug import host

# (the CUDA 12 wheel's folder, the library), each after those that it needs. The plugin opens them
# by bare name, and its search path misses several; one that is already loaded is found first.
_LIBRARIES = (
    ("cuda_runtime", "cudart"),
    ("cuda_nvrtc", "nvrtc"),
    ("nvjitlink", "nvJitLink"),
    ("cublas", "cublasLt"),
    ("cublas", "cublas"),
    ("nccl", "nccl"),
    ("cuda_cupti", "cupti"),
    ("cusparse", "cusparse"),
    ("cusolver", "cusolver"),
    ("cufft", "cufft"),
    ("nvshmem", "nvshmem_host"),
    ("cudnn", "cudnn"),
)
# From CUDA 13 on, the wheels share one folder, except these.
_OWN_FOLDER = ("nccl", "nvshmem", "cudnn")


def preload(plugin_library: Path) -> None:
    for _, name in _LIBRARIES:
        try:
            if found := wheel_library(plugin_library, name):
                ctypes.CDLL(str(found))
                logging.getLogger("xlaplug").debug("Preloaded %s.", found)
        except OSError as failure:
            # Most programs need few of these, and the system may have its own copy.
            warnings.warn(f"Cannot preload {failure}. Reinstall its wheel.", stacklevel=1)


def wheel_library(plugin_library: Path, name: str) -> Path | None:
    """`name` is such as cudnn."""
    if (major := cuda_major(plugin_library)) is None:
        return None
    folder = next(folder for folder, library in _LIBRARIES if library == name)
    if major >= 13 and folder not in _OWN_FOLDER:
        folder = f"cu{major}"
    return next(iter(_find(plugin_library, f"{folder}/lib/lib{name}.so.*")), None)


def toolkit_folder(plugin_library: Path) -> Path | None:
    """The folder of the wheel's bin/ptxas and nvvm/libdevice."""
    major = cuda_major(plugin_library)
    if major is None:
        return None
    found = _find(plugin_library, f"{'cuda_nvcc' if major < 13 else f'cu{major}'}/bin/ptxas")
    return found[0].parents[1] if found else None


def cuda_major(plugin_library: Path) -> int | None:
    """None for a build from outside a wheel, which is left to the system's CUDA."""
    match = re.fullmatch(r"xla_cuda(\d+)", plugin_library.resolve().parent.name)
    return int(match[1]) if match else None


def _find(plugin_library: Path, pattern: str) -> list[Path]:
    beside_plugin = plugin_library.resolve().parent.parent.parent / "nvidia"
    return [*sorted(beside_plugin.glob(pattern)), *host.find_installed(f"nvidia/{pattern}")]
