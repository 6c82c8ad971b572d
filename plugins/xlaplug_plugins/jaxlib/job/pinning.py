"""Rewrites the collectives of an optimized program, so that its bits do not depend on the ranks.

Within one process, XLA reduces in the order of the group. gloo's order differs from element to
element, which rounds differently. So gloo only moves the values, and a fusion reduces them. Values
travel in a fixed layout, so that ranks which chose different layouts still understand each other.

This runs after XLA's own passes, so the rest of the program is exactly as in one process.
"""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from xlaplug_plugins.jaxlib.job.hlo_hook import COLLECTIVE
from xlaplug_plugins.jaxlib.job.hlo_text import Array, Instruction, Writer, group_size

_COLLECTIVE_CALL = re.compile(rf" (?:{COLLECTIVE.pattern.decode()})\(")
_GROUP_ATTRIBUTES = ("channel_id", "replica_groups", "use_global_device_ids")
_PINNED = "constrain_layout=true"
# Up to this many elements in all, one round of messages is faster than two rounds of smaller ones.
_ONE_ROUND_LIMIT = 1 << 16
_ROUND_ELEMENTS, _MOST_ROUNDS = 1 << 20, 16
# Only sums and products are rounded. A minimum or a maximum stays an all-reduce, because xlaplug
# looks for that to make it keep a NaN.
_IDENTITIES = {"add": "0", "multiply": "1"}
# This matches a computation that does nothing but combine its two parameters.
_REDUCER = re.compile(
    r"^%(\S+) .*\{\n  %(\S+) = \S+ parameter\(.*\n  %(\S+) = \S+ parameter\(.*\n"
    r"  ROOT \S+ = \S+ ([\w-]+)\((?:%\2, %\3|%\3, %\2)\)",
    re.MULTILINE,
)
_MEANING = ("replica_groups", "source_target_pairs", "dimensions", "use_global_device_ids")


def describe_collectives(text: str) -> list[str]:
    """Return, in order, all that another rank's program must share with this one."""
    reducers = _reducers(text)
    found = (Instruction(line) for line in text.splitlines() if _is_collective(line))
    return [
        f"{x.opcode} {[y.type for y in x.results]} {x.select(_MEANING)} "
        f"{'channel_id' in x.attributes} {reducers.get(x.attributes.get('to_apply', ''))}"
        for x in found
    ]


def _reducers(text: str) -> dict[str, str]:
    return {f"%{found[1]}": found[4] for found in _REDUCER.finditer(text)}


def pinned(text: str, replicas: int, partitions: int) -> str:
    """Return the text of the rewritten program."""
    reducers, numbers = _reducers(text), itertools.count()
    lines: list[str] = []
    types: dict[str, str] = {}
    start = 0
    for line in text.splitlines():
        if line.endswith("{") and not line.startswith(" "):
            start = len(lines)
        if defined := Instruction.DEFINITION.match(line):
            types[defined["name"]] = defined["type"]
        if not _is_collective(line):
            lines.append(line)
            continue
        instruction, out = Instruction(line), Writer(numbers)
        operands = [Array.parse(name, types[name]) for name in instruction.operands]
        reducer = reducers.get(instruction.attributes.get("to_apply", ""))
        groups = _exchange_groups(instruction, replicas, partitions)
        if groups and reducer in _IDENTITIES and operands[0].element[0] in "fbc":
            results = [_reduce(out, instruction, x, reducer, groups) for x in operands]
        else:
            results = _move(out, instruction, operands)
        lines += out.replacing(instruction, operands, results)
        # A computation must stand before the one that calls it.
        lines[start:start] = out.computations
        start += len(out.computations)
    return "\n".join(lines) + "\n"


def _is_collective(line: str) -> bool:
    defined = Instruction.DEFINITION.match(line)
    return bool(defined and _COLLECTIVE_CALL.match(line, defined.end()))


class _Groups(NamedTuple):
    size: int
    for_all_to_all: str


def _exchange_groups(instruction: Instruction, replicas: int, partitions: int) -> _Groups | None:
    """Return None for groups across both replicas and partitions, which no all-to-all has."""
    attributes = instruction.attributes
    listed, channel = attributes.get("replica_groups", "{}"), instruction.select(["channel_id"])
    if not channel or partitions == 1:
        size, channel = group_size(listed, replicas), ""
    elif replicas > 1:
        return None
    elif "use_global_device_ids" in attributes:
        size = group_size(listed, partitions)
    else:
        size, listed = partitions, "{}"
    exchange = ", ".join(filter(None, [channel, f"replica_groups={listed}"]))
    return _Groups(size, exchange)


