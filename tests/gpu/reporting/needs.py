"""Prints the missing requirements of the build and the tests, and exits with 1 if there are any."""

import os
import shlex
import shutil
import sys
from importlib.util import find_spec

# The package that provides each module.
_PACKAGES = {
    "pip": "pip",
    "pybind11": "pybind11",
    "scikit_build_core": "scikit-build-core",
    "elftools": "pyelftools",
    **{x: x for x in ("jax", "jaxlib", "ml_dtypes", "numpy", "packaging", "psutil")},
    **{x: x for x in ("cloudpickle", "flatbuffers", "rich", "typer", "hypothesis", "pytest")},
}


def missing_requirements() -> list[str]:
    missing = [package for module, package in _PACKAGES.items() if not find_spec(module)]
    if not (find_spec("cmake") or shutil.which("cmake")):
        missing.append("cmake")
    if not (find_spec("ninja") or shutil.which("ninja") or shutil.which("make")):
        missing.append("ninja")
    found = []
    if missing:
        found.append(
            f"These packages are missing: {', '.join(missing)}. Install them, or on a machine with "
            f"a network run `pip download -d wheels {' '.join(missing)}` and pass --wheel wheels."
        )
    if not any(map(_has_plugin, (12, 13))):
        found.append('JAX\'s CUDA plugin is missing. Run: pip install "jax[cuda13]" (or cuda12).')
    if not shutil.which(shlex.split(os.environ.get("CXX") or "c++")[0]):
        found.append("There is no C++ compiler. Install g++, or set CXX.")
    if not (os.environ.get("XLAPLUG_PJRT_INCLUDE_DIR") or _has("xla_plugins", "xla_cpu_pjrt")):
        found.append("pjrt_c_api.h is missing. Pass --header; the xla-cpu-pjrt wheel has a copy.")
    return found


def _has_plugin(major: int) -> bool:
    return _has("jax_plugins", f"xla_cuda{major}")


def _has(namespace: str, package: str) -> bool:
    return bool(find_spec(namespace) and find_spec(f"{namespace}.{package}"))


if __name__ == "__main__":
    print(*(sentences := missing_requirements()), sep="\n")
    sys.exit(bool(sentences))
