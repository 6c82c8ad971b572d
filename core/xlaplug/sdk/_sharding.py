"""How an array is split over a program's partitions."""

from typing import Any, NamedTuple

from xlaplug.spmd._split import Split


class Sharding(NamedTuple):
    """How an array is split over a program's partitions. `str()` gives XLA's notation.

    Attributes:
        shape: The shape of the whole array.
        counts: The number of tiles that each dimension is cut into.
        tiles: For each partition, the position of its tile in each dimension.
    """

    shape: tuple[int, ...]
    counts: tuple[int, ...]
    tiles: tuple[tuple[int, ...], ...]

    @property
    def shard_shape(self) -> tuple[int, ...]:
        """The shape of the array that each partition holds."""
        return Split(*self).tile_shape

    def part(self, partition: int) -> tuple[Any, ...]:
        """Return the index of a partition's shard in the whole array."""
        return Split(*self).part(partition)

    def __str__(self) -> str:
        copies = self.tiles.count(self.tiles[0])
        if copies == len(self.tiles):
            return "{replicated}"
        counts = ",".join(map(str, (*self.counts, copies) if copies > 1 else self.counts))
        order = ",".join(map(str, sorted(range(len(self.tiles)), key=self.tiles.__getitem__)))
        return f"{{devices=[{counts}]{order}{' last_tile_dim_replicate' * (copies > 1)}}}"
