"""Which ranks exchange an array's shards, what they may ask for, and where the result lies."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.numbers import whole
from xlaplug.runtime import Executable
from xlaplug.spmd import split as splits
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.collective_programs import REDUCERS, Collective, build
from xlaplug.spmd.grid import Grid, axis_names
from xlaplug.spmd.split import Axes, Split

Axis: TypeAlias = str | Sequence[str] | None
Groups: TypeAlias = Iterable[Iterable[int]] | None

# Collectives take these, and all of NumPy's own types.
_SUPPORTED_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")
_REFUSED = {"bool": ("sum", "prod", "mean"), "int": ("mean",), "complex": ("min", "max")}


class Grouping:
    """For arrays of one dtype and split on one mesh. It is kept, as it costs as much as a call."""

    def __init__(
        self, x: ShardedArray, over: tuple[str, ...] | None, groups: list[list[int]]
    ) -> None:
        self._dtype_name = x.dtype.name
        if not hasattr(np, self._dtype_name) and self._dtype_name not in _SUPPORTED_ML_DTYPES:
            raise UnimplementedError(
                f"Collectives do not take {x.dtype}.", hint="Convert it to a wider type."
            )
        x._split.check_even("The array")
        self.width = len(groups[0])
        self._shape = x._split.tile_shape
        self._over = over
        self._groups = _present(x.mesh, groups)
        names = splits.names_of(x._split, x.mesh._axes) or ()
        self._split_dimension = next((d for d, n in enumerate(names) if {*n} & {*(over or ())}), 0)
        self._plans: dict[Collective, tuple[Split, Executable | None]] = {}

    def reducer(self, op: str) -> str:
        if not isinstance(op, str) or op not in REDUCERS:
            raise InvalidArgumentError(f"op is {op!r}.", hint=f"Give one of {', '.join(REDUCERS)}.")
        if any(kind in self._dtype_name and op in ops for kind, ops in _REFUSED.items()):
            raise InvalidArgumentError(
                f"{self._dtype_name} has no {op} of its own type.", hint="Convert it first."
            )
        return op

    def dealt(self, name: str, value: int) -> int:
        dimension = self._dimension(name, value)
        if self._shape[dimension] % self.width:
            raise InvalidArgumentError(
                f"Each shard has shape {self._shape}, and its dimension {dimension} does not "
                f"divide among a group of {self.width}.",
                hint=f"Pad it, or give another {name}.",
            )
        return dimension

    def joined(self, name: str, value: int | None) -> int:
        return self._dimension(name, self._split_dimension if value is None else value)

    def run(self, x: ShardedArray, call: Collective) -> ShardedArray:
        if call not in self._plans:
            split = _result_split(call, x._split, x.mesh._axes, self._over, self.width)
            self._plans[call] = split, self._compile(x.mesh, call)
        split, executable = self._plans[call]
        shards = () if executable is None else executable.run_per_device(x._buffers)[0]
        return ShardedArray(x._mesh, split, x._dtype, shards)

    def _compile(self, mesh: Grid, call: Collective) -> Executable | None:
        if not (devices := tuple(mesh.devices)):
            return None
        recipe = (call, self._dtype_name, self._shape, self._groups)
        return mesh._compiled(
            (devices, recipe),
            lambda: mesh.client.compile(build(*recipe), devices=devices, replicas=len(devices)),
        )

    def _dimension(self, name: str, value: int) -> int:
        if not (ndim := len(self._shape)):
            raise InvalidArgumentError(
                "The shards are scalars.", hint="Give them a dimension of size 1."
            )
        return whole(name, value, -ndim, ndim) % ndim


def grouping_of(x: ShardedArray, axis: Axis, groups: Groups) -> Grouping:
    if not isinstance(x, ShardedArray):
        raise InvalidArgumentError(
            f"A collective takes a sharded array, not a {type(x).__name__}.",
            hint="Make one with mesh.put or mesh.from_shards.",
        )
    mesh = x._mesh
    if groups is not None:
        if axis is not None:
            raise InvalidArgumentError("Both axis and groups were given.", hint="Pass only one.")
        return Grouping(x, None, _explicit(mesh, groups))
    named = None if axis is None else axis_names(axis)
    splits.check_axes(named or (), mesh._axes)
    if (key := (named, x._split, x._dtype)) not in mesh._groupings:
        over = _all_axes(x) if named is None else named
        mesh._groupings[key] = Grouping(x, over, mesh.groups(over))
    return mesh._groupings[key]


def _all_axes(x: ShardedArray) -> tuple[str, ...]:
    """In the order in which they split the array, so that gathering keeps its elements' order."""
    used = [name for group in splits.names_of(x._split, x.mesh._axes) or () for name in group]
    return tuple(dict.fromkeys([*used, *x.mesh._axes]))


def _result_split(
    call: Collective,
    before: Split,
    axes: Axes,
    over: tuple[str, ...] | None,
    width: int,
) -> Split:
    """By axes where those can say which ranks agree, and otherwise rank by rank."""
    shape = call.result_shape(before.tile_shape, width)
    names = splits.names_of(before, axes)
    if names is not None and over is not None:
        if not call.pairs:
            kept = [tuple(name for name in group if name not in over) for group in names]
            if call.split_dim is not None:
                kept[call.split_dim] += over
            return splits.of_tiles(shape, tuple(kept), axes)
        splitting = {name for group in names for name in group}
        if all(name in splitting or axes[name] == 1 for name in over):
            return before
    return splits.stacked(shape, len(before.tiles))


def read_rows(name: str, rows: object, limit: int = 2**31) -> list[list[int]]:
    listed = list(rows) if isinstance(rows, Iterable) else []
    if not listed or not all(isinstance(row, Iterable) for row in listed):
        raise InvalidArgumentError(
            f"{name} is {rows!r}.", hint="Give lists of numbers: [[0, 1], [2, 3]]."
        )
    return [[whole(name, number, 0, limit) for number in row] for row in listed]


def _explicit(mesh: Grid, groups: object) -> list[list[int]]:
    listed = read_rows("groups", groups)
    named = [rank for group in listed for rank in group]
    if not named or len({*named}) < len(named) or len({*map(len, listed)}) > 1:
        raise InvalidArgumentError(
            f"groups is {listed}.", hint="Give groups of one size, with no rank twice."
        )
    if strangers := {*named} - {*mesh.all_ranks}:
        raise InvalidArgumentError(
            f"{mesh} has no rank {min(strangers)}.", hint="Name ranks from its all_ranks."
        )
    if left_out := {*mesh.ranks} - {*named}:
        raise InvalidArgumentError(
            f"Rank {min(left_out)} is in no group.",
            hint="Put every rank that is present in one, or use a mesh that holds fewer.",
        )
    return listed


def _present(mesh: Grid, groups: list[list[int]]) -> tuple[tuple[int, ...], ...]:
    """The groups that run here, each rank as its place among those that are present."""
    places = {rank: place for place, rank in enumerate(mesh._devices)}
    for group in groups:
        if 0 < len(absent := [rank for rank in group if rank not in places]) < len(group):
            raise FailedPreconditionError(
                f"The group {group} is only partly present: this process lacks ranks {absent}.",
                hint="Hold all of a group's ranks in the mesh, or none.",
            )
    return tuple(tuple(map(places.__getitem__, x)) for x in groups if x[0] in places)
