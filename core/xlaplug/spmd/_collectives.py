"""Collectives on each rank's shard, within the groups of a mesh axis or within explicit groups."""

from collections.abc import Iterable
from typing import Literal, TypeAlias

from xlaplug._base.numbers import check_int
from xlaplug.errors import InvalidArgumentError
from xlaplug.spmd._array import ShardedArray
from xlaplug.spmd._collective_programs import Collective
from xlaplug.spmd._grouping import Axis, Groups, grouping_of, read_rows

Op: TypeAlias = Literal["sum", "mean", "prod", "min", "max"]


def all_reduce(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    op: Op = "sum",
    pin_layout: bool = True,
) -> ShardedArray:
    """Return an array in which each rank has the reduction of its group's shards.

    A collective is compiled once for each shape, dtype and set of options. None takes a type under
    8 bits, or an 8-bit float other than `float8_e4m3fn` and `float8_e5m2`. If no spec can describe
    which ranks hold equal results, the result's `spec` is None, and its global array is the stack
    of the ranks' results.

    Some plugins lack these reductions or get them wrong, so they are rewritten on every plugin:

    - For `prod` of complex numbers, each device gathers its group's shards and multiplies them,
      since NCCL would multiply the real and imaginary parts separately.
    - Any reduction of 8-bit floats, and `mean` of 16-bit floats, runs in 32 bits and is rounded
      once. The CPU plugin and GPUs before Hopper cannot reduce 8-bit floats.
    - `min` and `max` of floats run on integers with the same order, so that a NaN in any shard
      gives NaN, as in NumPy. NCCL and the CPU plugin would ignore the NaN.

    Args:
        x: The array whose shards are reduced.
        axis: The mesh axis or axes along which ranks form a group. The default is all axes.
        groups: Lists of ranks to use instead of `axis`. They must have equal lengths, and include
            every rank that is present.
        op: "sum", "mean", "prod", "min" or "max". Booleans take only "min" and "max". Integers do
            not take "mean", and complex numbers take neither "min" nor "max".
        pin_layout: Whether to fix the layout, so that ranks that compile separately agree on it.

    Raises:
        InvalidArgumentError: An argument does not suit the mesh, the shape or the dtype.
        FailedPreconditionError: This process holds only some ranks of a group.
        UnimplementedError: Collectives do not support the dtype.
    """
    grouping = grouping_of(x, axis, groups)
    return grouping.run(x, Collective("all-reduce", bool(pin_layout), grouping.check_op(op)))


def all_gather(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    dim: int | None = None,
    pin_layout: bool = True,
) -> ShardedArray:
    """Return an array in which each rank has its group's shards, concatenated along `dim`.

    `dim` defaults to the dimension that `axis` splits, or 0. See `all_reduce` for the rest.
    """
    grouping = grouping_of(x, axis, groups)
    dim = grouping.check_concat_dim("dim", dim)
    return grouping.run(x, Collective("all-gather", bool(pin_layout), concat_dim=dim))


def reduce_scatter(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    dim: int = 0,
    op: Op = "sum",
    pin_layout: bool = True,
) -> ShardedArray:
    """Like `all_reduce`, but each rank gets only its own slice of the reduction, along `dim`."""
    grouping = grouping_of(x, axis, groups)
    dim, op_name = grouping.check_split_dim("dim", dim), grouping.check_op(op)
    return grouping.run(x, Collective("reduce-scatter", bool(pin_layout), op_name, split_dim=dim))


def all_to_all(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    split_dim: int = 0,
    concat_dim: int | None = None,
    pin_layout: bool = True,
) -> ShardedArray:
    """Like `all_gather`, but each rank gets only its slice of each shard, along `split_dim`.

    The slices are concatenated along `concat_dim`, whose default is that of `all_gather`'s `dim`.
    """
    grouping = grouping_of(x, axis, groups)
    split_dim = grouping.check_split_dim("split_dim", split_dim)
    concat_dim = grouping.check_concat_dim("concat_dim", concat_dim)
    return grouping.run(x, Collective("all-to-all", bool(pin_layout), "", split_dim, concat_dim))


def permute(
    x: ShardedArray,
    axis: Axis = None,
    *,
    groups: Groups = None,
    shift: int | None = None,
    pairs: Iterable[tuple[int, int]] | None = None,
) -> ShardedArray:
    """Return an array in which the shards have moved within each group.

    Give either `shift` or `pairs`. XLA cannot pin a permute's layout. See `all_reduce` for the
    rest.

    Args:
        shift: The number of positions by which to rotate the shards: position `i` sends its shard
            to `i + shift`.
        pairs: The (source, target) positions in the group. A rank without a source gets zeros.
    """
    grouping = grouping_of(x, axis, groups)
    if (shift is None) == (pairs is None):
        raise InvalidArgumentError(
            "permute needs either shift or pairs.", hint="Pass shift=1 or pairs=[(0, 1), (1, 0)]."
        )
    if pairs is None:
        shift = check_int("shift", shift, -(2**31))
        pairs = [(i, (i + shift) % grouping.group_size) for i in range(grouping.group_size)]
    rows = read_rows("pairs", pairs, grouping.group_size)
    if {*map(len, rows)} != {2} or any(len({*x}) < len(x) for x in zip(*rows, strict=True)):
        raise InvalidArgumentError(
            f"pairs is {rows}.", hint="Pass (source, target) pairs, with no source or target twice."
        )
    return grouping.run(x, Collective("collective-permute", pairs=tuple((a, b) for a, b in rows)))
