"""Checks that this process may open the GPUs, and that no variable hides them."""

import os
from collections.abc import Iterator

from xlaplug import errors, host
from xlaplug.checks import Checkup, Finding, may_open, shell
from xlaplug_plugins.cuda import gpus
from xlaplug_plugins.cuda.checks import places
from xlaplug_plugins.cuda.checks.effects import CLIENT_FAILURES, NO_GPU_FAILURES


def gpu_access(checkup: Checkup) -> Iterator[Finding]:
    root = host.sysroot()
    on_host = max(len(gpus.pci_devices()), len(list(root.glob("proc/driver/nvidia/gpus/*"))))
    wants_gpu = checkup.needed or bool(checkup.library)
    if not gpus.attached():
        yield from _no_gpus(checkup, on_host, wants_gpu)
        return

    nodes = sorted(node for node in root.glob("dev/nvidia[0-9c]*") if not gpus.is_blocked(node))
    if not (nodes or gpus.is_wsl() or os.path.isdir(root / "proc/driver/nvidia")):
        links = (root / f"sys/bus/pci/devices/{gpu.address}/driver" for gpu in gpus.pci_devices())
        others = {os.path.basename(os.readlink(link)) for link in links if link.is_symlink()}
        fix, command = places.for_the_driver(
            "Install the driver from your distribution. If it is installed, load it to see why it "
            "did not start. Common causes are Secure Boot and a new kernel.",
            "sudo modprobe nvidia",
        )
        yield Finding(
            "driver-missing",
            "error",
            f"There are {on_host} NVIDIA GPU(s), but NVIDIA's kernel module is not loaded"
            + (f": {' and '.join(sorted(others))} controls them." if others else "."),
            fix,
            command=command,
            explains=("libcuda-missing", "driver-init-failed", *CLIENT_FAILURES),
        )
    elif denied := [str(node) for node in nodes if node.exists() and not may_open(node)]:
        is_guest = host.container() or places.in_slurm_job()
        yield Finding(
            "node-permissions",
            "error" if wants_gpu else "warning",
            f"This user may not open {', '.join(denied)}.",
            places.how_to_join_group(os.stat(denied[0]).st_gid),
            command="" if is_guest else shell.join("sudo", "chmod", "a+rw", *denied),
            explains=CLIENT_FAILURES,
        )


def _no_gpus(checkup: Checkup, on_host: int, wants_gpu: bool) -> Iterator[Finding]:
    is_withheld = on_host and places.in_slurm_job() and not host.container()
    if is_withheld or any(map(gpus.is_blocked, gpus.device_nodes())):
        # Apptainer shares the host's cgroup, and the others have one of their own.
        has_own_cgroup = host.container() not in (None, "apptainer")
        yield Finding(
            "gpus-hidden",
            "error" if checkup.needed else "warning" if wants_gpu else "info",
            "This job's cgroup blocks access to every GPU of the host.",
            places.how_to_pass_gpus() if has_own_cgroup else places.ASK_SLURM,
            explains=NO_GPU_FAILURES,
        )
    elif on_host or (wants_gpu and host.container()):
        value = host.getenv("NVIDIA_VISIBLE_DEVICES")
        lacks_driver = on_host and not os.path.isdir(host.sysroot() / "proc/driver/nvidia")
        yield Finding(
            "container-lacks-gpus",
            # This is not a fault in a container that does not need GPUs.
            "error" if checkup.needed or (wants_gpu and on_host) else "info",
            (f"The host has {on_host} NVIDIA GPU(s), but this" if on_host else "This")
            + " container was started without access to GPUs. Reinstalling will not help."
            + (f" NVIDIA_VISIBLE_DEVICES is {value}." if value in ("void", "none") else "")
            + (" The host's kernel module does not seem to be loaded." if lacks_driver else ""),
            places.how_to_pass_gpus(),
            explains=NO_GPU_FAILURES,
        )
    elif not checkup.chips and (checkup.needed or (wants_gpu and places.has_special_gpu_access())):
        # As an error, this comes before the advice to install a plugin that could not work here.
        yield Finding(
            "no-hardware",
            "info" if not checkup.needed else "warning" if checkup.library else "error",
            *places.why_no_gpu(),
            explains=NO_GPU_FAILURES,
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
            places.ASK_SLURM
            if places.slurm_gave_no_gpu()
            else "If a scheduler set it, ask the scheduler for a GPU. Otherwise unset it:",
            command="" if places.slurm_gave_no_gpu() else shell.unset(gpus.VISIBLE),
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
