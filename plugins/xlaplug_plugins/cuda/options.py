"""Declares and checks the options of XLA's GPU client, which reads none of the variables itself."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from xlaplug import EnvVar, Option, errors, host
from xlaplug_plugins.cuda.gpus import VISIBLE

_ALLOCATORS = ("default", "platform", "bfc", "cuda_async", "vmm", "address")
_WHY_FEWER = (
    "Either the others could not be opened, or an earlier client in this process, such as JAX's, "
    "left them out."
)
_WHY_DIFFERENT = "An earlier client in this process, such as JAX's, fixed the list of GPUs."


def _only_if_on(variable: str) -> EnvVar:
    """Leave the option out when it is off, because an older plugin rejects it with any value."""
    return EnvVar(variable, bool, lambda on: on or None)


SCHEMA = (
    Option(
        "allocator",
        str,
        "The device memory allocator. vmm needs plugin 0.10.2, address 0.12.1. A true "
        "PJRT_ALLOCATOR_CUDA_ASYNC means cuda_async.",
        choices=_ALLOCATORS,
        env=(
            EnvVar("PJRT_ALLOCATOR_CUDA_ASYNC", bool, lambda on: "cuda_async" if on else None),
            "XLA_PYTHON_CLIENT_ALLOCATOR",
        ),
    ),
    Option(
        "memory_fraction",
        float,
        "The share of each GPU's memory that the allocator may use. It does not limit platform, "
        "address or cuda_async. The plugin's default is 0.75. Above 1, it needs "
        "TF_FORCE_UNIFIED_MEMORY.",
        minimum=0,
        env=(
            "PJRT_ALLOCATOR_FRACTION",
            "XLA_CLIENT_MEM_FRACTION",
            "XLA_PYTHON_CLIENT_MEM_FRACTION",
        ),
    ),
    Option(
        "preallocate",
        bool,
        "Whether to reserve the whole share. default and bfc do so at a GPU's first allocation, "
        "and cuda_async when the client is created. The plugin's default is true.",
        env=("PJRT_ALLOCATOR_PREALLOCATE", "XLA_PYTHON_CLIENT_PREALLOCATE"),
    ),
    Option(
        "collective_memory_size",
        int,
        "Bytes outside the allocator's share for NCCL's user buffers, taken when one is first "
        "needed. Plugin 0.12.1 takes those from a preallocated default or bfc share instead. The "
        "XLA_ variable is in MiB.",
        minimum=0,
        env=(EnvVar("XLA_PYTHON_CLIENT_COLLECTIVE_MEM_SIZE_MB", int, lambda mib: mib << 20),),
    ),
    Option(
        "visible_devices",
        list,
        "The GPUs to use, as indexes into those that CUDA shows. A process's first client, JAX's "
        "included, fixes them for all later ones.",
        minimum=0,
    ),
    Option("node_id", int, "This process's rank in the job.", minimum=0),
    Option("num_nodes", int, "The number of processes in the job.", minimum=1, maximum=2**31 - 1),
    Option(
        "platform_name",
        str,
        "The platform that XLA looks up. The default is gpu.",
        choices=("gpu", "cuda"),
    ),
    Option("enable_mock_nccl", bool, "Simulate collectives without communicating."),
    Option("mock_gpu_topology", str, "The slices x hosts x GPUs to simulate, such as 2x1x8."),
    Option(
        "should_stage_host_to_device_transfers",
        bool,
        "Copy through pinned host memory. Needs plugin 0.6.2.",
    ),
    Option("slice_index", int, "This process's slice. Plugin 0.6.2 only.", minimum=0),
    Option("partition_index", int, "This process's partition. Needs plugin 0.10.2.", minimum=0),
    Option(
        "abort_collectives_on_failure",
        bool,
        "End collectives when a peer fails. Needs 0.10.2.",
        env=(_only_if_on("XLA_PYTHON_CLIENT_ABORT_COLLECTIVES_ON_FAILURE"),),
    ),
    Option("abort_collectives_timeout", str, "A duration such as 30s. Needs plugin 0.12.1."),
    Option(
        "use_tfrt_gpu_client",
        bool,
        "Use the TFRT client. Needs plugin 0.10.2.",
        env=(_only_if_on("XLA_PYTHON_CLIENT_USE_TFRT_GPU_CLIENT"),),
    ),
    Option("memory_fraction_policy", str, "A fraction such as 0.75+ or 0.75-0.85. Needs 0.12.1."),
    Option(
        "max_inflight_computations",
        int,
        "How many programs may be queued on a GPU. Needs plugin 0.12.1.",
        minimum=1,
    ),
)

UNIFIED_MEMORY = Option("TF_FORCE_UNIFIED_MEMORY", bool, env="TF_FORCE_UNIFIED_MEMORY")


def validate(options: Mapping[str, Any], gpu_count: int) -> None:
    """Reject values that the library does not check. `gpu_count` is 0 if it is unknown."""
    fraction = options.get("memory_fraction", 0.75)
    if fraction == float("inf") or (fraction > 1 and not UNIFIED_MEMORY.from_env()):
        raise errors.InvalidArgumentError(
            f"memory_fraction is {fraction:g}, more than all of a GPU's memory.",
            hint="Give a share such as 0.8 or 80%, or set TF_FORCE_UNIFIED_MEMORY=true to spill "
            "into host memory.",
            options=["memory_fraction"],
        )

    node_id, num_nodes = options.get("node_id", 0), options.get("num_nodes", 1)
    if node_id >= num_nodes:
        raise errors.InvalidArgumentError(
            f"node_id is {node_id} and num_nodes is {num_nodes}.",
            hint="Give a node_id below num_nodes.",
            options=["node_id", "num_nodes"],
        )

    devices = options.get("visible_devices")
    if devices == []:
        raise errors.InvalidArgumentError(
            "visible_devices is empty.",
            hint="List at least one GPU, or leave the option out.",
            options=["visible_devices"],
        )
    if devices and 0 < gpu_count <= max(devices):
        listed = host.getenv(VISIBLE)
        raise errors.InvalidArgumentError(
            f"visible_devices is {devices} but this process sees {gpu_count} GPU(s), counted from 0"
            + (f" ({VISIBLE}={listed})." if listed else "."),
            hint="Use lower numbers, or start no more processes on this host than it has GPUs.",
            options=["visible_devices"],
            variable=listed and VISIBLE,
        )


def check_devices(wanted: Sequence[int], opened: Sequence[int]) -> None:
    """The library silently skips a GPU that it cannot open, and keeps its first client's list."""
    if set(wanted) == set(opened):
        return
    cause = _WHY_FEWER if set(opened) < set(wanted) else _WHY_DIFFERENT
    listed = ",".join(map(str, wanted))
    raise errors.FailedPreconditionError(
        f"visible_devices is {list(wanted)}, but the client got the GPUs {list(opened)}. {cause}",
        hint="Create this client before JAX's first use, or start JAX with "
        f"jax.config.update('jax_cuda_visible_devices', '{listed}').",
        options=["visible_devices"],
    )


def warn_of_missing_devices(driver_count: int, opened: Sequence[int]) -> None:
    """Without visible_devices, a client should have every GPU that the driver shows."""
    if len(opened) < driver_count:
        warnings.warn(
            f"CUDA shows {driver_count} GPUs, but the client got only the GPUs {list(opened)}. "
            f"{_WHY_FEWER} If that is intended, set visible_devices to {list(opened)}.",
            RuntimeWarning,
            stacklevel=1,
        )
