"""Copies arrays onto a mesh, from the host or from other devices."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs.array_type import mlir_type
from xlaplug._runtime import Buffer
from xlaplug._runtime.dlpack import is_on_host
from xlaplug._runtime.host_arrays import as_array, no_memory_error
from xlaplug.errors import Error, InvalidArgumentError, SharingError
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._hlo_builder import commas
from xlaplug.spmd._split import Shape, Split


def host_shards(mesh: Grid, array: NDArray[Any], split: Split) -> list[NDArray[Any]]:
    """Return a view of a host array for each rank that is present."""
    return [array[(*split.part(position), ...)] for position in mesh._positions.values()]


def copy_to_mesh(array: ShardedArray | NDArray[Any], mesh: Grid, split: Split) -> ShardedArray:
    """Return a copy. Shards go through the host only if their devices cannot reshard them."""
    shards: Sequence[Any]
    positions = list(mesh._positions.values())
    if not positions:
        shards = ()
    elif not isinstance(array, ShardedArray):
        shards = host_shards(mesh, array, split)
    elif array._split == split and list(array._mesh._positions.values()) == positions:
        shards = array._buffers
    elif _can_reshard(array, mesh):
        source, arguments = array._mesh, (array.dtype.name, array._split, split)
        reshard = source._compile_once(_identity_program, arguments, source.devices, "partitions")
        (buffers,) = reshard.run_per_device(array._buffers)
        if source == mesh:
            return ShardedArray(mesh, split, array.dtype, buffers)
        shards = [buffers[position] for position in positions]
    else:
        shards = host_shards(mesh, as_array(array, "The array"), split)
    buffers = tuple(map(mesh.client.put, shards, mesh.devices))
    return ShardedArray(mesh, split, array.dtype.newbyteorder("="), buffers)


def check_replicas(shards: Mapping[int, Buffer | NDArray[Any]], tiles: Mapping[int, Shape]) -> None:
    """Refuse shards of one tile that differ, where that can be seen without waiting for a device.

    Otherwise the array's value would depend on the replica that each reader happens to use.
    """
    first: dict[Shape, tuple[int, NDArray[Any]]] = {}
    if len(set(tiles.values())) == len(tiles):
        return
    for rank, shard in shards.items():
        if (values := _values_on_host(shard)) is None:
            continue
        other_rank, other = first.setdefault(tiles[rank], (rank, values))
        if other is not values and not _are_equal(other, values):
            raise InvalidArgumentError(
                f"The shards of ranks {other_rank} and {rank} differ, but the spec makes them "
                "replicas of each other.",
                hint="Name the axes along which they differ in the spec, or leave the spec out to "
                "stack the shards.",
            )


def _values_on_host(shard: Buffer | NDArray[Any]) -> NDArray[Any] | None:
    if not isinstance(shard, Buffer):
        return shard
    # If its work failed, the error is raised when the array is used.
    with suppress(Error):
        if shard.is_ready() and is_on_host(shard):
            with suppress(SharingError):
                return np.asarray(shard, copy=False)
            return np.asarray(shard)
    return None


def _are_equal(a: NDArray[Any], b: NDArray[Any]) -> bool:
    try:
        equal = a == b
        return bool(equal.all() or (equal | ((a != a) & (b != b))).all())
    except MemoryError as failure:
        raise no_memory_error(failure) from None


def _can_reshard(array: ShardedArray, target: Grid) -> bool:
    has_all_ranks = len(array._buffers) == array._mesh.size == target.size
    return has_all_ranks and array._split.is_even and not array._split.stacked


def _identity_program(dtype_name: str, before: Split, after: Split) -> str:
    tensor = mlir_type(dtype_name, before.shape)
    parameter, result = (f'{tensor} {{mhlo.sharding = "{_sharding(x)}"}}' for x in (before, after))
    return f"func.func @main(%x: {parameter}) -> ({result}) {{ return %x : {tensor} }}"


def _sharding(split: Split) -> str:
    tile_count, size = math.prod(split.counts), len(split.tiles)
    if tile_count == 1:
        return "{replicated}"
    counts = commas((*split.counts, size // tile_count))
    positions = commas(sorted(range(size), key=split.tiles.__getitem__))
    return f"{{devices=[{counts}]{positions} last_tile_dim_replicate}}"
