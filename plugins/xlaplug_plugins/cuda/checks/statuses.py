"""What the driver's statuses mean, and what to do about each."""

from xlaplug import host
from xlaplug.checks import Finding, Limit
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import places
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES

NOT_KNOWN = "The cause is not known. The kernel's log may name it, in the lines with NVRM."
STUB, NO_DEVICE, MISMATCHES = 34, 100, (803, 804)

_OUT_OF_MEMORY, _TOO_OLD, _NOT_READY = 2, 35, 802
_RELOAD = (
    "This happens after a suspend, or without the UVM module. Reload that module, or reboot.",
    "sudo modprobe -r nvidia_uvm; sudo modprobe nvidia_uvm",
)
_LOST = ("The driver may have lost a GPU, and its log says why.", "sudo dmesg | grep NVRM")
# Each status has its name after CUDA_ERROR_, a fix and a command. Some fixes depend on the place.
STATUSES = {
    _OUT_OF_MEMORY: ("OUT_OF_MEMORY", "Free some of the host's memory for the driver.", ""),
    3: ("NOT_INITIALIZED", *_RELOAD),
    STUB: ("STUB_LIBRARY", "Remove the toolkit's stubs folder from the search path.", ""),
    _TOO_OLD: ("INSUFFICIENT_DRIVER", "", ""),
    46: (
        "DEVICE_UNAVAILABLE",
        "The GPU's compute mode allows one process or none. Stop the process that has the GPU, "
        "or use another GPU. This shows the mode and the process:",
        "nvidia-smi --query --display=COMPUTE,PIDS",
    ),
    NO_DEVICE: ("NO_DEVICE", *_LOST),
    101: ("INVALID_DEVICE", *_LOST),
    102: ("DEVICE_NOT_LICENSED", "Give this virtual GPU its licence, through nvidia-gridd.", ""),
    214: (
        "ECC_UNCORRECTABLE",
        "The GPU's memory has a fault. Use another GPU, and have this one reset or replaced.",
        "",
    ),
    304: (
        "OPERATING_SYSTEM",
        "A sandbox refused one of the driver's system calls. Allow access to /dev/nvidia*, /proc "
        "and Unix sockets in its seccomp, AppArmor or systemd settings.",
        "",
    ),
    _NOT_READY: (
        "SYSTEM_NOT_READY",
        "A machine with NVSwitch needs Fabric Manager, at the driver's version. Start it.",
        "sudo systemctl start nvidia-fabricmanager",
    ),
    803: ("SYSTEM_DRIVER_MISMATCH", "", ""),
    804: ("COMPAT_NOT_SUPPORTED_ON_DEVICE", "", ""),
    805: ("MPS_CONNECTION_FAILED", "Start the MPS daemon, or unset CUDA_MPS_PIPE_DIRECTORY.", ""),
    999: ("UNKNOWN", *_RELOAD),
}


def status_finding(status: int, message: str) -> Finding:
    """Return the finding for a status of the driver, with a fix for the place where this runs."""
    _, fix, command = STATUSES.get(status, ("", NOT_KNOWN, ""))
    kind = "fabric-manager-stopped" if status == _NOT_READY else "driver-init-failed"
    if status in MISMATCHES:
        kind, fix = "driver-mismatch", places.how_to_match()
    elif status == NO_DEVICE and places.slurm_gave_no_gpu():
        message += " This Slurm job was given no GPU."
        fix, command = places.ASK_SLURM, ""
    elif status == _TOO_OLD:
        fix = f"{places.how_to_upgrade_driver()}."
    elif status == _OUT_OF_MEMORY and (limit := Limit.of("address space")).soft is not None:
        message += f" The driver reserves much address space, which is limited to {limit}."
        fix, command = limit.how_to_raise()
    elif (fix, command) == _RELOAD and _lacks_uvm_node():
        message += " There is no /dev/nvidia-uvm."
        fix, command = "Load the UVM module and create its node.", "sudo nvidia-modprobe -u -c 0"
    if command.startswith("sudo"):
        fix, command = places.for_the_driver(fix, command)
    return Finding(kind, "error", message, fix, command=command, explains=CLIENT_FAILURES)


def _lacks_uvm_node() -> bool:
    return bool(gpus.device_nodes()) and not (host.sysroot() / "dev/nvidia-uvm").exists()
