"""Turns the errors of NVIDIA's libraries and compiler into findings, for `failures.py`."""

import os
import re
import shutil
from dataclasses import replace
from re import Match

from xlaplug import host
from xlaplug.checks import Checkup, Finding, Limit, shell
from xlaplug_plugins.cuda import nvidia_wheels
from xlaplug_plugins.cuda.checks import facts, memory, places

_NAMES = {"cuda": "cudart", "dnn": "cudnn"} | {x: f"cu{x}" for x in ("blas", "solver", "sparse")}
_FRACTIONS = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION")


def _library_in(match: Match[str]) -> str | None:
    word = next(filter(None, match.groups())).lower()
    name = _NAMES.get(word, word)
    return name if name in nvidia_wheels.FOLDERS else None


def outdated(checkup: Checkup, match: Match[str]) -> Finding | None:
    return too_old(checkup, name) if (name := _library_in(match)) else None


def too_old(checkup: Checkup, name: str) -> Finding:
    if shadowed := _shadowed(checkup, name):
        return shadowed
    wheel, found = facts.copies_of(checkup, name)
    path = wheel or (found.path if found else None)
    version = facts.version_of_file(checkup, path) if path else ()
    message = f"{path or f'lib{name}'}{f' ({facts.dotted(version)})' * bool(version)} is too old."
    fix = "Upgrade it."
    if found and not wheel and not found.path.is_relative_to(checkup.prefix):
        fix = "Load a newer module, or install" if places.has_modules() else "Install"
        fix += " a newer copy in this environment."
    command = facts.install_component(checkup, facts.component_of(name), upgrade=True)
    return Finding("library-too-old", "error", message, fix, command=command)


def _shadowed(checkup: Checkup, name: str) -> Finding | None:
    wheel, found = facts.copies_of(checkup, name)
    if not (wheel and found) or found.path.samefile(wheel):
        return None
    if found.found_by == "LD_PRELOAD":
        command = shell.remove_entry("LD_PRELOAD", found.path)
    elif found.found_by == "LD_LIBRARY_PATH":
        command = shell.prepend("LD_LIBRARY_PATH", [wheel.parent])
    else:
        return None
    message = f"{found.path} is found before {wheel}, because of {found.found_by}."
    fix = "Put the plugin's own copy first."
    return Finding("library-shadowed", "error", message, fix, command=command)


def not_loaded(checkup: Checkup, match: Match[str]) -> Finding | None:
    return why_not_loaded(checkup, name) if (name := _library_in(match)) else None


def why_not_loaded(checkup: Checkup, name: str) -> Finding | None:
    if shadowed := _shadowed(checkup, name):
        return shadowed
    wheel, found = facts.copies_of(checkup, name)
    if not (path := wheel or (found.path if found else None)):
        fix = "Load its module, or install it." if places.has_modules() else "Install it."
        message = f"lib{name} is not in a wheel or on the search path."
        command = facts.install_component(checkup, facts.component_of(name))
        return Finding("library-missing", "error", message, fix, command=command)
    if refusal := checkup.ask_child(f"{facts.NATIVE}:ask_loader", path=str(path)).get("refusal"):
        message = f"The loader refuses {path}: {refusal}."
        return _refused(checkup, name, message, refusal, is_wheel=bool(wheel))
    # Older plugins do not preload every wheel, and cuDNN opens its own parts by name.
    if checkup.loader().find(path.name):
        return None
    message = f"{path} loads, but its folder is not on the search path."
    command = shell.prepend("LD_LIBRARY_PATH", [path.parent])
    return Finding("library-missing", "error", message, "Add that folder.", command=command)


def _refused(checkup: Checkup, name: str, message: str, refusal: str, is_wheel: bool) -> Finding:
    """The loader names the dependency that it lacks, or whose version is wrong."""
    others = [x for x in nvidia_wheels.FOLDERS if x != name and re.search(rf"lib{x}\.so", refusal)]
    if others and (shadowed := _shadowed(checkup, others[0])):
        return replace(shadowed, message=f"{message} {shadowed.message}")
    component = facts.component_of(others[0] if others else name)
    fix = f"Install a current {component} in this environment."
    command = facts.install_component(checkup, component, upgrade=True)
    owners = checkup.packages(f"nvidia-{component}", f"nvidia-{component}-cu*")
    if is_wheel and owners and not others:
        fix, command = f"Reinstall {owners[0].name}.", checkup.installer().reinstall(owners[0])
    return Finding("library-missing", "error", message, fix, command=command)


def no_handle(checkup: Checkup, match: Match[str]) -> Finding | None:
    """These libraries give the same few statuses for a lack of memory and for mixed releases."""
    if not (name := _library_in(match)):
        return None
    if finding := _memory_in_use(checkup) or _shadowed(checkup, name):
        return finding
    if not any(facts.copies_of(checkup, name)):
        return why_not_loaded(checkup, name)
    return None


