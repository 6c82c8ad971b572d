"""Advice that depends on where the process runs: in a container, under Slurm or WSL, or alone."""

import os
import shutil

from xlaplug import host
from xlaplug.checks import Checkup
from xlaplug_plugins.cuda import gpus

ASK_SLURM = "Ask Slurm for a GPU: give --gres=gpu:1 and a GPU partition to sbatch or srun."

_CAPABILITIES = "NVIDIA_DRIVER_CAPABILITIES"
_SLURM_GPUS = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_IN_WINDOWS = (
    f"Update NVIDIA's driver in Windows, which supplies /{gpus.WSL_FOLDER}, and run `wsl "
    "--shutdown` there. Do not install a Linux driver."
)
_PASS_GPUS = {
    "docker": "Start it with `docker run --gpus all`, or give the service `gpus: all` in Compose. "
    "The host needs the NVIDIA Container Toolkit.",
    "podman": "Start it with `podman run --device nvidia.com/gpu=all --security-opt=label=disable`."
    " The host needs a CDI file from `nvidia-ctk cdi generate`.",
    "kubernetes": "Set a limit for nvidia.com/gpu in the container's resources. The node needs "
    "NVIDIA's device plugin, and some clusters need `runtimeClassName: nvidia` in the pod.",
    "apptainer": "Start it with `apptainer exec --nv` or `singularity exec --nv`, on a GPU node.",
    "enroot": f"Start it with NVIDIA_VISIBLE_DEVICES=all and {_CAPABILITIES}=compute,utility.",
}
_MOUNT_DRIVER = {
    **_PASS_GPUS,
    "docker": f"Start it with `docker run --gpus all -e {_CAPABILITIES}=compute,utility`. "
    "--device and --privileged pass the GPUs without the driver's libraries.",
    "kubernetes": f"Set {_CAPABILITIES}=compute,utility in the container's env, and "
    "`runtimeClassName: nvidia` in the pod if that runtime is not the node's default.",
}


def in_slurm_job() -> bool:
    return bool(host.getenv("SLURM_JOB_ID") or host.getenv("SLURM_JOBID"))


def slurm_gave_no_gpu() -> bool:
    return in_slurm_job() and not any(map(host.getenv, _SLURM_GPUS))


def has_special_gpu_access() -> bool:
    """Return whether a machine like this may lack a GPU only because none was asked for."""
    return in_slurm_job() or _is_login_node() or _has_wsl_kernel()


def why_no_gpu() -> tuple[str, str]:
    """Return the message and the fix for a machine that shows no GPU at all."""
    if in_slurm_job():
        return "This Slurm job runs on a node that has no NVIDIA GPU.", ASK_SLURM
    if _is_login_node():
        return "This machine has Slurm but no NVIDIA GPU, as a login node does.", ASK_SLURM
    if gpus.is_wsl():
        return "Windows gives WSL no NVIDIA GPU.", _IN_WINDOWS
    if _has_wsl_kernel():
        fix = f"Only WSL 2 has GPUs, so check `wsl --list --verbose` in Windows. {_IN_WINDOWS}"
        return "This is WSL, but it has no /dev/dxg, through which Windows shares its GPUs.", fix
    return "This machine has no NVIDIA GPU.", "Use a machine that has one."


def how_to_pass_gpus() -> str:
    fix = _PASS_GPUS.get(host.container() or "", "Give it the host's /dev/nvidia* nodes.")
    return f"{ASK_SLURM} The container needs it too. {fix}" if slurm_gave_no_gpu() else fix


def how_to_join_group(group: int) -> str:
    match container := host.container():
        case "docker":
            return f"Start the container with `docker run --group-add {group}`."
        case "podman":
            return "Start the container with `podman run --group-add keep-groups`."
        case "kubernetes":
            return f"Add {group} to supplementalGroups in the pod's securityContext."
    if container:
        return f"Join the group {group}, which owns them, on the host."
    return "Join the group that owns them, or give all users access:"


