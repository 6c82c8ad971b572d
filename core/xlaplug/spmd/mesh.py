from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from xlaplug.programs.compile_options import Flags
from xlaplug.programs.source import ProgramSource
from xlaplug.spmd import placement
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.executable import ShardedExecutable
from xlaplug.spmd.grid import Grid
from xlaplug.spmd.split import Spec
from xlaplug.storage.cache import CacheSpec


class Mesh(Grid):
    """Devices along named axes, used as one: `Mesh(client, data=2, model=4)`.

    Ranks number its places in row-major order. `ranks` lists those that this process holds, by
    default all; a `World` means an equal share. `devices` are theirs, by default the first ones.
    """

    def compile(
        self,
        program: ProgramSource,
        *,
        donate: int | Iterable[int] = (),
        flags: Flags | None = None,
        cache: CacheSpec = None,
    ) -> ShardedExecutable:
        """Compile StableHLO with sharding annotations. The options are `Client.compile`'s."""
        return ShardedExecutable(self, program, donate, flags, cache)

    def put(self, array: ArrayLike, spec: Spec = ()) -> ShardedArray:
        """Copy a whole or sharded array here. `spec` has the axes that split each dimension."""
        return placement.put(self, array, spec)

    def from_shards(
        self, shards: Iterable[ArrayLike] | Mapping[int, ArrayLike], spec: Spec = None
    ) -> ShardedArray:
        """From each rank's own array. Without `spec`, the whole is their stack.

        A buffer that is on its rank's device is used as it is.
        """
        return placement.from_shards(self, shards, spec)
