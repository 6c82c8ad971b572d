"""The variables that give each process one chip."""

from math import prod

from xlaplug import errors, host
from xlaplug_plugins.tpu.slice import ONE, Bounds, Slice, bounds_in

_FIRST_PORT = 8476

SINGLE_CHIP = {
    "TPU_VISIBLE_CHIPS": "0",
    "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
    "TPU_PROCESS_BOUNDS": "1,1,1",
}


def one_chip_each(tpu_slice: Slice, local_rank: int, local_size: int) -> dict[str, str]:
    if not 0 <= local_rank < local_size:
        raise errors.InvalidArgumentError(
            f"Local rank {local_rank} is outside a group of {local_size}. Count ranks from 0."
        )
    hosts, worker = tpu_slice.hostnames(), tpu_slice.worker_id()
    if worker >= len(hosts):
        raise errors.InvalidArgumentError(
            f"TPU_WORKER_ID is {worker} and TPU_WORKER_HOSTNAMES names {len(hosts)} host(s). "
            "List every host of the slice there, in order."
        )
    ports = range(_FIRST_PORT, _FIRST_PORT + local_size)
    return {
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": ",".join(map(str, _process_bounds(tpu_slice, local_size))),
        "TPU_VISIBLE_CHIPS": _own_chip(local_rank, local_size),
        "TPU_PROCESS_PORT": str(ports[local_rank]),
        "TPU_PROCESS_ADDRESSES": ",".join(f"{name}:{port}" for name in hosts for port in ports),
        "CLOUD_TPU_TASK_ID": str(worker * local_size + local_rank),
    }


def _process_bounds(tpu_slice: Slice, local_size: int) -> Bounds:
    processes = len(tpu_slice.hostnames()) * local_size
    stated = bounds_in("TPU_PROCESS_BOUNDS")
    if (
        stated
        and prod(stated) == processes
        and bounds_in("TPU_CHIPS_PER_PROCESS_BOUNDS") in (None, ONE)
    ):
        return stated
    if processes == 1:
        return ONE

    chips = tpu_slice.chips_per_host(assumed_count=local_size)
    bounds = tuple(h * c for h, c in zip(tpu_slice.host_bounds()[:3], chips[:3], strict=True))
    if prod(bounds) == processes:
        return bounds
    if 2 * prod(bounds) == processes and tpu_slice.accelerator_type().startswith("tpu7"):
        return (*bounds, 2)
    raise errors.InvalidArgumentError(
        f"This host has {prod(chips)} TPU chip(s) and runs {local_size} process(es). Start one for "
        "each chip, or set TPU_PROCESS_BOUNDS and TPU_VISIBLE_CHIPS for the part that you use."
    )


def _own_chip(local_rank: int, local_size: int) -> str:
    listed = [chip.strip() for chip in (host.getenv("TPU_VISIBLE_CHIPS") or "").split(",")]
    if listed[0] and len(listed) >= local_size:
        return listed[local_rank]
    # A single chip is this rank's, unless it was inherited from a process set up as another.
    own_port = host.getenv("TPU_PROCESS_PORT") in (None, str(_FIRST_PORT + local_rank))
    if len(listed) == 1:
        inherited = not own_port or bounds_in("TPU_PROCESS_BOUNDS") == ONE
        return str(local_rank) if inherited or not listed[0] else listed[0]
    raise errors.InvalidArgumentError(
        f"TPU_VISIBLE_CHIPS lists {len(listed)} chips for {local_size} processes. List one each."
    )
