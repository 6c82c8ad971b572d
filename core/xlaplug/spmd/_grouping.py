"""Finds the groups of ranks for a collective, checks its arguments and works out its result."""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from xlaplug._base.numbers import check_int
from xlaplug._runtime import ArrayType, Executable
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, UnimplementedError
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._collective_programs import REDUCERS, Collective, build, is_supported
from xlaplug.spmd._grid import Grid, axis_names
from xlaplug.spmd._split import Split, check_axes, names_of, of_tiles, stacked

Axis: TypeAlias = str | Sequence[str] | None
Groups: TypeAlias = Iterable[Iterable[int]] | None

_INVALID_OPS = {"bool": ("sum", "prod", "mean"), "int": ("mean",), "complex": ("min", "max")}


class Grouping:
    """Runs collectives on arrays that have the mesh, the dtype and the split of `x`."""

    def __init__(
        self, x: ShardedArray, axes: tuple[str, ...] | None, groups: list[list[int]]
    ) -> None:
        """`axes` are the mesh axes that formed the groups. They are None for explicit groups."""
        self._dtype_name = x.dtype.name
        if not is_supported(self._dtype_name):
            raise UnimplementedError(
                f"Collectives do not support {x.dtype}.", hint="Convert it to a wider type."
            )
        x._split.check_even("The array")
        self.group_size = len(groups[0])
        self._shape, self._axes = x._split.tile_shape, axes
        self._groups = _present_groups(x._mesh, groups)
        self._names = names_of(x._split, x._mesh._axes)
        splitting = (d for d, names in enumerate(self._names or ()) if {*names} & {*(axes or ())})
        self._default_concat_dim = next(splitting, 0)
        self._plans: dict[Collective, tuple[Split, Executable | None]] = {}

    def check_op(self, op: str) -> str:
        if not isinstance(op, str) or op not in REDUCERS:
            raise InvalidArgumentError(f"op is {op!r}.", hint=f"Use one of {', '.join(REDUCERS)}.")
        if any(kind in self._dtype_name and op in ops for kind, ops in _INVALID_OPS.items()):
            raise InvalidArgumentError(
                f"Collectives do not take the {op} of {self._dtype_name}.", hint="Convert it first."
            )
        return op

    def check_split_dim(self, name: str, value: int) -> int:
        dimension = self._check_dim(name, value)
        if self._shape[dimension] % self.group_size:
            raise InvalidArgumentError(
                f"Each shard has shape {self._shape}, and its dimension {dimension} is not "
                f"divisible by the group size {self.group_size}.",
                hint=f"Pad it, or pass another {name}.",
            )
        return dimension

    def check_concat_dim(self, name: str, value: int | None) -> int:
        return self._check_dim(name, self._default_concat_dim if value is None else value)

    def run(self, x: ShardedArray, call: Collective) -> ShardedArray:
        if call not in self._plans:
            mesh, devices = x._mesh, x._mesh._all_devices.values()
            arguments = (call, self._dtype_name, self._shape, self._groups)
            name = f"{call.kind} of {ArrayType(self._dtype_name, self._shape)}"
            executable = None
            if mesh.devices:
                executable = mesh._compile_once(name, build, arguments, devices)
            self._plans[call] = self._result_split(x, call), executable
        split, executable = self._plans[call]
        shards = () if executable is None else executable.run_per_device(x._buffers)[0]
        return ShardedArray(x._mesh, split, x._dtype, shards)

    def _check_dim(self, name: str, value: int) -> int:
        if not (ndim := len(self._shape)):
            raise InvalidArgumentError("The shards are scalars.", hint="Reshape them to (1,).")
        return check_int(name, value, -ndim, ndim) % ndim

    def _result_split(self, x: ShardedArray, call: Collective) -> Split:
        """Stack the shards, unless mesh axes can describe which of them are equal."""
        shape, axis_sizes = call.result_shape(self._shape, self.group_size), x._mesh._axes
        if self._names is not None and self._axes is not None:
            if not call.pairs:
                kept = [tuple(n for n in names if n not in self._axes) for names in self._names]
                if call.split_dim is not None:
                    kept[call.split_dim] += self._axes
                return of_tiles(shape, tuple(kept), axis_sizes)
            splitting = {name for names in self._names for name in names}
            if all(name in splitting or axis_sizes[name] == 1 for name in self._axes):
                return x._split
        return stacked(shape, x._mesh.size)


def grouping_of(x: ShardedArray, axis: Axis, groups: Groups) -> Grouping:
    if not isinstance(x, ShardedArray):
        raise InvalidArgumentError(
            f"Expected a ShardedArray, got {type(x).__name__}.",
            hint="Make one with mesh.put or mesh.from_shards.",
        )
    mesh = x._mesh
    if groups is not None:
        if axis is not None:
            raise InvalidArgumentError("Both axis and groups were given.", hint="Pass only one.")
        return Grouping(x, None, _read_groups(mesh, groups))
    axes = None if axis is None else axis_names(axis)
    check_axes(axes or (), mesh._axes)
    # The mesh caches it, because making a grouping takes as long as running a collective.
    if (key := (axes, x._split, x._dtype)) not in mesh._groupings:
        if axes is None:
            # The axes that split the array come first, so that a gather keeps its order.
            splitting = [name for names in names_of(x._split, mesh._axes) or () for name in names]
            axes = tuple(dict.fromkeys([*splitting, *mesh._axes]))
        mesh._groupings[key] = Grouping(x, axes, mesh.groups(axes))
    grouping: Grouping = mesh._groupings[key]
    return grouping


def read_rows(name: str, rows: object, limit: int = 2**31) -> list[list[int]]:
    listed = list(rows) if isinstance(rows, Iterable) else []
    if not listed or not all(isinstance(row, Iterable) for row in listed):
        raise InvalidArgumentError(
            f"{name} is {rows!r}.", hint="Pass lists, as in [[0, 1], [2, 3]]."
        )
    return [[check_int(name, number, 0, limit) for number in row] for row in listed]


def _read_groups(mesh: Grid, given: object) -> list[list[int]]:
    groups = read_rows("groups", given)
    ranks = [rank for group in groups for rank in group]
    if not ranks or len({*ranks}) < len(ranks) or len({*map(len, groups)}) > 1:
        raise InvalidArgumentError(
            f"groups is {groups}.", hint="Pass groups of equal size, with no rank twice."
        )
    if unknown := {*ranks} - {*mesh.all_ranks}:
        raise mesh._no_such_rank(min(unknown))
    if missing := mesh._all_devices.keys() - {*ranks}:
        raise InvalidArgumentError(
            f"Rank {min(missing)} is not in any group.",
            hint="Put every rank that is present in a group, or use a mesh that holds fewer ranks.",
        )
    return groups


def _present_groups(mesh: Grid, groups: list[list[int]]) -> tuple[tuple[int, ...], ...]:
    """Return the groups whose ranks are present, with replica numbers in place of ranks."""
    replicas = {rank: replica for replica, rank in enumerate(mesh._all_devices)}
    for group in groups:
        if 0 < len(absent := [rank for rank in group if rank not in replicas]) < len(group):
            raise FailedPreconditionError(
                f"The group {group} is only partly present: this process lacks ranks {absent}.",
                hint="Make the mesh hold all of a group's ranks, or none of them. To span "
                "processes, make it with devices=client.all_devices instead of ranks.",
            )
    return tuple(tuple(replicas[rank] for rank in x) for x in groups if x[0] in replicas)
