import math
from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, SharingError
from xlaplug.runtime import ArrayType, Buffer
from xlaplug.runtime.collective_wait import wait_for_all
from xlaplug.spmd.split import Split, as_spec, names_of

if TYPE_CHECKING:
    from xlaplug.spmd.mesh import Mesh


class ShardedArray:
    """An array with a shard on each device of a mesh. `np.asarray` gathers it."""

    __slots__ = ("__weakref__", "_buffers", "_dtype", "_mesh", "_split")

    def __init__(
        self, mesh: "Mesh", split: Split, dtype: np.dtype[Any], buffers: tuple[Buffer, ...]
    ) -> None:
        self._mesh = mesh
        self._split = split
        self._dtype = dtype
        self._buffers = buffers

    @property
    def mesh(self) -> "Mesh":
        return self._mesh

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the whole array."""
        return self._split.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    @property
    def spec(self) -> tuple[str | tuple[str, ...] | None, ...] | None:
        """The axes that split each dimension. None where no axes describe the shards."""
        names = names_of(self._split, self._mesh._axes)
        return None if names is None else as_spec(names)

    @property
    def shards(self) -> dict[int, Buffer]:
        """By rank, for those that are present."""
        return dict(zip(self._mesh._positions, self._buffers, strict=True))

    @property
    def indices(self) -> dict[int, tuple[Any, ...]]:
        """Where each of `shards` lies in the whole array."""
        return {rank: self._split.part(p) for rank, p in self._mesh._positions.items()}

    def is_ready(self) -> bool:
        return all(buffer.is_ready() for buffer in self._buffers)

    def block_until_ready(self, timeout: float | None = None) -> Self:
        """Wait for every shard, or raise the error of the work that made one."""
        wait_for_all(self._buffers, timeout)
        return self

    def __await__(self) -> Generator[Any, None, Self]:
        return self._awaited().__await__()

    async def _awaited(self) -> Self:
        if not self.is_ready():
            from asyncio import gather

            await gather(*self._buffers)
        return self.block_until_ready()

    def delete(self) -> None:
        for buffer in self._buffers:
            buffer.delete()

    def is_deleted(self) -> bool:
        return any(buffer.is_deleted() for buffer in self._buffers)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise SharingError(
                "A sharded array is gathered by copying.", hint="Leave copy=False out."
            )
        split = self._split
        shards = list(zip(self._mesh._positions.values(), self._buffers, strict=True))
        sources = {split.tiles[position]: (position, buffer) for position, buffer in shards[::-1]}
        if len(sources) < math.prod(split.counts):
            raise FailedPreconditionError(
                f"Part of this array is on ranks that are absent from {self._mesh}.",
                hint="Read what is here from its shards.",
            )
        # One replica is read, but any may be the one that failed.
        self.block_until_ready()
        if len(sources) == 1 and not split.stacked:
            return np.asarray(self._buffers[0], dtype)
        gathered = np.empty(split.shape, self._dtype)
        for position, buffer in sources.values():
            gathered[split.part(position)] = _on_host(buffer)
        return np.asarray(gathered, dtype)

    def __bool__(self) -> bool:
        return bool(self._item())

    def __int__(self) -> int:
        return int(self._item())

    def __float__(self) -> float:
        return float(self._item())

    def __repr__(self) -> str:
        split = "per rank" if self._split.stacked else f"spec={self.spec}"
        array_type = ArrayType(self._dtype.name, self.shape)
        return f"<xlaplug.spmd.ShardedArray {array_type}, {split}, on {self._mesh}>"

    def _item(self) -> Any:
        if self.size != 1:
            raise InvalidArgumentError(f"{self} is not one value.", hint="Read it with np.asarray.")
        return np.asarray(self).item()


def _on_host(buffer: Buffer) -> NDArray[Any]:
    try:
        return np.asarray(buffer, copy=False)
    except SharingError:
        return np.asarray(buffer)
