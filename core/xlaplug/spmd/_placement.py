"""Copies arrays onto a mesh, from the host or from other devices."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from xlaplug._programs.array_type import mlir_type
from xlaplug._runtime.host_arrays import as_array
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._hlo_builder import commas
from xlaplug.spmd._split import Split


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
