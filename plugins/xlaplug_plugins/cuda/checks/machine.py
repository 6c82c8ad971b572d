"""Checks that this process may open the GPUs, and that no variable hides them."""

import os
from collections.abc import Iterator

from xlaplug import errors, host
from xlaplug.checks import Checkup, Finding, may_open, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES, NO_GPU_FAILURES


def gpu_access(checkup: Checkup) -> Iterator[Finding]:
    root = host.sysroot()
    on_host = max(len(gpus.pci_devices()), len(list(root.glob("proc/driver/nvidia/gpus/*"))))
    wants_gpu = checkup.needed or bool(checkup.library)
    if not gpus.attached():
        value = host.getenv("NVIDIA_VISIBLE_DEVICES")
        if any(map(gpus.is_blocked, gpus.device_nodes())):
            yield Finding(
                "gpus-hidden",
                "error" if checkup.needed else "warning" if wants_gpu else "info",
                "This job's cgroup blocks access to every GPU of the host.",
                "Ask the scheduler for a GPU, for example with `srun --gpus-per-node=1`.",
                explains=NO_GPU_FAILURES,
            )
        elif on_host or (checkup.needed and gpus.in_container()):
            yield Finding(
                "container-lacks-gpus",
                # This is not a fault in a container that does not need GPUs.
                "error" if wants_gpu else "info",
                (f"The host has {on_host} NVIDIA GPU(s), but this" if on_host else "This")
                + " container was started without access to GPUs. Reinstalling will not help."
                + (f" NVIDIA_VISIBLE_DEVICES is {value}." if value in ("void", "none") else ""),
                "Start it with `docker run --gpus all`, `apptainer run --nv`, or a Kubernetes "
                "limit for nvidia.com/gpu.",
                explains=NO_GPU_FAILURES,
            )
        elif checkup.needed and not checkup.chips:
            yield Finding(
                "no-hardware",
                "warning",
                "This machine has no NVIDIA GPU.",
                "Use a machine that has one, such as a GPU node of your cluster.",
                explains=NO_GPU_FAILURES,
            )
        return

    nodes = sorted(node for node in root.glob("dev/nvidia[0-9c]*") if not gpus.is_blocked(node))
    if not (nodes or gpus.is_wsl() or os.path.isdir(root / "proc/driver/nvidia")):
        links = (root / f"sys/bus/pci/devices/{gpu.address}/driver" for gpu in gpus.pci_devices())
        others = {os.path.basename(os.readlink(link)) for link in links if link.is_symlink()}
        yield Finding(
            "driver-missing",
            "error",
            f"There are {on_host} NVIDIA GPU(s), but NVIDIA's kernel module is not loaded"
            + (f": {' and '.join(sorted(others))} controls them." if others else "."),
            "Install the driver from your distribution. If it is installed, load it to see why it "
            "did not start. Common causes are Secure Boot and a new kernel:",
            command="sudo modprobe nvidia",
            explains=("libcuda-missing", "driver-init-failed", *CLIENT_FAILURES),
        )
    elif denied := [str(node) for node in nodes if node.exists() and not may_open(node)]:
        yield Finding(
            "node-permissions",
            "error" if wants_gpu else "warning",
            f"This user may not open {', '.join(denied)}.",
            "Join the group that owns them, or give all users access:",
            command=shell.join("sudo", "chmod", "a+rw", *denied),
            explains=CLIENT_FAILURES,
        )


def gpu_visibility(checkup: Checkup) -> Iterator[Finding]:
    attached, visible, listed = len(gpus.attached()), gpus.visible_count(), gpus.visible_entries()
    setting = f"{gpus.VISIBLE} is {os.environ.get(gpus.VISIBLE)!r}"
    if attached and listed is not None and not visible:
        device = (host.getenv("PJRT_DEVICE") or "").lower()
        wants_cpu = "cpu" in (host.getenv("JAX_PLATFORMS"), device)
        yield Finding(
            "gpus-hidden",
            "error" if checkup.needed else "info" if wants_cpu else "warning",
            f"{setting}, which hides all {attached} GPU(s). They are numbered from 0.",
            "If a scheduler set it, ask the scheduler for a GPU. Otherwise unset it:",
            command=shell.unset(gpus.VISIBLE),
            explains=NO_GPU_FAILURES,
        )
    elif listed and 0 < visible < len(list(filter(None, listed))) and listed[visible] != "-1":
        yield Finding(
            "gpus-hidden",
            "warning",
            f"{setting}, but {listed[visible]!r} does not match any of the {attached} GPU(s) "
            f"here. CUDA ignores the rest of the list, and shows {visible} GPU(s).",
            "List only GPUs that exist.",
            command=shell.export(gpus.VISIBLE, ",".join(listed[:visible])),
        )

    try:
        is_possible = gpus.COUNT_OVERRIDE.from_env() in (None, *range(1, attached + 1))
        is_wrong = bool(attached) and not is_possible and not gpus.is_wsl()
    except errors.Error:
        is_wrong = True
    if is_wrong:
        yield Finding(
            "setting-unfit",
            "warning",
            f"GPU_NUM_DEVICES is {host.getenv('GPU_NUM_DEVICES')!r}, with {attached} GPU(s).",
            "Unset it, so that xlaplug counts the GPUs itself.",
            command=shell.unset("GPU_NUM_DEVICES"),
            explains=("no-chips", "plugin-unavailable"),
        )
