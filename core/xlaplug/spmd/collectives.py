"""Collectives on each rank's shard, within the groups of a mesh axis or within explicit ones."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, TypeAlias

from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.numbers import whole
from xlaplug.spmd import split as splits
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.collective_programs import ELEMENTS, REDUCERS, Collective, build
from xlaplug.spmd.grid import Grid, axis_names
from xlaplug.spmd.split import Split

Axis: TypeAlias = str | Sequence[str] | None
Groups: TypeAlias = Iterable[Iterable[int]] | None
Op: TypeAlias = Literal["sum", "mean", "prod", "min", "max"]


def all_reduce(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    op: Op = "sum",
    pin_layout: bool = True,
) -> ShardedArray:
    """Every rank gets the reduction of its group's shards."""
    return _Call(x, axis, groups).run(Collective("all-reduce", bool(pin_layout), _op(x, op)))


def all_gather(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    dim: int | None = None,
    pin_layout: bool = True,
) -> ShardedArray:
    """Every rank gets its group's shards joined along `dim`: the one that `axis` splits, or 0."""
    call = _Call(x, axis, groups)
    return call.run(Collective("all-gather", bool(pin_layout), joined=call.joined("dim", dim)))


def reduce_scatter(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    dim: int = 0,
    op: Op = "sum",
    pin_layout: bool = True,
) -> ShardedArray:
    """Every rank gets its own part, along `dim`, of the reduction of its group's shards."""
    call = _Call(x, axis, groups)
    dealt = call.dealt("dim", dim)
    return call.run(Collective("reduce-scatter", bool(pin_layout), _op(x, op), split=dealt))


def all_to_all(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    split_dim: int = 0,
    concat_dim: int | None = None,
    pin_layout: bool = True,
) -> ShardedArray:
    """Every rank deals its shard out along `split_dim`, and joins what it gets as `all_gather`."""
    call = _Call(x, axis, groups)
    dealt, joined = call.dealt("split_dim", split_dim), call.joined("concat_dim", concat_dim)
    return call.run(Collective("all-to-all", bool(pin_layout), split=dealt, joined=joined))


def permute(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    shift: int | None = None,
    pairs: Iterable[tuple[int, int]] | None = None,
) -> ShardedArray:
    """Send each shard `shift` places round its group, or by (source, target) places in the group.

    A rank that is no target gets zeros.
    """
    call = _Call(x, axis, groups)
    if (shift is None) == (pairs is None):
        raise InvalidArgumentError("Give either shift, as in shift=1, or pairs=[(0, 1), (1, 0)].")
    if pairs is None:
        places = whole("shift", shift, -(2**31))
        pairs = [(place, (place + places) % call.width) for place in range(call.width)]
    listed = _rows("pairs", pairs, call.width)
    if {*map(len, listed)} != {2} or any(len({*x}) < len(x) for x in zip(*listed, strict=True)):
        raise InvalidArgumentError(
            f"pairs is {listed}. Give (source, target) pairs, with no source or target twice."
        )
    return call.run(Collective("collective-permute", pairs=tuple((a, b) for a, b in listed)))


class _Call:
    def __init__(self, x: ShardedArray, axis: Axis, groups: Groups) -> None:
        if not isinstance(x, ShardedArray):
            raise InvalidArgumentError(
                f"A collective takes a sharded array, not a {type(x).__name__}. Make one with "
                "mesh.put or mesh.from_shards."
            )
        if axis is not None and groups is not None:
            raise InvalidArgumentError("Give either an axis or groups, not both.")
        if x.dtype.name not in ELEMENTS:
            raise UnimplementedError(
                f"Collectives do not take {x.dtype}. Convert it to a wider type."
            )
        x._split.check_even("The array")
        self._x, self._mesh = x, x.mesh
        self._shape = x._split.tile_shape
        self._axes = None
        if groups is None:
            self._axes = tuple(x.mesh._axes) if axis is None else axis_names(axis)
            listed = x.mesh.groups(self._axes)
        else:
            listed = _explicit(x.mesh, groups)
        self.width = len(listed[0])
        self._groups = _present(x.mesh, listed)

    def dealt(self, name: str, value: int) -> int:
        dimension = self._dimension(name, value)
        if self._shape[dimension] % self.width:
            raise InvalidArgumentError(
                f"Each shard has shape {self._shape}, and its dimension {dimension} does not "
                f"divide among a group of {self.width}. Pad it, or give another {name}."
            )
        return dimension

    def joined(self, name: str, value: int | None) -> int:
        if value is None:
            names = splits.names_of(self._x._split, self._mesh._axes) or ()
            value = next((d for d, x in enumerate(names) if {*x} & {*(self._axes or ())}), 0)
        return self._dimension(name, value)

    def run(self, call: Collective) -> ShardedArray:
        x, mesh = self._x, self._mesh
        split = _result_split(call, x._split, tuple(mesh._axes.items()), self._axes, self.width)
        if not (devices := tuple(mesh.devices)):
            return ShardedArray(mesh, split, x.dtype, ())
        recipe = (call, x.dtype.name, self._shape, self._groups)
        executable = mesh._compiled(
            (devices, recipe),
            lambda: mesh.client.compile(build(*recipe), devices=devices, replicas=len(devices)),
        )
        return ShardedArray(mesh, split, x.dtype, *executable.run_per_device(x._buffers))

    def _dimension(self, name: str, value: int) -> int:
        if not (ndim := len(self._shape)):
            raise InvalidArgumentError("The shards are scalars. Give them a dimension of size 1.")
        return whole(name, value, -ndim, ndim) % ndim


