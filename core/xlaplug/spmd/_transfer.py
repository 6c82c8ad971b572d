"""Moves an array between meshes, through every process that has a device of either one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs import hlo
from xlaplug._programs.array_type import ArrayType
from xlaplug._runtime import Buffer, Device
from xlaplug._runtime.collective_wait import wait_for_all
from xlaplug.spmd._agreement import agree, digest, list_ids
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._collective_programs import Collective, build
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._hlo_builder import HloBuilder, braces
from xlaplug.spmd._split import Shape

_SAME_MESHES = (
    "Name the same two meshes in every process. If each process has its own copy of the array, "
    "put np.asarray(array)."
)


def devices_of(source: Grid, target: Grid) -> list[Device]:
    devices = {*source._all_devices.values(), *target._all_devices.values()}
    return sorted(devices, key=lambda device: device.id)


def send_shards(array: ShardedArray, target: Grid) -> tuple[Buffer, ...]:
    """Send the shard at each position to the same position of `target`, without waiting."""
    source, shape = array._mesh, array._split.tile_shape
    devices = devices_of(source, target)
    replicas = {device: replica for replica, device in enumerate(devices)}
    ends = zip(source._all_devices.values(), target._all_devices.values(), strict=True)
    pairs = tuple((replicas[sender], replicas[receiver]) for sender, receiver in ends)
    name = f"a transfer of {ArrayType(array.dtype.name, shape)}"
    send = target._compile_once(name, _sending_program, (array.dtype.name, shape, pairs), devices)
    shards = dict(zip(source.devices, array._buffers, strict=True))
    # Every replica needs an argument, even one that only receives.
    sent = [shards[x] if x in shards else np.zeros(shape, array.dtype) for x in send.devices]
    received = dict(zip(send.devices, send.run_per_device(sent)[0], strict=True))
    return tuple(received[device] for device in target.devices)


def _sending_program(dtype_name: str, shape: Shape, pairs: Sequence[tuple[int, int]]) -> bytes:
    module = HloBuilder(dtype_name)
    x = module.add(shape, "parameter(0)")
    # XLA would widen a small float on the way, which changes the bits of a NaN.
    if is_float := "float" in dtype_name:
        bits = 8 * ArrayType(dtype_name, ()).dtype.itemsize
        x = module.convert(x, f"uint{bits}", "bitcast-convert")
    if 0 not in shape:
        listed = braces(map(braces, pairs))
        x = module.add(shape, f"collective-permute({x}), source_target_pairs={listed}")
    if is_float:
        module.convert(x, dtype_name, "bitcast-convert")
    return hlo.from_own_text(module.text("send", None, dtype_name).encode())


def gather_on_host(array: ShardedArray, target: Grid) -> NDArray[Any] | None:
    """Return the whole array, or None if this process has no rank of `target`."""
    source, split, client = array._mesh, array._split, target.client
    holders: dict[Shape, dict[int, int]] = {}
    for rank, tile in zip(source.all_ranks, split.tiles, strict=True):
        if device := source._all_devices.get(rank):
            holders.setdefault(tile, {}).setdefault(device.process_index, rank)
    if len(holders) < math.prod(split.counts):
        raise array._absent_error()
    readers = {device.process_index for device in target._all_devices.values()}
    if all(x.keys() >= readers for x in holders.values()):
        return np.asarray(array) if target.devices else None

    # If each process meant a mesh of its own, each would fill in every tile.
    ids = [list_ids(mesh._all_devices.values()) for mesh in (source, target)]
    subject = f"{ArrayType(array.dtype.name, array.shape)} ({digest(split)})"
    work = f"move {subject} from the devices {ids[0]} to {ids[1]}"
    agree(client, devices_of(source, target), work, _SAME_MESHES)
    # One process fills in each tile and the others have zeros there, so the sum has every byte.
    array.block_until_ready()
    whole, shards, indices = np.zeros(array.shape, array.dtype), array.shards, array.indices
    for rank in shards.keys() & {next(iter(x.values())) for x in holders.values()}:
        whole[indices[rank]] = np.asarray(shards[rank])
    devices = list({x.process_index: x for x in devices_of(source, target)}.values())
    groups = (tuple(range(len(devices))),)
    arguments = (Collective("all-reduce", True, "sum"), "uint8", (whole.nbytes,), groups)
    add = target._compile_once(f"a gather of {whole.nbytes} bytes", build, arguments, devices)
    (total,) = add.run_per_device([whole.reshape(-1).view(np.uint8)])
    wait_for_all(total, check=client._check_ranks)
    return np.asarray(total[0]).view(array.dtype).reshape(array.shape) if target.devices else None
