import math
from collections.abc import Generator
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlaplug._runtime import ArrayType, Buffer, buffer_values
from xlaplug._runtime.collective_wait import ERROR_POLL_SECONDS, wait_for_all
from xlaplug._runtime.host_arrays import no_memory_error
from xlaplug.errors import FailedPreconditionError, SharingError
from xlaplug.spmd._grid import Grid
from xlaplug.spmd._split import SpecTuple, Split, spec_of


class ShardedArray:
    """An array with a shard on each device of a mesh, from `Mesh.put` or from a program.

    It is awaited, deleted, printed and read like a `Buffer`. If any of its devices failed, awaiting
    or reading it raises the error. `np.asarray` gathers it on the host, and raises
    `FailedPreconditionError` unless this process has every part. `mesh.put(array)`, called in
    every process of the mesh, gives each of them all the parts. Printing never gathers from other
    processes, and says where the missing shards are.
    """

    __slots__ = ("__weakref__", "_buffers", "_dtype", "_mesh", "_split")

    def __init__(
        self, mesh: Grid, split: Split, dtype: np.dtype[Any], buffers: tuple[Buffer, ...]
    ) -> None:
        self._mesh, self._split, self._dtype, self._buffers = mesh, split, dtype, buffers

    @property
    def mesh(self) -> Any:
        """The `Mesh` that holds the shards."""
        return self._mesh

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the global array."""
        return self._split.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._dtype

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements in the global array."""
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the global array in bytes. Replicas count only once."""
        return self.size * self._dtype.itemsize

    @property
    def spec(self) -> SpecTuple | None:
        """The axes that split each dimension, or None if axes cannot describe the shards.

        It is None for a stack of the ranks' shards, as after a collective over explicit groups.
        """
        return spec_of(self._split, self._mesh._axes)

    @property
    def shards(self) -> dict[int, Buffer]:
        """The buffer of each rank that this process holds."""
        return dict(zip(self._mesh._positions, self._buffers, strict=True))

    @property
    def indices(self) -> dict[int, tuple[Any, ...]]:
        """The index of each rank's shard in the global array."""
        return {rank: self._split.part(p) for rank, p in self._mesh._positions.items()}

    def is_ready(self) -> bool:
        """Return whether the work that produces the shards has finished."""
        return all(buffer.is_ready() for buffer in self._buffers)

    def block_until_ready(self, timeout: float | None = None) -> Self:
        """Wait for all shards, and return this array.

        Raises:
            DeadlineExceededError: A shard is not ready after `timeout` seconds.
            RankFailedError: The mesh spans processes, and one of them has failed.
            Error: The work that produces a shard failed.
        """
        wait_for_all(self._buffers, timeout, self._mesh._check_ranks)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        if not self.is_ready():
            yield from self._wait().__await__()
        return self.block_until_ready()

    async def _wait(self) -> None:
        from asyncio import gather, wait

        all_shards = gather(*self._buffers)
        try:
            while (check := self._mesh._check_ranks) and not all_shards.done():
                check()
                await wait([all_shards], timeout=ERROR_POLL_SECONDS)
            await all_shards
        finally:
            all_shards.cancel()

    def delete(self) -> None:
        """Free the device memory of every shard."""
        for buffer in self._buffers:
            buffer.delete()

    def is_deleted(self) -> bool:
        """Return whether any shard was deleted or donated."""
        return any(buffer.is_deleted() for buffer in self._buffers)

    def item(self, /, *index: int | tuple[int, ...]) -> Any:
        """Gather the array, and return the only element, or that at `index`, as a Python number.

        Raises:
            InvalidArgumentError: There is no index, and the size is not 1.
        """
        return buffer_values.item(self, index)

    def tolist(self) -> Any:
        """Gather the array, and return it as nested lists of Python numbers."""
        return buffer_values.to_list(self)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise SharingError("Gathering shards needs a copy.", hint="Remove copy=False.")
        split = self._split
        shards = list(zip(self._mesh._positions.values(), self._buffers, strict=True))
        sources = {split.tiles[position]: (position, buffer) for position, buffer in shards[::-1]}
        if len(sources) < math.prod(split.counts):
            raise self._remote_error() if self._mesh._has_remote_ranks else self._absent_error()
        # Only one replica is read, but an error in any replica must be raised.
        self.block_until_ready()
        if len(sources) == 1 and not split.stacked:
            return np.asarray(self._buffers[0], dtype)
        try:
            gathered = np.empty(split.shape, self._dtype)
        except MemoryError as failure:
            raise no_memory_error(failure) from None
        for position, buffer in sources.values():
            try:
                gathered[split.part(position)] = np.asarray(buffer, copy=False)
            except SharingError:
                gathered[split.part(position)] = np.asarray(buffer)
        return np.asarray(gathered, dtype)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A scalar has no len(). Use .size to count its elements.")
        return self.shape[0]

    def __format__(self, specifier: str) -> str:
        return buffer_values.formatted(self, specifier)

    def __str__(self) -> str:
        device = self._mesh.client.devices[0]
        return buffer_values.array_str(self, self._title(), self._check_printable, device)

    def __repr__(self) -> str:
        return buffer_values.array_repr(self, self._title(), self._check_printable)

    def _title(self) -> str:
        split = "per rank" if self._split.stacked else f"spec={self.spec}"
        array_type = ArrayType(self._dtype.name, self.shape)
        return f"xlaplug.spmd.ShardedArray {array_type}, {split}, on {self._mesh}"

    def _check_printable(self) -> None:
        """Printing never gathers from other processes, because often only one rank prints."""
        for buffer in self._buffers:
            buffer_values.check_not_deleted(buffer)
        tiles = {self._split.tiles[position] for position in self._mesh._positions.values()}
        if len(tiles) < math.prod(self._split.counts):
            place = "in other processes" if self._mesh._has_remote_ranks else "on absent ranks"
            raise buffer_values.NotShownError(f"partly {place}" if tiles else place)

    def _absent_error(self) -> FailedPreconditionError:
        return FailedPreconditionError(
            f"Part of this array is on ranks that are absent from {self._mesh}.",
            hint="Use array.shards to read the parts that are present.",
        )

    def _remote_error(self) -> FailedPreconditionError:
        mesh = "array.mesh" if self._buffers else "whole_mesh"
        return FailedPreconditionError(
            f"{'Part of this array' if self._buffers else 'This array'} is in other processes.",
            hint=f"Gather it by calling {mesh}.put(array) in every process of that mesh, and read "
            "the result. Or use array.shards to read this process's parts.",
        )
