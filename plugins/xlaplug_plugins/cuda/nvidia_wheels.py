"""Finds the CUDA plugin, and NVIDIA's libraries and compiler tools, in their wheels."""

import ctypes
import re
import warnings
from collections.abc import Sequence
from pathlib import Path

from xlaplug import host

# Each library with its folder in the CUDA 12 wheels, listed after the libraries that it needs. They
# are preloaded because the plugin opens them by name alone, and its search path misses several.
FOLDERS = {
    "cudart": "cuda_runtime",
    "nvrtc": "cuda_nvrtc",
    "nvJitLink": "nvjitlink",
    "cublasLt": "cublas",
    "cublas": "cublas",
    "nccl": "nccl",
    "cupti": "cuda_cupti",
    "cusparse": "cusparse",
    "cusolver": "cusolver",
    "cufft": "cufft",
    "nvshmem_host": "nvshmem",
    "cudnn": "cudnn",
}
# From CUDA 13 on, the wheels share one folder, except these.
_OWN_FOLDER = ("nccl", "nvshmem", "cudnn")
# OpenXLA's wheels of this release load, but XLA's CUDA platform was not linked into them.
_RELEASE_WITHOUT_CUDA = "0.0.1"


def plugin_libraries(majors: Sequence[int]) -> dict[str, Path]:
    """Return the usable builds of the plugin for these versions of CUDA, by origin."""
    found: dict[str, Path] = {}
    for major in majors:
        for library in host.find_installed(f"jax_plugins/xla_cuda{major}/xla_cuda_plugin.so"):
            found.setdefault(f"wheel jax-cuda{major}-pjrt", library)
    # JAX's builds come first, because JAX loads only those and a process should not have two.
    for major in majors:
        for library in host.find_installed(f"xla_plugins/xla_cuda{major}_pjrt/xla_gpu_pjrt.so"):
            if not (library.parents[2] / _metadata_without_cuda(major)).exists():
                found.setdefault(f"wheel xla-cuda{major}-pjrt", library)
    return found


def unusable_plugin() -> str | None:
    """Return a sentence about an installed build that `plugin_libraries` leaves out, if any."""
    for major in (12, 13):
        if host.find_installed(_metadata_without_cuda(major)):
            return (
                f"xla-cuda{major}-pjrt {_RELEASE_WITHOUT_CUDA} is installed, but it cannot use a "
                "GPU: that release was built without XLA's CUDA platform."
            )
    return None


def _metadata_without_cuda(major: int) -> str:
    return f"xla_cuda{major}_pjrt-{_RELEASE_WITHOUT_CUDA}.dist-info"


def is_for_jax(plugin_library: Path) -> bool:
    """OpenXLA's own wheels do not register with JAX."""
    return "xla_plugins" not in plugin_library.parts[-3:]


def preload(plugin_library: Path) -> None:
    import logging

    for name in FOLDERS:
        try:
            if found := wheel_library(plugin_library, name):
                ctypes.CDLL(str(found))
                logging.getLogger("xlaplug").debug("Preloaded %s.", found)
        except OSError as failure:
            from xlaplug.checks import shell

            # Most programs need few of these, and the system may have its own copy.
            warning = f"Cannot preload {failure}. Reinstall its wheel."
            warnings.warn(shell.printable(warning), stacklevel=1)


def wheel_library(plugin_library: Path, name: str) -> Path | None:
    """Return the wheel's copy of a library such as cudnn, for the plugin's version of CUDA."""
    if (major := cuda_major(plugin_library)) is None:
        return None
    folder = FOLDERS[name]
    if major >= 13 and folder not in _OWN_FOLDER:
        folder = f"cu{major}"
    return next(iter(_find(plugin_library, f"{folder}/lib/lib{name}.so.*")), None)


def toolkit_folder(plugin_library: Path) -> Path | None:
    """Return the wheel's folder that has bin/ptxas and nvvm/libdevice, or None."""
    if (major := cuda_major(plugin_library)) is None:
        return None
    found = _find(plugin_library, f"{'cuda_nvcc' if major < 13 else f'cu{major}'}/bin/ptxas")
    return found[0].parents[1] if found else None


def cuda_major(plugin_library: Path) -> int | None:
    """Return None for a build that is not from a wheel, which uses the system's CUDA."""
    match = re.fullmatch(r"xla_cuda(\d+)(?:_pjrt)?", plugin_library.resolve().parent.name)
    return int(match[1]) if match else None


def _find(plugin_library: Path, pattern: str) -> list[Path]:
    beside_plugin = plugin_library.resolve().parent.parent.parent / "nvidia"
    return [*sorted(beside_plugin.glob(pattern)), *host.find_installed(f"nvidia/{pattern}")]
