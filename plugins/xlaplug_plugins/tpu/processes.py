"""Computes the libtpu variables that give each process one chip."""

import warnings
from math import prod

from xlaplug import World, errors, host
from xlaplug_plugins.tpu import chips
from xlaplug_plugins.tpu.slice import (
    Bounds,
    Slice,
    has_multichip_processes,
    hosts_variable,
    read_bounds,
    slice_count,
    slice_id,
    without_port,
)

_FIRST_PORT = 8476


def single_chip_variables() -> dict[str, str]:
    bounds = "1,1,1,1" if chips.has_two_devices_per_chip() else "1,1,1"
    return {
        "TPU_VISIBLE_CHIPS": "0",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": bounds,
        "TPU_PROCESS_BOUNDS": bounds,
    }


def rank_variables(tpu_slice: Slice, local_rank: int, local_size: int) -> dict[str, str]:
    if not 0 <= local_rank < local_size:
        raise errors.InvalidArgumentError(
            f"Local rank {local_rank} is outside a group of {local_size} processes.",
            hint="Count ranks from 0.",
        )
    hosts, worker = _hosts(tpu_slice, local_size)
    bounds = _process_bounds(tpu_slice, len(hosts), local_size)
    addresses, task = _addresses(hosts, local_size), worker * local_size + local_rank
    port = addresses[task].rpartition(":")[2]
    return {
        "TPU_CHIPS_PER_PROCESS_BOUNDS": ",".join("1" for _ in bounds),
        "TPU_PROCESS_BOUNDS": ",".join(map(str, bounds)),
        "TPU_VISIBLE_CHIPS": _own_chip(local_rank, local_size, port),
        "TPU_PROCESS_PORT": port,
        "TPU_PROCESS_ADDRESSES": ",".join(addresses),
        "CLOUD_TPU_TASK_ID": str(task),
    }


def warn_if_job_is_smaller(tpu_slice: Slice, world: World) -> None:
    hosts, worker = _hosts(tpu_slice, world.local_size)
    # torch_xla sets only this host's process count, and reads the rest from the slice.
    has_world_size = world.sources.get("size") != world.sources.get("local_size")
    count = len(hosts) * slice_count()
    if has_world_size and world.size < count * world.local_size:
        from xlaplug.checks import shell

        first = host.getenv("MEGASCALE_COORDINATOR_ADDRESS") if count > len(hosts) else None
        warnings.warn(
            f"The TPU has {count} hosts, but the job has only {world.size} ranks, so ranks "
            f"repeat and barriers miss some hosts. Give `xlaplug launch` --nnodes {count} "
            f"--node-rank {slice_id() * len(hosts) + worker} "
            f"--address {shell.join(without_port(first or hosts[0]))}.",
            RuntimeWarning,
            stacklevel=1,
        )


def warn_if_world_misses_the_slice(tpu_slice: Slice, world: World) -> None:
    """`World` asks no service, so it cannot see a slice that only the metadata describes."""
    is_listed = host.getenv("TPU_WORKER_HOSTNAMES") or host.getenv("TPU_PROCESS_ADDRESSES")
    bounds = read_bounds("TPU_PROCESS_BOUNDS") or read_bounds("TPU_HOST_BOUNDS")
    if is_listed or world.sources.get("size") != "default" or (bounds and prod(bounds) == 1):
        return
    try:
        hosts, worker = _hosts(tpu_slice, 1)
    except errors.Error:
        return  # The client needs none of this from us, because libtpu asks the service itself.
    if len(hosts) > 1:
        from xlaplug.checks import shell

        variables = f"TPU_WORKER_ID={worker} TPU_WORKER_HOSTNAMES={shell.join(','.join(hosts))}"
        warnings.warn(
            f"The slice has {len(hosts)} hosts, but no variable says so, and each host runs as "
            f"rank 0 of 1. On this host, set {variables}. If the ranks do not matter, set "
            "WORLD_SIZE=1.",
            RuntimeWarning,
            stacklevel=1,
        )


def _hosts(tpu_slice: Slice, local_size: int) -> tuple[list[str], int]:
    """Return the hosts that take part in the job, and this host's index among them."""
    if local_size > 1 and _preset_bounds(local_size):
        return ["localhost"], 0
    hosts, worker = tpu_slice.hostnames(), tpu_slice.worker_id()
    if worker >= len(hosts):
        raise errors.InvalidArgumentError(
            f"TPU_WORKER_ID is {worker} and {hosts_variable()} names {len(hosts)} host(s).",
            hint=f"List every host of the slice in {hosts_variable()}, in order.",
            variable="TPU_WORKER_ID",
        )
    return hosts, worker


def _preset_bounds(processes: int) -> Bounds | None:
    preset = read_bounds("TPU_PROCESS_BOUNDS")
    is_usable = preset and prod(preset) == processes and not has_multichip_processes()
    return preset if is_usable else None


def _process_bounds(tpu_slice: Slice, hosts: int, local_size: int) -> Bounds:
    processes = hosts * local_size
    if preset := _preset_bounds(processes):
        return preset
    core_axis = tpu_slice.has_core_axis()
    if processes == 1:
        return (1, 1, 1, 1) if core_axis else (1, 1, 1)

    chip_bounds = tpu_slice.chips_per_host(assumed_count=local_size)[:3]
    bounds = tuple(h * c for h, c in zip(tpu_slice.host_bounds()[:3], chip_bounds, strict=True))
    if prod(bounds := bounds + (2,) * core_axis) == processes:
        return bounds
    raise errors.InvalidArgumentError(
        f"This host has {prod(chip_bounds)} TPU chip(s) and runs {local_size} process(es).",
        hint=f"Start {'two processes' if core_axis else 'one process'} for each chip, or set "
        "TPU_PROCESS_BOUNDS and TPU_VISIBLE_CHIPS for the chips that you use.",
    )


def _addresses(hosts: list[str], local_size: int) -> list[str]:
    preset = [entry.strip() for entry in (host.getenv("TPU_PROCESS_ADDRESSES") or "").split(",")]
    have_ports = all(entry.rpartition(":")[2].isdecimal() for entry in preset)
    if len(preset) == len(hosts) * local_size and have_ports:
        return preset
    return [f"{name}:{_FIRST_PORT + offset}" for name in hosts for offset in range(local_size)]


def _own_chip(local_rank: int, local_size: int, port: str) -> str:
    listed = chips.visible_entries()
    if len(listed) >= local_size:
        return listed[local_rank]
    if len(listed) > 1:
        raise errors.InvalidArgumentError(
            f"TPU_VISIBLE_CHIPS lists {len(listed)} chips for {local_size} processes.",
            hint="List one chip for each process.",
            variable="TPU_VISIBLE_CHIPS",
        )
    # A single listed chip belongs to this rank, unless the value was inherited from another rank.
    inherited = host.getenv("TPU_PROCESS_PORT") not in (None, port) or _preset_bounds(1)
    return listed[0] if listed and not inherited else str(local_rank)
