"""Whether this process can reach the GPUs, and is shown them."""

import os
import shlex
from collections.abc import Iterator

from xlaplug import errors, host
from xlaplug.checks import Checkup, Finding, may_open, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks.effects import WITHOUT_A_CLIENT, WITHOUT_A_GPU


def access_to_gpus(checkup: Checkup) -> Iterator[Finding]:
    root = host.sysroot()
    on_host = max(len(gpus.on_the_bus()), len(list(root.glob("proc/driver/nvidia/gpus/*"))))
    is_meant = checkup.needed or bool(checkup.library)
    if not gpus.attached():
        asked = host.getenv("NVIDIA_VISIBLE_DEVICES")
        if any(map(gpus.is_withheld, root.glob("dev/nvidia[0-9]*"))):
            yield Finding(
                "gpus-hidden",
                "error" if checkup.needed else "warning" if is_meant else "info",
                "This job's cgroup keeps it from every GPU of the host.",
                "Ask the scheduler for one, as with `srun --gpus-per-node=1`.",
                explains=WITHOUT_A_GPU,
            )
        elif on_host or (checkup.needed and gpus.in_container()):
            yield Finding(
                "container-lacks-gpus",
                # A container that has no use for the host's GPUs is in good health.
                "error" if is_meant else "info",
                (f"The host has {on_host} NVIDIA GPU(s), but this" if on_host else "This")
                + " container was started without access to GPUs. Reinstalling will not help."
                + (f" NVIDIA_VISIBLE_DEVICES is {asked}." if asked in ("void", "none") else ""),
                "Start it with `docker run --gpus all`, `apptainer run --nv`, or a Kubernetes "
                "limit of nvidia.com/gpu.",
                explains=WITHOUT_A_GPU,
            )
        elif checkup.needed and not checkup.chips:
            yield Finding(
                "no-hardware",
                "warning",
                "This machine has no NVIDIA GPU.",
                "Use a machine that has one, or on a cluster a GPU node.",
                explains=WITHOUT_A_GPU,
            )
        return

    nodes = sorted(node for node in root.glob("dev/nvidia[0-9c]*") if not gpus.is_withheld(node))
    if not (nodes or gpus.is_wsl() or os.path.isdir(root / "proc/driver/nvidia")):
        links = (root / f"sys/bus/pci/devices/{gpu.address}/driver" for gpu in gpus.on_the_bus())
        others = {os.path.basename(os.readlink(link)) for link in links if link.is_symlink()}
        yield Finding(
            "driver-missing",
            "error",
            f"There are {on_host} NVIDIA GPU(s), but NVIDIA's kernel module is not loaded"
            + (f": {' and '.join(sorted(others))} has them." if others else "."),
            "Install the driver from your distribution. If it is there, loading it shows why it "
            "did not start, such as Secure Boot or a new kernel:",
            command="sudo modprobe nvidia",
            explains=("libcuda-missing", "driver-init-failed", *WITHOUT_A_CLIENT),
        )
    elif denied := [str(node) for node in nodes if node.exists() and not may_open(node)]:
        yield Finding(
            "node-permissions",
            "error" if is_meant else "warning",
            f"This user may not open {', '.join(denied)}.",
            "Join the group that owns them, or open them to all:",
            command=shlex.join(["sudo", "chmod", "a+rw", *denied]),
            explains=WITHOUT_A_CLIENT,
        )


def visibility(checkup: Checkup) -> Iterator[Finding]:
    attached, visible, listed = len(gpus.attached()), gpus.visible_count(), gpus.visible_entries()
    stated = f"{gpus.VISIBLE} is {os.environ.get(gpus.VISIBLE)!r}"
    if attached and listed is not None and not visible:
        is_meant = "cpu" in (
            host.getenv("JAX_PLATFORMS"),
            (host.getenv("PJRT_DEVICE") or "").lower(),
        )
        yield Finding(
            "gpus-hidden",
            "error" if checkup.needed else "info" if is_meant else "warning",
            f"{stated}, which hides all {attached} GPU(s). They are numbered from 0.",
            "If a scheduler set it, ask that for a GPU. Otherwise:",
            command=shell.unset(gpus.VISIBLE),
            explains=WITHOUT_A_GPU,
        )
    elif listed and 0 < visible < len(list(filter(None, listed))) and listed[visible] != "-1":
        yield Finding(
            "gpus-hidden",
            "warning",
            f"{stated}, but {listed[visible]!r} is none of the {attached} GPU(s) here. CUDA stops "
            f"reading there, and shows {visible}.",
            "List only GPUs that exist.",
            command=shell.export(gpus.VISIBLE, ",".join(listed[:visible])),
        )

    try:
        count = gpus.STATED_COUNT.from_env()
    except errors.Error:
        count = -1
    if (
        isinstance(count, int) and attached and not gpus.is_wsl() and not 0 < count <= attached
    ) or count == -1:
        yield Finding(
            "setting-unfit",
            "warning",
            f"GPU_NUM_DEVICES is {host.getenv('GPU_NUM_DEVICES')!r}, with {attached} GPU(s).",
            "Let them be counted.",
            command=shell.unset("GPU_NUM_DEVICES"),
            explains=("no-chips", "plugin-unavailable"),
        )
