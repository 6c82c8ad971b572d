"""Collectives on each rank's shard, within the groups of a mesh axis or within explicit ones."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from xlaplug.errors import InvalidArgumentError
from xlaplug.numbers import whole
from xlaplug.spmd.array import ShardedArray
from xlaplug.spmd.collective_programs import Collective
from xlaplug.spmd.grouping import Axis, Groups, grouping_of, read_rows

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
    grouping = grouping_of(x, axis, groups)
    return grouping.run(x, Collective("all-reduce", bool(pin_layout), grouping.reducer(op)))


def all_gather(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    dim: int | None = None,
    pin_layout: bool = True,
) -> ShardedArray:
    """Every rank gets its group's shards joined along `dim`: the one that `axis` splits, or 0."""
    grouping = grouping_of(x, axis, groups)
    return grouping.run(
        x, Collective("all-gather", bool(pin_layout), concat_dim=grouping.joined("dim", dim))
    )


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
    grouping = grouping_of(x, axis, groups)
    dealt = grouping.dealt("dim", dim)
    return grouping.run(
        x, Collective("reduce-scatter", bool(pin_layout), grouping.reducer(op), split_dim=dealt)
    )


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
    grouping = grouping_of(x, axis, groups)
    dealt, joined = (
        grouping.dealt("split_dim", split_dim),
        grouping.joined("concat_dim", concat_dim),
    )
    return grouping.run(
        x, Collective("all-to-all", bool(pin_layout), split_dim=dealt, concat_dim=joined)
    )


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
    grouping = grouping_of(x, axis, groups)
    if (shift is None) == (pairs is None):
        raise InvalidArgumentError(
            "permute needs either shift or pairs.", hint="Pass shift=1 or pairs=[(0, 1), (1, 0)]."
        )
    if pairs is None:
        places = whole("shift", shift, -(2**31))
        pairs = [(place, (place + places) % grouping.width) for place in range(grouping.width)]
    listed = read_rows("pairs", pairs, grouping.width)
    if {*map(len, listed)} != {2} or any(len({*x}) < len(x) for x in zip(*listed, strict=True)):
        raise InvalidArgumentError(
            f"pairs is {listed}.",
            hint="Give (source, target) pairs, with no source or target twice.",
        )
    return grouping.run(x, Collective("collective-permute", pairs=tuple((a, b) for a, b in listed)))