def _move(out: Writer, instruction: Instruction, operands: Sequence[Array]) -> list[Array]:
    """Keep the collective, and fix only its layout."""
    outermost = instruction.dimension
    sent = [out.with_layout(x, x.fixed_layout(outermost)) for x in operands]
    types = [x._replace(layout=x.fixed_layout(outermost)) for x in instruction.results]
    dropped = ("control-predecessors", "sharding", "constrain_layout")
    attributes = instruction.select(x for x in instruction.attributes if x not in dropped)
    if instruction.opcode != "collective-permute":
        attributes += f", {_PINNED}"
    return out.add_many(types, instruction.opcode, sent, attributes, instruction.is_tuple)


def _reduce(
    out: Writer, instruction: Instruction, x: Array, reducer: str, groups: _Groups
) -> Array:
    count, dimension = groups.size, instruction.dimension
    layout = x.fixed_layout(dimension)
    flat = out.bitcast(out.with_layout(x, layout), x.flat(x.size))
    own_groups, dims = f"{instruction.select(_GROUP_ATTRIBUTES)}, {_PINNED}", list(x.dims)
    if instruction.opcode == "reduce-scatter":
        total = _own_share(out, flat, reducer, groups)
        dims[dimension or 0] //= count
    elif x.size * count <= _ONE_ROUND_LIMIT:
        total = _exchange(out, [flat] * count, reducer, groups)
    elif count <= 2 and reducer == "add":
        # Two terms give the same sum in either order.
        attributes = f"{own_groups}, {instruction.select(['to_apply'])}"
        total = _combine(out, [out.add(flat, "all-reduce", [flat], attributes)], reducer)
    else:
        share = _own_share(out, flat, reducer, groups)
        attributes = f"{own_groups}, dimensions={{0}}"
        total = out.add(x.flat(share.size * count), "all-gather", [share], attributes)
        if total.size != x.size:
            total = _slice(out, total, 0, x.size)
    return out.bitcast(total, x._replace(dims=tuple(dims), layout=layout))


def _own_share(out: Writer, flat: Array, reducer: str, groups: _Groups) -> Array:
    """Cut the array into a share for each rank, and return the reduction of this rank's."""
    share = math.ceil(flat.size / groups.size)
    # The rounds reuse their memory, which is much faster than touching new pages.
    rounds = min(math.ceil(flat.size / _ROUND_ELEMENTS), _MOST_ROUNDS) or 1
    bounds = [share * index // rounds for index in range(rounds + 1)]
    totals = []
    for start, end in itertools.pairwise(bounds):
        sent = [_slice(out, flat, rank * share + start, end - start) for rank in range(groups.size)]
        totals.append(_exchange(out, sent, reducer, groups))
    if rounds == 1:
        return totals[0]
    return out.add(flat.flat(share), "concatenate", totals, "dimensions={0}")


def _slice(out: Writer, flat: Array, start: int, size: int) -> Array:
    """There are zeros after the array's end."""
    start, end = min(start, flat.size), min(start + size, flat.size)
    body, (whole,) = out.body([flat])
    piece = body.add(flat.flat(end - start), "slice", [whole], f"slice={{[{start}:{end}]}}")
    if piece.size < size:
        zero = body.constant(flat.element, "0")
        body.add(flat.flat(size), "pad", [piece, zero], f"padding=0_{size - piece.size}")
    return out.fuse(body, [flat])


def _exchange(out: Writer, sent: Sequence[Array], reducer: str, groups: _Groups) -> Array:
    """Send an array to each rank, and reduce those that arrive."""
    arrays = out.add_many(sent, "all-to-all", sent, f"{groups.for_all_to_all}, {_PINNED}", True)
    return _combine(out, arrays, reducer)


def _combine(out: Writer, arrays: Sequence[Array], reducer: str) -> Array:
    """Start from the identity, as XLA does, because that decides the sign of a zero."""
    body, terms = out.body(arrays)
    like = terms[0]
    identity = body.constant(like.element, _IDENTITIES[reducer])
    total = body.add(like, "broadcast", [identity], "dimensions={}")
    for term in terms:
        total = body.add(like, reducer, [total, term])
    return out.fuse(body, arrays)