def how_to_get_library(checkup: Checkup, library: str) -> str:
    """Return advice on how to get one of the libraries that come with the driver."""
    # This comes first because a container under WSL also gets its libraries from the runtime.
    if container := host.container():
        needed = "utility" if "nvidia-ml" in library else "compute"
        stated = host.getenv(_CAPABILITIES) or "all"
        reason = "The container gets it from the host."
        if container != "apptainer" and not {"all", needed} & set(stated.split(",")):
            reason = f"{_CAPABILITIES} is {stated!r}, and the container gets it only with {needed}."
        return f"{reason} {_MOUNT_DRIVER[container]}"
    if gpus.is_wsl():
        return _IN_WINDOWS
    release = gpus.driver_version() or "the kernel module's version"
    if in_slurm_job() or has_modules():
        return (
            "If a module provides the driver, find it with `module avail` and load it. Otherwise "
            f"ask the administrator to install {library} on this node, at {release}."
        )
    fix = f"Install your distribution's package that has {library}, at {release}."
    is_conda = (checkup.prefix / "conda-meta").is_dir()
    return f"{fix} No conda package has the driver." if is_conda else fix


def how_to_replace_library(library: str) -> str:
    if host.container():
        return f"Remove any {library} from the image, so that the container uses the host's."
    return _IN_WINDOWS if gpus.is_wsl() else f"Reinstall the driver's package that has {library}."


def how_to_match() -> str:
    """Return advice for a library of the driver whose release is not the kernel module's."""
    if host.container():
        return (
            "Remove the driver's packages and cuda-compat from the image, since they hide the "
            "host's libraries. If the host's driver was just upgraded, reboot the host."
        )
    if in_slurm_job():
        return "Unload any module that supplies it. Otherwise ask for this node to be rebooted."
    return "Reboot if the driver was just upgraded. Otherwise remove the other release's library."


def how_to_upgrade_driver() -> str:
    """Return the start of a sentence, to which the caller may add an alternative."""
    if gpus.is_wsl():
        return "Upgrade the driver in Windows"
    if in_slurm_job():
        return "Ask the administrator to upgrade the driver"
    if host.container() == "kubernetes":
        return "Use a node with a newer driver"
    return "Upgrade the driver on the host" if host.container() else "Upgrade the driver"


def as_administrator(fix: str, command: str) -> tuple[str, str]:
    """Return the fix and the command, for a command that only the host's root can run."""
    if in_slurm_job():
        return f"{fix} Ask the administrator to run `{command}` on this node.", ""
    if host.container():
        return f"{fix} Run `{command}` on the host, and start the container again.", ""
    return fix, command


def for_the_driver(fix: str, command: str) -> tuple[str, str]:
    """Like `as_administrator`, for a command that acts on the driver, which WSL does not own."""
    return (_IN_WINDOWS, "") if gpus.is_wsl() else as_administrator(fix, command)


def where_to_set_variables() -> str:
    """Return a further sentence, which says where a change to a variable lasts, or nothing."""
    if container := host.container():
        places = {"kubernetes": "the container's env", "apptainer": "the image or with --env"}
        return f" To make that last, set it in {places.get(container, 'the image')}."
    return " Do that in the job's script, after any `module load`." if has_modules() else ""


def how_to_enlarge_shared_memory() -> tuple[str, str]:
    match container := host.container():
        case "kubernetes":
            return "Mount an emptyDir volume with `medium: Memory` at /dev/shm in the pod.", ""
        case "docker" | "podman":
            return (
                f"Start the container with `{container} run --shm-size=16g` or with --ipc=host. In "
                "Compose, set shm_size."
            ), ""
        case "apptainer" | "enroot":
            return "Mount the host's /dev/shm into the container.", ""
    return as_administrator("Enlarge it.", "sudo mount -o remount,size=16G /dev/shm")


def how_to_pass_infiniband() -> str:
    if (container := host.container()) == "kubernetes":
        return "Set a limit for the cluster's rdma/ resource, and add the IPC_LOCK capability."
    if container in ("docker", "podman"):
        return f"Start it with `{container} run --device=/dev/infiniband --ulimit memlock=-1`."
    return "Mount /dev/infiniband into the container."


def has_modules() -> bool:
    return any(map(host.getenv, ("MODULESHOME", "MODULEPATH", "LMOD_CMD", "LOADEDMODULES")))


def _is_login_node() -> bool:
    signs = ("etc/slurm", "etc/slurm-llnl", "usr/bin/sbatch")
    has_files = any(os.path.exists(host.sysroot() / name) for name in signs)
    return bool(has_files or host.getenv("SLURM_CONF") or shutil.which("sbatch"))


def _has_wsl_kernel() -> bool:
    release = host.read_text("proc/sys/kernel/osrelease") or host.read_text("proc/version")
    return "microsoft" in release.lower() or bool(host.getenv("WSL_DISTRO_NAME"))
