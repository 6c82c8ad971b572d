"""Checks that the kernel module and libcuda match, start, and support the plugin's CUDA."""

import re
from collections.abc import Iterator
from pathlib import Path

from xlaplug import host
from xlaplug.checks import Checkup, Finding, LoadedLibrary, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts, places, statuses
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES
from xlaplug_plugins.cuda.checks.install import install_command

_NAME = "libcuda.so.1"


def nvidia_driver(checkup: Checkup) -> Iterator[Finding]:
    if version := gpus.driver_version():
        checkup.note("NVIDIA driver", version)
    if not checkup.needed:
        return
    if not (library := facts.driver_library(checkup)):
        if gpus.attached():
            yield _missing(checkup)
    elif fault := _wrong_library(checkup, library) or _init_failure(checkup, library):
        yield fault
    yield from _too_old(checkup)


def _missing(checkup: Checkup) -> Finding:
    message = f"{_NAME} is not on the search path. It comes with the driver, not with a wheel."
    fix, command = places.how_to_get_library(checkup, _NAME), ""
    if own := _own_copy(checkup):
        message += f" It is in {own.parent}."
        fix = f"Add that folder to LD_LIBRARY_PATH.{places.where_to_set_variables()}"
        command = shell.prepend("LD_LIBRARY_PATH", [own.parent])
    return Finding(
        "libcuda-missing", "error", message, fix, command=command, explains=CLIENT_FAILURES
    )


def _own_copy(checkup: Checkup, picked: LoadedLibrary | None = None) -> Path | None:
    """Return a libcuda that belongs to the running driver, as far as its path shows."""
    copies = [*(picked.shadows if picked else ()), *checkup.libraries_like(_NAME)]
    if gpus.is_wsl():
        copies.insert(0, host.sysroot() / gpus.WSL_FOLDER / _NAME)
    module = gpus.driver_version()
    for path in copies:
        is_other = not picked or path.resolve() != picked.path.resolve()
        is_real = path.name == _NAME and path.is_file() and not _is_stub(path)
        fits = _release_of(path) == module if module and _release_of(path) else not _is_compat(path)
        if is_other and is_real and fits:
            return path
    return None


def _is_stub(path: Path) -> bool:
    return "stubs" in path.resolve().parts


def _is_compat(path: Path) -> bool:
    return any(re.fullmatch(r"(cuda-)?compat", part) for part in path.resolve().parts)


def _wrong_library(checkup: Checkup, library: LoadedLibrary) -> Finding | None:
    status = facts.driver_info(checkup).get("status")
    own, module = _release_of(library.path), gpus.driver_version()
    differs = own and module and own != module
    # NVIDIA's forward-compatible library loads, and is newer than the module by design.
    is_newer = facts.parse_release(own or "") > (gpus.driver_major_version() or 0,)
    is_forward_compatible = status is not None and is_newer
    if status == statuses.STUB or _is_stub(library.path):
        kind = "libcuda-stub"
        message = f"{library.path} is the toolkit's stub for linking, not the driver's library."
        fix = f"Remove that link. {places.how_to_get_library(checkup, _NAME)}"
    elif gpus.is_wsl():
        # A container under WSL has Windows's library mounted elsewhere, and it works.
        if (status == 0 and not own) or "/wsl/" in str(library.path.resolve()):
            return None
        return Finding(
            "wsl-linux-driver",
            "error",
            f"WSL uses the Windows driver, but {library.path} comes from a Linux driver.",
            "Uninstall the Linux driver's packages, or put WSL's own library first:",
            command=shell.prepend("LD_LIBRARY_PATH", [host.sysroot() / gpus.WSL_FOLDER]),
            explains=CLIENT_FAILURES,
        )
    elif status in statuses.MISMATCHES or (differs and not is_forward_compatible):
        kind = "driver-mismatch"
        message = (
            f"The kernel module is {module or 'one version'}, but {library.path.resolve()} is "
            f"{own or 'another version'}. They must match."
        )
        fix = places.how_to_match()
        if _is_compat(library.path):
            message += (
                " That file is from cuda-compat, which works only on data centre GPUs, and only "
                "with some older drivers."
            )
            fix = f"Remove the cuda-compat package. {places.how_to_get_library(checkup, _NAME)}"
    else:
        return None
    fix, command = _how_to_avoid(checkup, library, kind == "libcuda-stub") or (fix, "")
    explains = ("libcuda-missing", *CLIENT_FAILURES)
    return Finding(kind, "error", message, fix, command=command, explains=explains)