@lru_cache(maxsize=1024)
def _result_split(
    call: Collective,
    before: Split,
    mesh_axes: tuple[tuple[str, int], ...],
    over: tuple[str, ...] | None,
    width: int,
) -> Split:
    """By axes where those can say which ranks agree, and otherwise rank by rank."""
    axes, shape = dict(mesh_axes), call.result_shape(before.tile_shape, width)
    names = splits.names_of(before, axes)
    if names is not None and over is not None:
        if not call.pairs:
            kept = [tuple(name for name in group if name not in over) for group in names]
            if call.split is not None:
                kept[call.split] += over
            return splits.of_tiles(shape, tuple(kept), axes)
        splitting = {name for group in names for name in group}
        if all(name in splitting or axes[name] == 1 for name in over):
            return before
    return splits.stacked(shape, len(before.tiles))


def _op(x: ShardedArray, op: str) -> str:
    if not isinstance(op, str) or op not in REDUCERS:
        raise InvalidArgumentError(f"op is {op!r}. Give one of {', '.join(REDUCERS)}.")
    refused = {"bool": ("sum", "prod", "mean"), "int": ("mean",), "complex": ("min", "max")}
    if any(kind in x.dtype.name and op in ops for kind, ops in refused.items()):
        raise InvalidArgumentError(f"{x.dtype} has no {op} of its own type. Convert it first.")
    return op


def _rows(name: str, rows: object, limit: int = 2**31) -> list[list[int]]:
    listed = list(rows) if isinstance(rows, Iterable) else []
    if not listed or not all(isinstance(row, Iterable) for row in listed):
        raise InvalidArgumentError(f"{name} is {rows!r}. Give lists of numbers: [[0, 1], [2, 3]].")
    return [[whole(name, number, 0, limit) for number in row] for row in listed]


def _explicit(mesh: Grid, groups: object) -> list[list[int]]:
    listed = _rows("groups", groups)
    named = [rank for group in listed for rank in group]
    if not named or len({*named}) < len(named) or len({*map(len, listed)}) > 1:
        raise InvalidArgumentError(
            f"groups is {listed}. Give groups of one size, with no rank twice."
        )
    if strangers := {*named} - {*mesh.all_ranks}:
        raise InvalidArgumentError(
            f"{mesh} has no rank {min(strangers)}. Name ranks from its all_ranks."
        )
    if left_out := {*mesh.ranks} - {*named}:
        raise InvalidArgumentError(
            f"Rank {min(left_out)} is in no group. Put every rank that is present in one, or use a "
            "mesh that holds fewer."
        )
    return listed


def _present(mesh: Grid, groups: list[list[int]]) -> tuple[tuple[int, ...], ...]:
    """The groups that run here, each rank as its place among those that are present."""
    places = {rank: place for place, rank in enumerate(mesh._devices)}
    for group in groups:
        if 0 < len(absent := [rank for rank in group if rank not in places]) < len(group):
            raise FailedPreconditionError(
                f"The group {group} is only partly present: this process lacks ranks {absent}. "
                "Hold all of a group's ranks in the mesh, or none."
            )
    return tuple(tuple(map(places.__getitem__, x)) for x in groups if x[0] in places)