def out_of_memory(checkup: Checkup, match: Match[str]) -> Finding:
    if finding := _memory_in_use(checkup):
        return finding
    if (limit := Limit.of("address space")).soft is not None:
        fix, command = limit.how_to_raise()
        message = f"The driver reserves much address space, and the limit (ulimit -v) is {limit}."
        return Finding("limit-too-low", "error", message, fix, command=command)
    return Finding(
        "gpu-memory-held",
        "error",
        "The GPU has too little free memory even for a small program.",
        "Stop the processes that hold the memory, or choose a free GPU with CUDA_VISIBLE_DEVICES. "
        "JAX takes 75% at once, unless every process that shares the GPU has this setting:",
        command=shell.export("XLA_PYTHON_CLIENT_PREALLOCATE", "false"),
    )


def _memory_in_use(checkup: Checkup) -> Finding | None:
    if held := next(iter(memory.free_memory(checkup)), None):
        return held
    names = list(filter(host.getenv, _FRACTIONS))
    if not names or checkup.options.get("memory_fraction", 0) < 0.9:
        return None
    message = (
        f"{names[0]} is {host.getenv(names[0])}, which leaves too little of the GPU's memory for "
        "NVIDIA's libraries. They allocate outside XLA's share."
    )
    command = shell.export(names[0], 0.8)
    return Finding("setting-unfit", "error", message, "Lower it.", command=command)


def old_ptxas(checkup: Checkup, match: Match[str]) -> Finding:
    tool = "nvlink" if "nvlink" in match[0] else "ptxas"
    wheel = nvidia_wheels.toolkit_folder(checkup.library) if checkup.library else None
    on_path = shutil.which(tool)
    message = f"The {tool} that XLA ran is too old for this plugin or this GPU."
    fix, command = (
        "Install a newer one.",
        facts.install_component(checkup, "cuda-nvcc", upgrade=True),
    )
    if wheel and on_path and not os.path.realpath(on_path).startswith(f"{wheel.resolve()}/"):
        message += f" PATH has {on_path}, which is not the wheel's."
        fix = f"Take {os.path.dirname(on_path)} out of PATH, or put the wheel's tools first:"
        command = shell.prepend("PATH", [wheel / "bin"])
    return Finding("ptxas-unfit", "error", message, fix, command=command)


def no_compiler(checkup: Checkup, match: Match[str]) -> Finding:
    message = "XLA did not find ptxas or libdevice, which it needs to compile."
    fix, command = "Install them.", facts.install_component(checkup, "cuda-nvcc")
    if checkup.library and (wheel := nvidia_wheels.toolkit_folder(checkup.library)):
        fix = f"Point XLA at {wheel}."
        command = shell.set_flag("XLA_FLAGS", "xla_gpu_cuda_data_dir", wheel)
    return Finding("tool-missing", "error", message, fix, command=command)


def no_temporary_file(checkup: Checkup, match: Match[str]) -> Finding:
    folder = host.getenv("TMPDIR") or "/tmp"
    message = f"XLA compiles through files in {folder}, and could not write there."
    fix = "Set TMPDIR to a folder that exists, is writable and has room."
    return Finding("setting-unfit", "error", message, fix)


def ptx_too_new(checkup: Checkup, match: Match[str]) -> Finding:
    message = "The driver cannot load code that was compiled by a newer CUDA than its own."
    fix, command = places.how_to_upgrade_driver(), ""
    number = facts.driver_info(checkup).get("cuda_version") or 0
    major, minor = number // 1000, number % 1000 // 10
    name, minimum = f"nvidia-cuda-nvcc-cu{major}", facts.requirement_for(checkup, "cuda-nvcc")[1]
    installed = checkup.package(name)
    is_newer = installed and installed.version.release[:2] > (major, minor)
    if is_newer and not facts.is_older((major, minor), minimum):
        fix += f", or use the compiler of the driver's CUDA, {major}.{minor}"
        command = checkup.installer(installed).install(f"{name}<{major}.{minor + 1}")
    return Finding("driver-too-old", "error", message, f"{fix}.", command=command)


def no_kernel(checkup: Checkup, match: Match[str]) -> Finding:
    found, major = facts.capabilities(checkup), facts.cuda_major(checkup)
    message = "The plugin or one of NVIDIA's libraries has no kernels for this GPU"
    message += f", of compute capability {facts.dotted(found[0])}." if found else "."
    installer = checkup.installer()
    if found and min(found) < facts.MIN_CAPABILITIES[13]:
        fix = "Recent builds leave out old GPUs. Use a newer GPU, or an older JAX and cuDNN."
        return Finding("gpu-too-old", "error", message, fix)
    names = ("jax", "jaxlib") if installer.name == "conda" else (f"jax[cuda{major or 12}]",)
    command = installer.install(*names, upgrade=True)
    return Finding("library-too-old", "error", message, "Upgrade JAX with them.", command=command)
