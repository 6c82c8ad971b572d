"""Compares the shards that a caller gives for ranks which are replicas of each other."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._programs.array_type import ArrayType
from xlaplug._runtime import Buffer
from xlaplug._runtime.dlpack import is_on_host
from xlaplug._runtime.host_arrays import no_memory_error
from xlaplug.errors import Error, InvalidArgumentError, SharingError
from xlaplug.spmd._agreement import describe_split, describe_values
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._split import Shape, Split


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
            raise _replicas_error(other_rank, rank)


def check_other_processes(
    mesh: Grid, shards: Mapping[int, Buffer | NDArray[Any]], split: Split, shard: ArrayType
) -> None:
    """Do for the shards of all processes what `check_replicas` does for this one's."""
    tiles = dict(zip(mesh.all_ranks, split.tiles, strict=True))
    has_replicas = len(set(split.tiles)) < len(split.tiles)
    values = {x: _values_on_host(shards[x]) for x in mesh.ranks if has_replicas}
    own = [(rank, describe_values(_canonical(x))) for rank, x in values.items() if x is not None]
    work = f"join shards of {shard}, {describe_split(split, mesh._axes)}"
    first: dict[Shape, tuple[int, str]] = {}
    for note in mesh._agree(work, "Give all shards one dtype, shape and spec.", own):
        for rank, described in note:
            other_rank, other = first.setdefault(tiles[rank], (rank, described))
            if other != described:
                raise _replicas_error(other_rank, rank)


def _canonical(values: NDArray[Any]) -> NDArray[Any]:
    """Give equal values equal bits, so that a checksum compares as `_are_equal` does."""
    values = values.copy()
    values[values == 0] = 0
    if (is_nan := values != values).any():
        values[is_nan] = np.nan
    return values


def _replicas_error(first: int, second: int) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The shards of ranks {first} and {second} differ, but the spec makes them replicas of "
        "each other.",
        hint="Name the axes along which they differ in the spec, or leave the spec out to stack "
        "the shards.",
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