def _how_to_avoid(checkup: Checkup, wrong: LoadedLibrary, is_stub: bool) -> tuple[str, str] | None:
    own, folder = _own_copy(checkup, wrong), wrong.path.parent
    is_next = bool(wrong.shadows) and own == wrong.shadows[0]
    if wrong.found_by == "LD_LIBRARY_PATH" and (is_next or (is_stub and not own)):
        fix = f"Remove {folder} from LD_LIBRARY_PATH.{places.where_to_set_variables()}"
        fix += "" if own else f" {places.how_to_get_library(checkup, _NAME)}"
        return fix, shell.remove_entry("LD_LIBRARY_PATH", folder)
    if not own:
        return None
    fix = f"Load the driver's own library, {own}, first."
    if wrong.found_by in ("RPATH", "LD_PRELOAD"):
        return fix, shell.prepend("LD_PRELOAD", [own])
    return fix, shell.prepend("LD_LIBRARY_PATH", [own.parent])


def _init_failure(checkup: Checkup, library: LoadedLibrary) -> Finding | None:
    answers = facts.driver_info(checkup)
    status = answers.get("status")
    if status == 0 or (status == statuses.NO_DEVICE and not gpus.visible_count()):
        return None
    if status is not None:
        name = f" (CUDA_ERROR_{row[0]})" if (row := statuses.STATUSES.get(status)) else ""
        return statuses.status_finding(status, f"cuInit in {library.path} returns {status}{name}.")
    message = f"The driver's {library.path} does not start: {answers.get('error')}"
    has_loaded = "cuda_version" in answers
    fix = statuses.NOT_KNOWN if has_loaded else places.how_to_replace_library(_NAME)
    return Finding("driver-init-failed", "error", message, fix, explains=CLIENT_FAILURES)


def _too_old(checkup: Checkup) -> Iterator[Finding]:
    built_in = facts.built_in_major(checkup)
    major = facts.cuda_major(checkup) if checkup.library else built_in or min(gpus.MIN_DRIVERS)
    if major is None:
        return
    newest = facts.newest_cuda_of_driver(checkup)
    oldest = min(facts.capabilities(checkup), default=None)
    if newest and newest < major:
        kind, fix = "driver-too-old", places.how_to_upgrade_driver()
        first = gpus.MIN_DRIVERS.get(major)
        message = (
            f"The driver, {gpus.driver_version() or 'as installed'}, supports CUDA up to {newest}. "
            f"{checkup.library or ('jaxlib' if built_in else 'The oldest plugin')} is for CUDA "
            f"{major}" + (f", which needs {first} or later." if first else ".")
        )
    elif oldest and oldest < facts.MIN_CAPABILITIES.get(major, ()):
        kind, fix = "gpu-too-old", "Use a newer GPU"
        newest = 12 if oldest >= facts.MIN_CAPABILITIES[12] else 0
        message = f"CUDA {major} does not support compute capability {facts.dotted(oldest)}."
    else:
        return
    command = ""
    if newest in gpus.MIN_DRIVERS:
        fix += f", or change to the plugin for CUDA {newest}"
        command = install_command(checkup, newest)
        if packages := checkup.packages(f"jax-cuda{major}-*"):
            command = f"{checkup.installer().uninstall(*packages)} && {command}"
    explains = ("driver-init-failed", "program-failed", *CLIENT_FAILURES)
    yield Finding(kind, "error", message, f"{fix}.", command=command, explains=explains)


def _release_of(path: Path) -> str | None:
    """Return the driver release from a file name such as libcuda.so.550.54.15, or None."""
    suffix = path.resolve().name.partition(".so.")[2]
    return suffix if facts.parse_release(suffix)[:1] > (100,) else None
