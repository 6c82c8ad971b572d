"""Lists the devices in the short forms of replica groups, and checks groups against a program.

XLA skips its own check when a count is 1, and then drops the collective or reads past an array.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from xlaplug._programs.compile_options import Spread
from xlaplug._programs.operations import Groups, Operation
from xlaplug.errors import InvalidArgumentError, UnimplementedError

# With a channel, the first kind joins all partitions of its replicas. The second names partitions.
_ACROSS_BOTH = {"all-reduce", "all-gather", "reduce-scatter"}
_ACROSS_ONE = {"all-to-all", "ragged-all-to-all", "collective-broadcast", "collective-permute"}
COLLECTIVES = _ACROSS_BOTH | _ACROSS_ONE
_MAX_DEVICES = 1 << 20


class AxisPart(NamedTuple):
    """A mesh's axis, or `size` positions of it after a factor of `before`. Size 0 is all of it."""

    axis: int
    before: int = 1
    size: int = 0


def iota(sizes: Sequence[int], order: Sequence[int] = ()) -> list[int]:
    """Return the ids that HLO writes as `<=[sizes]T(order)`. Raises ValueError if it is wrong."""
    if not 0 < math.prod(sizes) <= _MAX_DEVICES:
        raise ValueError
    ids = np.arange(math.prod(sizes)).reshape(sizes)
    return list(ids.transpose(order or range(len(sizes))).ravel().tolist())


def split(ids: Sequence[int], size: int) -> Groups:
    return list(np.reshape(ids, (-1, size)).tolist())


def along_axes(sizes: Sequence[int], ids: Sequence[int], parts: Sequence[AxisPart]) -> Groups:
    """Return the groups of a mesh's devices that differ only in these parts of its axes."""
    # Each factor of an axis becomes a dimension, which is known by its axis and its start.
    spans = [(x.axis, x.before, x.before * (x.size or sizes[x.axis])) for x in parts]
    factors: dict[tuple[int, int], int] = {}
    for axis, size in enumerate(sizes):
        cuts = sorted({1, size, *(cut for at, *ends in spans if at == axis for cut in ends)})
        factors |= {(axis, a): b // a for a, b in pairwise(cuts)}
    inner = [
        (at, cut) for axis, a, b in spans for at, cut in factors if at == axis and a <= cut < b
    ]
    order = [list(factors).index(x) for x in [*(x for x in factors if x not in inner), *inner]]
    devices = np.array(ids or iota(sizes)).reshape(list(factors.values())).transpose(order)
    return split(devices.ravel().tolist(), math.prod(factors[x] for x in inner))


def malformed(operation: Operation) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The replica groups of the program's {operation} do not divide its devices.",
        hint="Correct them, or list the replicas or partitions of each group.",
    )


def check_collective(operation: Operation, spread: Spread) -> None:
    opcode, has_channel = operation.opcode, operation.number("channel_handle") > 0
    kind, count, devices_per_id = "replica", spread.replicas, 1
    if operation.number("use_global_device_ids"):
        kind, count = "device", spread.size
    elif has_channel and opcode in _ACROSS_ONE:
        kind, count = "partition", spread.partitions
    elif has_channel:
        devices_per_id = spread.partitions

    if opcode == "collective-permute":
        for ends in zip(*operation.pairs(), strict=False):
            _check_ids(operation, ends, kind, count, spread)
        return
    groups = operation.groups()
    ids = [number for group in groups for number in group]
    _check_ids(operation, ids, kind, count, spread)
    # A broadcast gives zeros to the devices that it leaves out.
    if 0 < len(ids) < count and opcode != "collective-broadcast":
        absent = min(set(range(len(ids) + 1)) - set(ids))
        raise _mismatch(operation, f"leaves {kind} {absent} out of its groups", kind, spread)
    _check_shapes(operation, (len(groups[0]) if groups else count) * devices_per_id, kind, spread)


def check_transfer(operation: Operation, spread: Spread) -> None:
    """Plugins differ on whether a send's pairs are replicas or partitions, so allow for both."""
    for ends in zip(*operation.pairs(), strict=False):
        _check_ids(operation, sorted(set(ends)), "device", spread.size, spread)


def _check_ids(
    operation: Operation, ids: Sequence[int], kind: str, count: int, spread: Spread
) -> None:
    if absent := [number for number in ids if not 0 <= number < count]:
        raise _mismatch(operation, f"names {kind} {max(absent)}", kind, spread)
    if repeated := [number for number, times in Counter(ids).items() if times > 1]:
        raise InvalidArgumentError(
            f"The program's {operation} names {kind} {repeated[0]} more than once.",
            hint=f"Name each of the {kind}s once.",
        )


def _check_shapes(operation: Operation, group_size: int, kind: str, spread: Spread) -> None:
    needed = operation.number("split_count") or group_size
    operands, results = operation.operands(), operation.results()
    is_pinned = operation.opcode == "all-to-all" and operation.number("constrain_layout")
    if is_pinned and len(operands) == 1 < group_size:
        raise _would_crash(operation, "has a pinned layout", "Give each device its own operand.")
    if operation.opcode in ("all-gather", "reduce-scatter") and operands and results:
        at = operation.number("dimension")
        sides = (operands[-1], results[-1])
        sizes = sorted(size for value in sides for size in value.sizes[at : at + 1])
        if 0 in sizes:
            raise _would_crash(
                operation, "is along a dimension of size 0", "Use an empty constant."
            )
        if sizes and not any(value.is_dynamic for value in sides):
            needed = sizes[-1] // sizes[0]
    if needed != group_size:
        problem = f"has the shapes for groups of {needed} instead of {group_size}"
        raise _mismatch(operation, problem, kind, spread)


def _mismatch(
    operation: Operation, problem: str, kind: str, spread: Spread
) -> InvalidArgumentError:
    arguments = "replicas and partitions" if kind == "device" else f"{kind}s"
    return InvalidArgumentError(
        f"The program's {operation} {problem}, when it is compiled for {spread}.",
        hint=f"Set {arguments} to what the program was written for, or correct its groups.",
    )


def _would_crash(operation: Operation, problem: str, hint: str) -> UnimplementedError:
    summary = f"The program's {operation} {problem}, which would crash the compiler."
    return UnimplementedError(summary, hint=hint)
