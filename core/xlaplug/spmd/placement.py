"""Gets arrays onto a mesh: from the host, from single shards, or from another split."""

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from xlaplug.errors import InvalidArgumentError
from xlaplug.programs.array_type import mlir_type
from xlaplug.runtime import ArrayType, Buffer, Executable
from xlaplug.runtime.host_arrays import as_array
from xlaplug.spmd import split as splits
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.split import Spec, Split

if TYPE_CHECKING:
    from xlaplug.spmd.mesh import Mesh


def put(mesh: "Mesh", value: object, spec: Spec) -> ShardedArray:
    array = value if isinstance(value, ShardedArray) else as_array(value, "The value")
    split = splits.along(array.shape, splits.read_spec(spec, array.ndim, mesh._axes), mesh._axes)
    split.check_even("The array")
    if isinstance(array, ShardedArray):
        return moved(array, mesh, split)
    return _from_parts(mesh, split, array, cut(mesh, array, split))


def cut(mesh: "Mesh", array: NDArray[Any], split: Split) -> list[NDArray[Any]]:
    return [array[(*split.part(position), ...)] for position in mesh._positions.values()]


def moved(array: ShardedArray, mesh: "Mesh", split: Split) -> ShardedArray:
    """A copy. It goes by way of the host only where the devices cannot make it."""
    source = array.mesh
    is_whole = len(source._devices) == source.size
    if not mesh._devices:
        return ShardedArray(mesh, split, array.dtype, ())
    if array._split == split and [*source._positions.values()] == [*mesh._positions.values()]:
        return _from_parts(mesh, split, array, array._buffers)
    if is_whole and source.size == mesh.size and array._split.is_even and not array._split.stacked:
        return _resharded(array, mesh, split)
    return _from_parts(mesh, split, array, cut(mesh, as_array(array, "The array"), split))


def from_shards(mesh: "Mesh", given: object, spec: Spec) -> ShardedArray:
    shards = {
        rank: x if isinstance(x, Buffer) else as_array(x, f"The shard of rank {rank}")
        for rank, x in _by_rank(mesh, given).items()
    }
    types = {ArrayType(shard.dtype.name, shard.shape) for shard in shards.values()}
    if len(types) != 1:
        raise InvalidArgumentError(
            f"The shards are {', '.join(sorted(map(str, types))) or 'none'}.",
            hint="Give at least one, and all the same dtype and shape.",
        )
    ((_, shape),) = types
    if spec is None:
        split = splits.stacked(shape, mesh.size)
    else:
        split = splits.of_tiles(shape, splits.read_spec(spec, len(shape), mesh._axes), mesh._axes)
    buffers = tuple(
        mesh.client.put(shards[rank], device, copy=not isinstance(shards[rank], Buffer) or None)
        for rank, device in mesh._devices.items()
    )
    return ShardedArray(mesh, split, types.pop().dtype, buffers)


def _by_rank(mesh: "Mesh", given: object) -> Mapping[int, object]:
    if isinstance(given, Iterable) and not isinstance(given, Mapping):
        listed = list(given) if getattr(given, "shape", None) != () else []
        ranks = mesh.all_ranks if len(listed) == mesh.size else mesh.ranks
        given = dict(zip(ranks, listed, strict=True)) if len(listed) == len(ranks) else None
    if not isinstance(given, Mapping) or not {*mesh.ranks} <= given.keys() <= {*mesh.all_ranks}:
        raise InvalidArgumentError(
            f"The shards do not match the ranks {mesh.ranks}.",
            hint="Give one for each, as a list or a dict by rank.",
        )
    return given


def _from_parts(
    mesh: "Mesh", split: Split, like: NDArray[Any] | ShardedArray, parts: Iterable[Any]
) -> ShardedArray:
    buffers = tuple(map(mesh.client.put, parts, mesh.devices))
    return ShardedArray(mesh, split, like.dtype.newbyteorder("="), buffers)


def _resharded(array: ShardedArray, mesh: "Mesh", split: Split) -> ShardedArray:
    source, devices = array.mesh, tuple(array.mesh.devices)

    def compile_identity() -> Executable:
        tensor = mlir_type(array.dtype.name, array.shape)
        before, after = (f'{{mhlo.sharding = "{_hlo_sharding(x)}"}}' for x in (array._split, split))
        program = (
            f"func.func @main(%x: {tensor} {before}) -> ({tensor} {after}) "
            f"{{ return %x : {tensor} }}"
        )
        return source.client.compile(program, devices=devices, partitions=len(devices))

    key = ("reshard", devices, array.dtype, array._split, split)
    (buffers,) = source._compiled(key, compile_identity).run_per_device(array._buffers)
    if source == mesh:
        return ShardedArray(mesh, split, array.dtype, buffers)
    return _from_parts(mesh, split, array, (buffers[p] for p in mesh._positions.values()))


def _hlo_sharding(split: Split) -> str:
    tile_count, size = math.prod(split.counts), len(split.tiles)
    if tile_count == 1:
        return "{replicated}"
    counts = ",".join(map(str, (*split.counts, size // tile_count)))
    positions = ",".join(map(str, sorted(range(size), key=split.tiles.__getitem__)))
    return f"{{devices=[{counts}]{positions} last_tile_dim_replicate}}"
