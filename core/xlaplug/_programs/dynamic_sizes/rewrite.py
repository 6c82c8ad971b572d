"""Adds the checks to each computation, and carries their report to the program's results.

A computation that has checks returns its result and its report. The entry returns the report after
its own results, and then a marker, by which a call finds it even in an executable that was saved.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xlaplug._programs import hlo
from xlaplug._programs.dynamic_sizes.checks import REPORT_SHAPE, Checker
from xlaplug._programs.hlo_editing import (
    CALLED_IDS,
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    COMPUTATION_ROOT_ID,
    DIMENSIONS,
    ID,
    LITERAL,
    LITERAL_INT32S,
    LOCAL_IDS,
    MODULE_ALIASES,
    MODULE_COMPUTATIONS,
    MODULE_ENTRY_ID,
    NAME,
    OPCODE,
    OPERAND_IDS,
    PRED,
    SHARDING,
    NewIds,
    Value,
    array_shape,
    tuple_shape,
    value_of,
)
from xlaplug._programs.protobuf import field, integers, number_in, submessages, text_in, with_fields
from xlaplug.errors import UnimplementedError

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_ALIASES_ENTRIES, _ALIAS_OUTPUT_INDEX = 1, 1
# A module and a computation use the same number for their program shape.
_PROGRAM_SHAPE, _PROGRAM_SHAPE_RESULT = 4, 2
_TARGET, _SHARDING_TYPE, _SHARDING_PARTS, _TUPLE_SHARDING = 28, 1, 5, 2
_MARKER_SIZES = (0, 23130)
_MANUAL = (b"SPMDFullToShardShape", b"xla.sdy.GlobalToLocalShape")


def add_checks(module: memoryview) -> bytes | None:
    """Return the rewritten HloModuleProto, or None if it has nothing to check."""
    rewriter, entry_id = _Rewriter(module), number_in(module, MODULE_ENTRY_ID)
    roots = {
        number_in(x, COMPUTATION_ID): rewriter.rewrite(x, number_in(x, COMPUTATION_ID) == entry_id)
        for x in hlo.computations(module)
    }
    if not rewriter.is_changed:
        return None
    old_root, new_root = roots[entry_id]
    if entry_id in rewriter.reporting and any(x in bytes(module) for x in _MANUAL):
        raise _cannot_check("a program with manual shardings, as from shard_map")
    changes = {
        MODULE_COMPUTATIONS: rewriter.computations,
        _PROGRAM_SHAPE: _program_shapes(module, new_root),
    }
    if new_root.is_tuple and not old_root.is_tuple:
        changes[MODULE_ALIASES] = [*map(_alias_first_result, submessages(module, MODULE_ALIASES))]
    return with_fields(module, changes)


class _Rewriter:
    """A module lists each computation before those that call it."""

    def __init__(self, module: memoryview) -> None:
        self._ids = NewIds(module)
        self.computations: list[bytes] = []
        self.reporting: set[int] = set()
        self.is_changed = False

    def rewrite(self, computation: memoryview, is_entry: bool) -> tuple[Value, Value]:
        """Return the old root and the new one."""
        number = number_in(computation, COMPUTATION_ID)
        out, values = Checker(self._ids.inside(number)), dict[int, Value]()
        originals = submessages(computation, COMPUTATION_INSTRUCTIONS)
        by_id = {number_in(x, ID) % LOCAL_IDS: x for x in originals}
        for local_id, instruction in by_id.items():
            ids = [x % LOCAL_IDS for x in integers(instruction, OPERAND_IDS)]
            operands = [values[x] for x in ids]
            for index, bound in _size_operands(instruction):
                # XLA takes a constant that equals the bound for a static size.
                if not _is_constant_within(by_id[ids[index]], bound):
                    operands[index] = out.checked_size(operands[index], bound)
            values[local_id] = self._copy(out, instruction, operands)
        root_id = number_in(computation, COMPUTATION_ROOT_ID) % LOCAL_IDS
        old_root = root = values[root_id]
        if out.report:
            self.reporting.add(number)
            root = _entry_root(out, root, by_id[root_id]) if is_entry else _with_report(out, root)
        self.is_changed |= len(out.instructions) != len(originals)
        changes: dict[int, Sequence[int | bytes]] = {
            COMPUTATION_INSTRUCTIONS: out.instructions,
            _PROGRAM_SHAPE: _program_shapes(computation, root),
            COMPUTATION_ROOT_ID: [root.id],
        }
        self.computations.append(with_fields(computation, changes))
        return old_root, root

    def _copy(self, out: Checker, instruction: memoryview, operands: list[Value]) -> Value:
        opcode, called = text_in(instruction, OPCODE), integers(instruction, CALLED_IDS)
        result = value_of(instruction)
        if self.reporting.isdisjoint(called):
            out.copy(instruction, operands)
            return out.checked_result(opcode, instruction, operands, result)
        if opcode == "call":
            return self._call(out, called[0], operands, result.shape)
        if opcode == "conditional":
            return self._branches(out, called, operands, result.shape)
        if opcode == "while":
            return self._loop(out, called[0], called[1], operands[0], result.shape)
        raise _cannot_check(f"the computation of {opcode} %{text_in(instruction, NAME)[:100]}")

    def _call(self, out: Checker, callee: int, operands: Sequence[Value], shape: bytes) -> Value:
        if callee not in self.reporting:
            return out.add("call", shape, operands, _calling(callee))
        both = tuple_shape(shape, REPORT_SHAPE)
        return _without_report(out, out.add("call", both, operands, _calling(callee)))

    def _branches(
        self, out: Checker, branches: list[int], operands: list[Value], shape: bytes
    ) -> Value:
        def run(branch: int, new: Checker, argument: Value) -> Value:
            return _with_report(new, self._call(new, branch, [argument], shape))

        pairs = zip(branches, operands[1:], strict=False)
        called = _calling(*(self._define(x.shape, partial(run, branch)) for branch, x in pairs))
        both = out.add("conditional", tuple_shape(shape, REPORT_SHAPE), operands, called)
        return _without_report(out, both)

    def _loop(self, out: Checker, body: int, condition: int, start: Value, shape: bytes) -> Value:
        """A condition cannot return a report, so the loop carries its value from round to round."""
        boolean = array_shape(element=PRED)

        def carry(new: Checker, state: Value) -> Value:
            goes_on = self._call(new, condition, [state], boolean)
            return new.pack(state, goes_on, new.packed_report())

        def step(new: Checker, carried: Value) -> Value:
            state, _, report = new.unpack(carried)
            new.merge(report)
            return carry(new, self._call(new, body, [state], shape))

        carried = tuple_shape(shape, boolean, REPORT_SHAPE)
        parts = self._define(carried, step), self._define(carried, lambda new, x: new.unpack(x)[1])
        loop = out.add("while", carried, [carry(out, start)], _calling(*parts))
        state, _, report = out.unpack(loop)
        out.merge(report)
        return state

    def _define(self, parameter: bytes, build: Callable[[Checker, Value], Value]) -> int:
        """Add a computation with one parameter, and return its id."""
        number = self._ids.for_computation()
        out = Checker(self._ids.inside(number))
        root = build(out, out.add("parameter", parameter, []))
        self.computations.append(out.as_computation(number, root))
        return number


def _size_operands(instruction: memoryview) -> list[tuple[int, int]]:
    """Return the index and the bound of each operand that becomes the size of a dimension."""
    name = text_in(instruction, _TARGET) or text_in(instruction, OPCODE)
    if name not in ("set-dimension-size", "dynamic-reshape", "SliceToDynamic"):
        return []
    bounds = value_of(instruction).bounds
    if name == "set-dimension-size":
        bounds = [bounds[number_in(instruction, DIMENSIONS)]]
    return list(enumerate(bounds, 1))


def _is_constant_within(instruction: memoryview, bound: int) -> bool:
    literals = (
        submessages(instruction, LITERAL) if text_in(instruction, OPCODE) == "constant" else []
    )
    return any(number_in(literal, LITERAL_INT32S) <= bound for literal in literals)


def _with_report(out: Checker, result: Value) -> Value:
    return out.pack(result, out.packed_report())


def _without_report(out: Checker, both: Value) -> Value:
    result, report = out.unpack(both)
    out.merge(report)
    return result


def _entry_root(out: Checker, root: Value, original: memoryview) -> Value:
    results = out.unpack(root) if root.is_tuple else [root]
    added, sharding = [*out.report, out.zeros(*_MARKER_SIZES)], b""
    for stated in submessages(original, SHARDING):
        # An empty sharding means that a result is replicated.
        parts = submessages(stated, _SHARDING_PARTS) or [stated] * len(results)
        listed = b"".join(field(_SHARDING_PARTS, bytes(x)) for x in [*parts, *[b""] * len(added)])
        sharding = field(SHARDING, field(_SHARDING_TYPE, _TUPLE_SHARDING) + listed)
    return out.pack(*results, *added, rest=sharding)


def _program_shapes(message: memoryview, root: Value) -> list[bytes]:
    shapes = submessages(message, _PROGRAM_SHAPE)
    return [with_fields(x, {_PROGRAM_SHAPE_RESULT: [root.shape]}) for x in shapes]


def _alias_first_result(aliases: memoryview) -> bytes:
    """The only result has become the first element of a tuple."""
    entries = submessages(aliases, _ALIASES_ENTRIES)
    moved = [with_fields(x, {_ALIAS_OUTPUT_INDEX: [0]}) for x in entries]
    return with_fields(aliases, {_ALIASES_ENTRIES: moved})


def _cannot_check(place: str) -> UnimplementedError:
    return UnimplementedError(
        f"A dynamic size cannot be checked against its bound in {place}.",
        hint="Use an array of fixed size and a mask there.",
    )


def _calling(*computations: int) -> bytes:
    return b"".join(field(CALLED_IDS, number) for number in computations)
