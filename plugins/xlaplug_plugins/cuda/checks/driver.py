"""Checks that the kernel module and libcuda match, start, and support the plugin's CUDA."""

from collections.abc import Iterator
from pathlib import Path

from xlaplug import host
from xlaplug.checks import Checkup, Finding, LoadedLibrary, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import facts
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES
from xlaplug_plugins.cuda.checks.install import install_command

REINSTALL = ("Reinstall the driver, and check whether it still sees the GPU.", "nvidia-smi")
FIX_MISMATCH = (
    "Reboot if the driver was just upgraded. Otherwise remove the other release's library."
)

_NAME = "libcuda.so.1"
_STUB, _NO_DEVICE, _NOT_READY = 34, 100, 802
_MISMATCHES = (803, 804)
_RELOAD = (
    "This happens after a suspend, or without the UVM module. Reload that module, or reboot:",
    "sudo modprobe -r nvidia_uvm; sudo modprobe nvidia_uvm",
)
_BY_STATUS = {
    2: ("out of memory", "Raise the limit on address space.", "ulimit -v unlimited"),
    3: ("not initialized", *_RELOAD),
    35: ("insufficient driver", "Upgrade the driver.", ""),
    46: ("device unavailable", "Stop the process that has exclusive use of the GPU.", "nvidia-smi"),
    _NO_DEVICE: ("no device", "Check if the driver has lost the GPU.", "sudo dmesg | grep NVRM"),
    101: ("invalid device", "Check if the driver has lost a GPU.", "sudo dmesg | grep NVRM"),
    304: ("operating system error", "Check the container's or sandbox's access to /dev.", ""),
    _NOT_READY: (
        "system not ready",
        "A machine with NVSwitch needs Fabric Manager, at the driver's version. Start it:",
        "sudo systemctl start nvidia-fabricmanager",
    ),
    805: ("MPS connection failed", "Start the MPS daemon, or check CUDA_MPS_PIPE_DIRECTORY.", ""),
    999: ("unknown error", *_RELOAD),
}
_OTHER_STATUS = ("a failure", "See the driver's log.", "sudo dmesg")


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


def how_to_install(library: str) -> str:
    """Return advice on how to get one of the libraries that come with the driver."""
    # This comes first because a container under WSL also gets its libraries from the runtime.
    if gpus.in_container():
        return (
            "Start the container with `docker run --gpus all -e "
            "NVIDIA_DRIVER_CAPABILITIES=compute,utility`, or with `apptainer run --nv`."
        )
    if gpus.is_wsl():
        return (
            f"Update NVIDIA's driver in Windows, which supplies /{gpus.WSL_FOLDER}, and run `wsl "
            "--shutdown` there. Do not install a Linux driver."
        )
    release = gpus.driver_version() or "the kernel module's version"
    return f"Install your distribution's package that has {library}, at {release}."


def _missing(checkup: Checkup) -> Finding:
    copies = (path for path in checkup.libraries_like(_NAME) if path.name == _NAME)
    folders = [x.parent for x in copies if not {"stubs", "compat"} & set(x.resolve().parts)]
    fix, command = how_to_install(_NAME), ""
    if folder := f"/{gpus.WSL_FOLDER}" if gpus.is_wsl() else next(iter(folders), None):
        fix = "Add its folder to the search path."
        command = shell.prepend("LD_LIBRARY_PATH", [folder])
    message = f"{_NAME} is not on the search path. It comes with the driver, not with a wheel."
    return Finding(
        "libcuda-missing", "error", message, fix, command=command, explains=CLIENT_FAILURES
    )


def _wrong_library(checkup: Checkup, library: LoadedLibrary) -> Finding | None:
    status = facts.driver_info(checkup).get("status")
    own, module = _release_of(library.path), gpus.driver_version()
    differs = own and module and own != module
    # NVIDIA's forward-compatible library loads, and is newer than the module by design.
    is_newer = facts.parse_release(own or "") > (gpus.driver_major_version() or 0,)
    is_forward_compatible = status is not None and is_newer
    if status == _STUB or "stubs" in library.path.resolve().parts:
        kind = "libcuda-stub"
        message = f"{library.path} is the toolkit's stub for linking, not the driver's library."
        fix = "Remove that link, and install the driver's own library."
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
    elif status in _MISMATCHES or (differs and not is_forward_compatible):
        kind = "driver-mismatch"
        message = (
            f"The kernel module is {module or 'one version'}, but {library.path.resolve()} is "
            f"{own or 'another version'}. They must match."
        )
        fix = FIX_MISMATCH
    else:
        return None
    command = ""
    has_better = any(_release_of(path) in (module, None) for path in library.shadows)
    if library.found_by == "LD_LIBRARY_PATH" and (has_better or kind == "libcuda-stub"):
        fix = f"Remove {library.path.parent} from LD_LIBRARY_PATH."
        command = shell.remove_entry("LD_LIBRARY_PATH", library.path.parent)
    explains = ("libcuda-missing", *CLIENT_FAILURES)
    return Finding(kind, "error", message, fix, command=command, explains=explains)


def _init_failure(checkup: Checkup, library: LoadedLibrary) -> Finding | None:
    answers = facts.driver_info(checkup)
    status = answers.get("status")
    if status == 0 or (status == _NO_DEVICE and not gpus.visible_count()):
        return None
    if status is None:
        message = f"The driver's {library.path} does not start: {answers.get('error')}"
        fix, command = REINSTALL
    else:
        meaning, fix, command = _BY_STATUS.get(status, _OTHER_STATUS)
        message = f"cuInit in {library.path} returns {status} ({meaning})."
    kind = "fabric-manager-stopped" if status == _NOT_READY else "driver-init-failed"
    return Finding(kind, "error", message, fix, command=command, explains=CLIENT_FAILURES)


def _too_old(checkup: Checkup) -> Iterator[Finding]:
    major = facts.cuda_major(checkup) if checkup.library else min(gpus.MIN_DRIVERS)
    if major is None:
        return
    newest = facts.newest_cuda_of_driver(checkup)
    oldest = min(facts.capabilities(checkup), default=None)
    if newest and newest < major:
        kind, fix = "driver-too-old", "Upgrade the driver"
        first = gpus.MIN_DRIVERS.get(major)
        message = (
            f"The driver, {gpus.driver_version() or 'as installed'}, supports CUDA up to {newest}. "
            f"{checkup.library or 'The oldest plugin'} is for CUDA {major}"
            + (f", which needs {first} or later." if first else ".")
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
