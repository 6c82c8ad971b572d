"""Looks up the versions and driver details that several checks need."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from xlaplug.checks import Checkup, LoadedLibrary, Package
from xlaplug_plugins.cuda import gpus, nvidia_wheels

Release: TypeAlias = tuple[int, ...]

NATIVE = "xlaplug_plugins.cuda.checks.native"
# The lowest compute capability that each major version of CUDA runs.
MIN_CAPABILITIES = {12: (5, 0), 13: (7, 5)}


def parse_release(text: str) -> Release:
    match = re.search(r"[0-9]{1,9}(?:\.[0-9]{1,9})*", text)
    return tuple(map(int, match[0].split("."))) if match else ()


def dotted(release: Release) -> str:
    return ".".join(map(str, release)) or "an unknown version"


def is_older(release: Release, other: Release) -> bool:
    """Compare only the parts that both have, so that 12.6 is not older than 12.6.85."""
    length = min(len(release), len(other))
    return release[:length] < other[:length]


def cuda_major(checkup: Checkup) -> int | None:
    return nvidia_wheels.cuda_major(checkup.library) if checkup.library else None


def built_in_major(checkup: Checkup) -> int | None:
    """Return the CUDA of a jaxlib that has it built in, as those before 0.4.30 could."""
    jaxlib = checkup.package("jaxlib")
    if checkup.library or not jaxlib or jaxlib.version.release >= (0, 4, 30):
        return None
    builds = (path.stem.rpartition("-")[2] for path in checkup.prefix.glob("conda-meta/jaxlib-*"))
    match = re.match(r"cuda([0-9]{2})", jaxlib.version.local or next(builds, ""))
    return int(match[1]) if match else None


def plugin_package(checkup: Checkup) -> Package | None:
    return checkup.package(f"jax-cuda{cuda_major(checkup)}-plugin")


def component_of(library: str) -> str:
    """Return the component that has a library, such as cuda-runtime for cudart."""
    return nvidia_wheels.FOLDERS[library].replace("_", "-")


def requirement_for(checkup: Checkup, component: str) -> tuple[str, Release]:
    """Return the plugin's requirement for a component such as cudnn, and its minimum version."""
    major, lines = cuda_major(checkup), []
    name = f"nvidia-{component}" + (f"-cu{major}" if major == 12 or "cudnn" in component else "")
    if package := plugin_package(checkup):
        pattern = re.compile(rf"nvidia-{component}(-cu[0-9]+)?")
        lines = [str(r) for r, _ in package.requirements(lambda x: bool(pattern.fullmatch(x)))]
    in_conda = []
    for record in checkup.prefix.glob("conda-meta/jaxlib-*.json"):
        with suppress(OSError, ValueError, KeyError, TypeError):
            needs = json.loads(record.read_bytes())["depends"]
            in_conda += [line for line in needs if line.split()[0] == component]
    minimums = (re.findall(r"(?:>=|==|~=) *([0-9.]+)", line) for line in (*lines, *in_conda))
    minimum = max((parse_release(text) for found in minimums for text in found), default=())
    return (lines[0] if lines else name), minimum


def driver_library(checkup: Checkup, name: str = "libcuda.so.1") -> LoadedLibrary | None:
    loader = checkup.loader()
    plugin = loader.load(os.path.realpath(checkup.library)) if checkup.library else None
    return loader.load(name, plugin)


def copies_of(checkup: Checkup, name: str) -> tuple[Path | None, LoadedLibrary | None]:
    """Return the wheel's copy of a library such as cudnn, and the copy that a search finds."""
    if not checkup.library:
        return None, None
    wheel, major = nvidia_wheels.wheel_library(checkup.library, name), cuda_major(checkup) or 12
    majors = {"nccl": 2, "cudnn": 9, "cusparse": 12, "cusolver": major - 1, "cufft": major - 1}
    soname = wheel.name if wheel else f"lib{name}.so.{majors.get(name, major)}"
    loader = checkup.loader()
    found = loader.find(soname, loader.load(os.path.realpath(checkup.library)))
    return wheel, found or loader.find(checkup.prefix / "lib" / soname)


def install_component(checkup: Checkup, component: str, *, upgrade: bool = False) -> str:
    """Return the command that installs a component such as nccl, as the plugin requires it."""
    installer = checkup.installer(plugin_package(checkup))
    if installer.name != "conda":
        return installer.install(requirement_for(checkup, component)[0], upgrade=upgrade)
    name = component if component.startswith(("cuda-", "cudnn", "nccl")) else f"lib{component}"
    names = {"cuda-nvcc": "cuda-nvcc-tools", "cuda-runtime": "cuda-cudart"}
    return installer.install(names.get(name, name), upgrade=upgrade)


def driver_info(checkup: Checkup) -> dict[str, Any]:
    library = driver_library(checkup) if checkup.needed else None
    return checkup.ask_child(f"{NATIVE}:ask_driver", path=str(library.path)) if library else {}


def capabilities(checkup: Checkup) -> list[Release]:
    """Return the compute capability of each GPU that the driver describes."""
    described = driver_info(checkup).get("gpus", ())
    return [tuple(gpu["capability"]) for gpu in described if any(gpu["capability"])]


def newest_cuda_of_driver(checkup: Checkup) -> int | None:
    """A forward-compatible libcuda may offer more than the kernel module's release would."""
    answers = driver_info(checkup)
    if answers.get("status") == 0 and answers.get("cuda_version"):
        return int(answers["cuda_version"]) // 1000
    if release := gpus.driver_major_version():
        return max((m for m, first in gpus.MIN_DRIVERS.items() if release >= first), default=11)
    return None


def version_of_file(checkup: Checkup, path: Path) -> Release:
    """Ask the library for its version if possible. Metadata may describe an overwritten copy."""
    answer = {}
    if path.name.startswith(("libcudnn.", "libnvJitLink.", "libnvrtc.", "libnccl.")):
        answer = checkup.ask_child(f"{NATIVE}:ask_version", path=str(path))
    in_name = parse_release(path.resolve().name.partition(".so")[2])
    return tuple(answer.get("version", ())) or (in_name if len(in_name) > 1 else ())
