"""Checks NVML, the driver's management library, which the plugin starts before it counts GPUs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xlaplug import host
from xlaplug.checks import Checkup, Finding, LoadedLibrary, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts, places, statuses
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES, NO_NVML_FAILURES

_NAME = "libnvidia-ml.so.1"
_VERSION_MISMATCH = 18


def management_library(checkup: Checkup) -> Iterator[Finding]:
    # If libcuda does not start either, both have one cause, and the driver's check names it.
    if not checkup.library or facts.driver_info(checkup).get("status") != 0:
        return
    library = facts.driver_library(checkup, _NAME)
    answers = _ask_nvml(checkup, library.path) if library else {}
    if (status := answers.get("status")) == 0:
        return

    if not library:
        problem = f"{_NAME} (NVML), which comes with the driver, is not on the search path."
        fix, command = places.how_to_get_library(checkup, _NAME), ""
    elif status is None:
        problem = f"{library.path} (NVML) does not start: {answers.get('error')}"
        fix = statuses.NOT_KNOWN if "loaded" in answers else places.how_to_replace_library(_NAME)
        command = ""
    else:
        meaning = answers.get("meaning")
        problem = f"nvmlInit in {library.path.resolve()} returns {status} ({meaning})."
        fix, command = _how_to_repair(checkup, library, status)
    if working := _working_copy(checkup, library):
        fix = f"{working} works. Load that copy instead."
        if library and library.found_by in ("RPATH", "LD_PRELOAD"):
            command = shell.prepend("LD_PRELOAD", [working])
        else:
            command = shell.prepend("LD_LIBRARY_PATH", [working.parent])

    # An older plugin works without NVML, so only the probe's failure shows that this is a fault.
    has_crashed = library and status is None and "loaded" in answers
    yield Finding(
        "nvml-init-failed" if library else "nvml-missing",
        "warning" if has_crashed else "info",
        f"{problem} Recent CUDA plugins see no GPU without NVML.",
        fix,
        command=command,
        explains=CLIENT_FAILURES if has_crashed else NO_NVML_FAILURES,
    )


def _ask_nvml(checkup: Checkup, path: Path) -> dict[str, Any]:
    return checkup.ask_child(f"{facts.NATIVE}:ask_nvml", path=str(path))


def _working_copy(checkup: Checkup, picked: LoadedLibrary | None) -> Path | None:
    copies = [*(picked.shadows if picked else ()), host.sysroot() / gpus.WSL_FOLDER / _NAME]
    if libcuda := facts.driver_library(checkup):
        copies.append(libcuda.path.resolve().with_name(_NAME))
    copies += [path for path in checkup.libraries_like(_NAME) if path.name == _NAME]
    present = (path for path in copies if path.is_file())
    return next((x for x in present if _ask_nvml(checkup, x).get("status") == 0), None)


def _how_to_repair(checkup: Checkup, library: LoadedLibrary, status: int) -> tuple[str, str]:
    if "stubs" in library.path.resolve().parts:
        how_to_get = places.how_to_get_library(checkup, _NAME)
        return f"Remove it, since it is only a stub for linking. {how_to_get}", ""
    if gpus.is_wsl():
        return places.how_to_get_library(checkup, _NAME), ""
    if status == _VERSION_MISMATCH:
        release = gpus.driver_version() or "as loaded"
        return f"It must match the kernel module's release, {release}. {places.how_to_match()}", ""
    if host.container():
        return "A container can lose its GPUs when the host's systemd reloads. Start it again.", ""
    return statuses.NOT_KNOWN, ""
