from collections.abc import Iterable, Mapping

from numpy.typing import ArrayLike

from xlaplug._programs.compile_options import Flags
from xlaplug._programs.source import ProgramSource
from xlaplug._programs.storage.cache import CacheSpec
from xlaplug._runtime import ArrayType, Buffer
from xlaplug._runtime.host_arrays import as_array
from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._executable import ShardedExecutable
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._placement import copy_to_mesh
from xlaplug.spmd._replicas import check_other_processes, check_replicas
from xlaplug.spmd._split import Spec, along, of_tiles, read_spec, stacked


class Mesh(Grid):
    """A grid of devices with named axes, as in `Mesh(client, data=2, model=4)`.

    Its positions are called ranks, and are numbered in row-major order. It has at most 32 axes and
    1,048,576 ranks. `mesh[1, :2]` is a sub-mesh, as from `select`. The constructor and the methods
    raise `InvalidArgumentError` for an argument that does not fit the mesh.

    Args:
        client: The client that owns the devices.
        shape: The size of each axis, as an alternative to keywords.
        devices: One device for each of `ranks`. The default is the client's first devices. With
            devices of other processes, such as `client.all_devices`, the mesh spans those
            processes. They must all make the same calls on it, in the same order.
        ranks: The ranks that are present, by default all. A `World` means an equal share of them.
            Nothing runs for the other ranks.
        **axes: The size of each axis.
    """

    def compile(
        self,
        program: ProgramSource,
        *,
        donate: int | Iterable[int] = (),
        flags: Flags | None = None,
        cache: CacheSpec = None,
    ) -> ShardedExecutable:
        """Compile StableHLO that has Shardy's or GSPMD's annotations, as text, bytecode or a file.

        `donate`, `flags` and `cache` are as for `Client.compile`. The program's axes are matched to
        the mesh's by name if both use the same names, and otherwise by position. A parameter or a
        result without an annotation is replicated.

        jaxlib must be able to parse the program. Shardy's older `xla.sdy.*` form is converted in a
        child process, which takes about a second.

        Raises:
            FailedPreconditionError: Some ranks are absent, or the mesh's processes disagree.
            UnimplementedError: A parameter or a result has an unsupported sharding, such as one
                with sub-axes, with unreduced axes, or on a single pinned device.
        """
        return ShardedExecutable(self, program, donate, flags, cache)

    def put(self, array: ArrayLike, spec: Spec = ()) -> ShardedArray:
        """Return a copy, on this mesh, of a host array, a buffer or a sharded array.

        It does not wait for a sharded array that keeps its split. It reshards one on the devices,
        with a program that may communicate, if that array is split evenly by a spec, has no absent
        rank, and is on a mesh of the same size. Otherwise it waits for the array, as it does for a
        buffer, and copies it through the host.

        Args:
            array: The whole array. On a mesh that spans processes, each must pass the same one.
            spec: The axes that split each dimension, as in `"data"` or `(None, "model")`.
                `[("data", "model")]` splits one dimension by both. Each dimension must split
                evenly. The array is replicated along the other axes.
        """
        source = array if isinstance(array, ShardedArray) else as_array(array, "The value")
        split = along(source.shape, read_spec(spec, source.ndim, self._axes), self._axes)
        split.check_even("The array")
        return copy_to_mesh(source, self, split)

    def from_shards(
        self, shards: Iterable[ArrayLike] | Mapping[int, ArrayLike], spec: Spec = None
    ) -> ShardedArray:
        """Return the sharded array that is made of one array per rank, in a list or a dict.

        Without a `spec`, the global array is the stack of the shards. A buffer that is already on
        its rank's device is not copied.

        Ranks that differ only along axes that `spec` leaves out must get equal shards. Host arrays,
        and buffers that are ready in host memory, are compared, and refused if they differ. Reading
        any other buffer would block, so **the caller must make sure that those are equal**, and
        likewise the shards of absent ranks. Otherwise the value depends on the replica that is
        read.
        """
        arrays = {
            rank: x if isinstance(x, Buffer) else as_array(x, f"The shard of rank {rank}")
            for rank, x in self._by_rank(shards).items()
        }
        types = {ArrayType(x.dtype.name, x.shape) for x in arrays.values()}
        if len(types) != 1:
            raise InvalidArgumentError(
                f"The types of the shards are: {', '.join(sorted(map(str, types))) or 'none'}.",
                hint="Pass at least one shard, and give all shards the same dtype and shape.",
            )
        (shard,) = types
        if spec is None:
            split = stacked(shard.shape, self.size)
        else:
            split = of_tiles(shard.shape, read_spec(spec, len(shard.shape), self._axes), self._axes)
            check_replicas(arrays, dict(zip(self.all_ranks, split.tiles, strict=True)))
        if self._has_remote_ranks:
            check_other_processes(self, arrays, split, shard)
        buffers = tuple(
            self.client.put(arrays[rank], device, copy=not isinstance(arrays[rank], Buffer) or None)
            for rank, device in self._devices.items()
        )
        return ShardedArray(self, split, shard.dtype, buffers)

    def _by_rank(self, given: object) -> Mapping[int, object]:
        if isinstance(given, Iterable) and not isinstance(given, Mapping):
            listed = list(given) if getattr(given, "shape", None) != () else []
            ranks = self.all_ranks if len(listed) == self.size else self.ranks
            given = dict(zip(ranks, listed, strict=True)) if len(listed) == len(ranks) else None
        if not isinstance(given, Mapping) or not {*self.ranks} <= given.keys() <= {*self.all_ranks}:
            raise InvalidArgumentError(
                f"The shards do not match the ranks {self.ranks}.",
                hint="Pass one shard for each rank, in a list or in a dict whose keys are ranks.",
            )
        return given
