"""Copies arrays onto a mesh, from the host or from other devices."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from xlaplug._programs.array_type import ArrayType
from xlaplug._runtime import Buffer
from xlaplug._runtime.host_arrays import as_array
from xlaplug.spmd import _resharding, _transfer
from xlaplug.spmd._agreement import SAME_ARRAY, describe_split, describe_values
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._collective_programs import is_supported
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._split import Split


def host_shards(mesh: Grid, array: NDArray[Any], split: Split) -> list[NDArray[Any]]:
    """Return a view of a host array for each rank that is present."""
    return [array[(*split.part(position), ...)] for position in mesh._positions.values()]


def copy_to_mesh(array: ShardedArray | NDArray[Any], mesh: Grid, split: Split) -> ShardedArray:
    """Return a copy. Shards go through the host only if their devices cannot reshard them."""
    shards: Sequence[Any]
    positions = list(mesh._positions.values())
    if isinstance(array, ShardedArray) and _crosses_processes(array._mesh, mesh):
        return ShardedArray(mesh, split, array.dtype, _copy_across_processes(array, mesh, split))
    if not positions:
        shards = ()
    elif mesh._has_remote_ranks:
        whole = as_array(array, "The array") if isinstance(array, ShardedArray) else array
        work = f"put {describe_values(whole)}, {describe_split(split, mesh._axes)}"
        mesh._agree(work, SAME_ARRAY)
        shards = host_shards(mesh, whole, split)
    elif not isinstance(array, ShardedArray):
        shards = host_shards(mesh, array, split)
    elif array._split == split and list(array._mesh._positions.values()) == positions:
        shards = array._buffers
    elif len(array._buffers) == array._mesh.size and _can_reshard(array, mesh):
        buffers = _reshard(array, split)._buffers
        if array._mesh == mesh:
            return ShardedArray(mesh, split, array.dtype, buffers)
        shards = [buffers[position] for position in positions]
    else:
        shards = host_shards(mesh, as_array(array, "The array"), split)
    buffers = tuple(map(mesh.client.put, shards, mesh.devices))
    return ShardedArray(mesh, split, array.dtype.newbyteorder("="), buffers)


def _crosses_processes(source: Grid, target: Grid) -> bool:
    are_shared = source._has_given_devices and target._has_given_devices
    has_remote_ranks = source._has_remote_ranks or target._has_remote_ranks
    return are_shared and has_remote_ranks and source.client is target.client


def _copy_across_processes(array: ShardedArray, target: Grid, split: Split) -> tuple[Buffer, ...]:
    """Every choice here must be the same in all processes, whichever ranks they hold."""
    source, put = array._mesh, target.client.put
    if not source.devices and not target.devices:
        return ()
    is_whole = len(source._all_devices) == source.size and len(target._all_devices) == target.size
    if is_whole and is_supported(array.dtype.name) and _can_reshard(array, target):
        moved = array if array._split == split else _reshard(array, split)
        if list(source._all_devices.values()) != list(target._all_devices.values()):
            return _transfer.send_shards(moved, target)
        return tuple(map(put, array._buffers, target.devices)) if moved is array else moved._buffers
    whole = _transfer.gather_on_host(array, target)
    shards = () if whole is None else host_shards(target, whole, split)
    return tuple(map(put, shards, target.devices))


def _reshard(array: ShardedArray, split: Split) -> ShardedArray:
    mesh, buffers = array._mesh, array._buffers
    if buffers:
        name = f"a resharding of {ArrayType(array.dtype.name, array.shape)}"
        arguments = (array.dtype.name, array._split, split, mesh._uses_shardy)
        devices = mesh._all_devices.values()
        reshard = mesh._compile_once(name, _resharding.program, arguments, devices, "partitions")
        (buffers,) = reshard.run_per_device(buffers)
    return ShardedArray(mesh, split, array.dtype, buffers)


def _can_reshard(array: ShardedArray, target: Grid) -> bool:
    return array._mesh.size == target.size and array._split.is_even and not array._split.stacked
