"""Describes which part of an array each position of a mesh holds, in row-major order."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xlaplug.errors import InvalidArgumentError

Shape: TypeAlias = tuple[int, ...]
Axes: TypeAlias = Mapping[str, int]
# For each dimension, the axes that split it, from major to minor.
Names: TypeAlias = tuple[tuple[str, ...], ...]
Spec: TypeAlias = str | Iterable[str | Iterable[str] | None] | None
SpecTuple: TypeAlias = tuple[str | tuple[str, ...] | None, ...]


class Split(NamedTuple):
    """Dimension d is cut into `counts[d]` tiles, and position p holds the tile `tiles[p]`.

    In a `stacked` split, position p holds `array[p]`, so its shard has one dimension fewer.
    """

    shape: Shape
    counts: Shape
    tiles: tuple[Shape, ...]
    stacked: bool = False

    @property
    def tile_shape(self) -> Shape:
        """The shape of a shard. The last shards of an unevenly split dimension are smaller."""
        sizes = (-(-size // count) for size, count in zip(self.shape, self.counts, strict=True))
        return tuple(sizes)[self.stacked :]

    @property
    def is_even(self) -> bool:
        return not any(size % count for size, count in zip(self.shape, self.counts, strict=True))

    def part(self, position: int) -> tuple[Any, ...]:
        """Return the index of a position's shard in the global array."""
        if self.stacked:
            return (position, *(slice(0, size) for size in self.shape[1:]))
        cuts = zip(self.tiles[position], self.tile_shape, self.shape, strict=True)
        return tuple(
            slice(min(tile * step, size), min((tile + 1) * step, size)) for tile, step, size in cuts
        )

    def check_even(self, subject: str) -> None:
        for dimension, (size, count) in enumerate(zip(self.shape, self.counts, strict=True)):
            if size % count:
                raise InvalidArgumentError(
                    f"{subject} has shape {self.shape}, and its dimension {dimension} cannot be "
                    f"split evenly over {count} devices.",
                    hint=f"Pad it to a multiple of {count}, or split another dimension.",
                )


def replicated(shape: Shape, size: int) -> Split:
    return Split(shape, (1,) * len(shape), ((0,) * len(shape),) * size)


def stacked(shard_shape: Shape, size: int) -> Split:
    zeros = (0,) * len(shard_shape)
    tiles = tuple((position, *zeros) for position in range(size))
    return Split((size, *shard_shape), (size, *(1,) * len(shard_shape)), tiles, stacked=True)


def along(shape: Shape, names: Names, axes: Axes) -> Split:
    """Return the split of an array of global shape `shape` along the named axes."""
    coordinates = dict(zip(axes, np.indices(tuple(axes.values())), strict=True))
    tiles = np.zeros((math.prod(axes.values()), len(shape)), int)
    for dimension, group in enumerate(names):
        for name in group:
            tiles[:, dimension] = tiles[:, dimension] * axes[name] + coordinates[name].ravel()
    return Split(shape, _counts(names, axes), tuple(map(tuple, tiles.tolist())))


def of_tiles(tile_shape: Shape, names: Names, axes: Axes) -> Split:
    sizes = zip(tile_shape, _counts(names, axes), strict=True)
    return along(tuple(size * count for size, count in sizes), names, axes)


def names_of(split: Split, axes: Axes) -> Names | None:
    """Invert `along`, leaving out axes of size 1. Return None if axes cannot describe the split."""
    sizes = list(axes.values())
    # The tile that is one step from the first position along each axis.
    steps = {
        name: split.tiles[math.prod(sizes[i + 1 :])] for i, name in enumerate(axes) if sizes[i] > 1
    }
    names = tuple(
        tuple(name for step, name in sorted(((s[d], n) for n, s in steps.items()))[::-1] if step)
        for d in range(len(split.shape))
    )
    return names if along(split.shape, names, axes) == split else None


def read_spec(spec: Spec, ndim: int, axes: Axes) -> Names:
    entries = [spec] if isinstance(spec, str) else [] if spec is None else _listed(spec, spec)
    names = [() if x is None else (x,) if isinstance(x, str) else _listed(x, spec) for x in entries]
    check_axes([name for group in names for name in group], axes)
    if len(names) > ndim:
        raise InvalidArgumentError(
            f"The spec {spec!r} has {len(names)} entries, and the array has {ndim} dimension(s).",
            hint="Pass at most one entry per dimension.",
        )
    return (*map(tuple, names), *((),) * (ndim - len(names)))


def spec_of(split: Split, axes: Axes) -> SpecTuple | None:
    if (names := names_of(split, axes)) is None:
        return None
    return tuple(group[0] if len(group) == 1 else group or None for group in names)


def check_axes(names: Sequence[object], axes: Axes) -> None:
    for name in names:
        if not isinstance(name, str) or name not in axes:
            raise InvalidArgumentError(
                f"The mesh has no axis {name!r}.",
                hint=f"Use one of its axes: {', '.join(axes) or 'none'}.",
            )
        if names.count(name) > 1:
            raise InvalidArgumentError(f"The axis {name!r} is named twice.", hint="Name it once.")


def _listed(entries: Any, spec: object) -> list[Any]:
    with suppress(TypeError):
        if not isinstance(entries, Mapping | set | frozenset):
            return list(entries)
    raise InvalidArgumentError(
        f"{spec!r} is not a valid spec.",
        hint="For each dimension, pass an axis, a tuple of axes or None, as in ('data', None).",
    )


def _counts(names: Names, axes: Axes) -> Shape:
    return tuple(math.prod(axes[name] for name in group) for group in names)
