"""Reads the instructions of an HloModuleProto for `refusals`, and spells out their groups."""

import re
from collections.abc import Iterator
from functools import cached_property
from itertools import pairwise

from xlaplug._programs import device_groups, hlo, refusals
from xlaplug._programs.array_type import BY_XLA_NUMBER
from xlaplug._programs.device_groups import AxisPart
from xlaplug._programs.operations import Groups, Operation, Value
from xlaplug._programs.protobuf import (
    field,
    integers,
    number_in,
    replaced,
    signed,
    submessages,
    text_in,
)

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_MODULE_COMPUTATIONS, _MODULE_ENTRY_ID, _COMPUTATION_INSTRUCTIONS, _COMPUTATION_ID = 3, 6, 2, 5
_NAME, _OPCODE, _SHAPE, _LITERAL, _TARGET, _ID, _OPERAND_IDS, _CALLED_IDS = (
    1,
    2,
    3,
    8,
    28,
    35,
    36,
    38,
)
_OLD_GROUPS, _PAIRS, _FRONTEND, _LISTED_GROUPS, _IOTA_GROUPS, _MESH_GROUPS = 49, 52, 68, 87, 92, 93
_NUMBERS = {
    "dimension": 14,
    "channel_handle": 26,
    "is_host_transfer": 47,
    "constrain_layout": 56,
    "use_global_device_ids": 71,
}
_LISTED_LIST, _LISTED_IOTA, _GROUP_IDS, _PAIR_SOURCE, _PAIR_TARGET = 1, 2, 1, 1, 2
_IOTA_GROUP_SIZE, _IOTA_SIZES, _IOTA_ORDER = 2, 3, 4
_MESH_GROUPS_MESH, _MESH_GROUPS_AXES, _MESH_AXES, _MESH_IDS, _MESH_IOTA = 1, 2, 1, 2, 3
_AXIS_SIZE, _TRANSFORM_SIZES, _TRANSFORM_ORDER = 2, 1, 2
_REFERENCE_AXIS, _REFERENCE_PART, _PART_BEFORE, _PART_SIZE = 1, 2, 1, 2
_SHAPE_TYPE, _SHAPE_DIMENSIONS, _SHAPE_TUPLE_SHAPES, _SHAPE_DYNAMIC = 2, 3, 4, 6
_LITERAL_INT32S, _SHARDING, _SHARDING_NAMED = 4, 40, 14

# These searches spare most instructions the slow decoding. They may match needlessly.
_CHECKED = re.compile("|".join(["constant", "custom-call", *refusals.OPCODES]).encode())
_CALLS = re.compile(rb"[\xb0\xb2]\x02")
_SHORT_GROUPS = re.compile(rb"[\xe2\xea]\x05")


def check_text(code: bytes) -> None:
    """Refuse a constant that is written as `{...}`. The parser would make up its values."""
    if b"..." not in code:
        return
    bare = re.sub(rb'(?s)"(?:[^"\\]++|\\.)*+"?+|//[^\n]*+|/\*.*?(?:\*/|\Z)', b" ", code)
    pieces = re.split(rb"(?<!<)=", bare)
    for before, piece in pairwise(pieces):
        constant = re.search(rb"\bconstant\s*+\(", piece)
        if constant and re.search(rb"[{,\s]\.\.\.", piece[constant.end() :]):
            name = b"".join(before.split()[-1:]).rpartition(b"{")[2].decode(errors="replace")
            raise refusals.omitted_constant(f"constant {name[-100:]}")


def read(module: memoryview) -> Iterator[Operation]:
    """Yield the instructions that may need a check, in the computations that the entry reaches."""
    if not _CHECKED.search(module):
        return
    unread = {number_in(x, _COMPUTATION_ID): x for x in hlo.computations(module)}
    pending = [number_in(module, _MODULE_ENTRY_ID)]
    while pending:
        if (message := unread.pop(pending.pop(), None)) is None:
            continue
        computation = Computation(message)
        for instruction in computation.instructions:
            if _CALLS.search(instruction):
                pending += integers(instruction, _CALLED_IDS)
            if _CHECKED.search(instruction):
                yield Instruction(instruction, computation)


def with_listed_groups(module: bytes) -> bytes:
    """List the devices of groups in iota or mesh form.

    jaxlib writes those forms in new fields. An older plugin skips them, and joins all devices.
    """

    def in_instruction(message: memoryview) -> bytes:
        short = (_IOTA_GROUPS, _MESH_GROUPS)
        if not _SHORT_GROUPS.search(message) or not any(submessages(message, x) for x in short):
            return bytes(message)
        groups = Instruction(message, Computation(memoryview(b""))).groups()
        ids = (b"".join(field(_GROUP_IDS, number) for number in group) for group in groups)
        # A plugin that knows the new fields has them in one `oneof` with this, so the last wins.
        return bytes(message) + field(_LISTED_GROUPS, b"".join(field(_LISTED_LIST, x) for x in ids))

    def in_computation(message: memoryview) -> bytes:
        return replaced(message, _COMPUTATION_INSTRUCTIONS, in_instruction)

    if not _SHORT_GROUPS.search(module):
        return module
    return replaced(memoryview(module), _MODULE_COMPUTATIONS, in_computation)


class Computation:
    def __init__(self, message: memoryview) -> None:
        self.instructions = submessages(message, _COMPUTATION_INSTRUCTIONS)

    @cached_property
    def _by_id(self) -> dict[int, memoryview]:
        return {number_in(x, _ID) % 2**32: x for x in self.instructions}

    def operands_of(self, instruction: memoryview) -> list[memoryview]:
        # The upper half of an id is the computation's, which some releases leave out of operands.
        ids = (number % 2**32 for number in integers(instruction, _OPERAND_IDS))
        return [self._by_id[number] for number in ids if number in self._by_id]


class Instruction(Operation):
    def __init__(self, message: memoryview, computation: Computation) -> None:
        self._message, self._computation = message, computation
        self.opcode = text_in(message, _OPCODE).removesuffix("-start")

    def __str__(self) -> str:
        return f"{self.opcode} %{text_in(self._message, _NAME)[:100]}"

    def operands(self) -> list[Value]:
        return [x for each in self._computation.operands_of(self._message) for x in _values(each)]

    def results(self) -> list[Value]:
        return _values(self._message)

    def shapes(self) -> list[memoryview]:
        """Return the ShapeProtos of the operands, and then that of the result."""
        messages = [*self._computation.operands_of(self._message), self._message]
        return [_child(message, _SHAPE) for message in messages]

    def constant_operand(self, index: int) -> int | None:
        for operand in self._computation.operands_of(self._message)[index : index + 1]:
            if text_in(operand, _OPCODE) == "constant" and _values(operand) == [Value("int32")]:
                return sum(signed(_child(operand, _LITERAL), _LITERAL_INT32S))
        return None

    def number(self, name: str) -> int:
        return sum(signed(self._message, _NUMBERS[name])[-1:]) if name in _NUMBERS else 0

    def groups(self) -> Groups:
        listed = _child(self._message, _LISTED_GROUPS)
        try:
            if iota := _child(self._message, _IOTA_GROUPS) or _child(listed, _LISTED_IOTA):
                ids = device_groups.iota(signed(iota, _IOTA_SIZES), signed(iota, _IOTA_ORDER))
                return device_groups.split(ids, sum(signed(iota, _IOTA_GROUP_SIZE)))
            if on_mesh := _child(self._message, _MESH_GROUPS):
                mesh = _child(on_mesh, _MESH_GROUPS_MESH)
                return groups_on_mesh(mesh, submessages(on_mesh, _MESH_GROUPS_AXES))
        except (ValueError, LookupError, ArithmeticError):
            raise device_groups.malformed(self) from None
        groups = submessages(listed, _LISTED_LIST) or submessages(self._message, _OLD_GROUPS)
        return [signed(group, _GROUP_IDS) for group in groups]

    def pairs(self) -> Groups:
        # A send or a receive has its pairs as text, among the frontend attributes.
        stated = text_in(self._message, _FRONTEND).partition("_xla_send_recv_source_target_pairs")[
            2
        ]
        spelled = re.findall(r"\{(\d{1,9}), ?(\d{1,9})\}", stated.partition("}}")[0] + "}")
        return [
            [sum(signed(pair, _PAIR_SOURCE)), sum(signed(pair, _PAIR_TARGET))]
            for pair in submessages(self._message, _PAIRS)
        ] or [list(map(int, pair)) for pair in spelled]

    def target(self) -> str:
        return text_in(self._message, _TARGET)

    def has_named_sharding(self) -> bool:
        return bool(submessages(_child(self._message, _SHARDING), _SHARDING_NAMED))

    def lacks_data(self) -> bool:
        return not _child(self._message, _LITERAL)


def groups_on_mesh(mesh: memoryview, axes: list[memoryview]) -> Groups:
    """Return the groups of a MeshProto's devices that differ only along those AxisRefProtos."""
    ids, parts = signed(mesh, _MESH_IDS), []
    if iota := _child(mesh, _MESH_IOTA):
        ids = device_groups.iota(signed(iota, _TRANSFORM_SIZES), signed(iota, _TRANSFORM_ORDER))
    for reference in axes:
        part = _child(reference, _REFERENCE_PART)
        before, size = sum(signed(part, _PART_BEFORE)), sum(signed(part, _PART_SIZE))
        parts.append(AxisPart(sum(signed(reference, _REFERENCE_AXIS)), before or 1, size))
    sizes = [sum(signed(axis, _AXIS_SIZE)) for axis in submessages(mesh, _MESH_AXES)]
    return device_groups.along_axes(sizes, ids, parts)


def _values(instruction: memoryview) -> list[Value]:
    values, pending = [], [_child(instruction, _SHAPE)]
    while pending:
        shape = pending.pop()
        if (element := number_in(shape, _SHAPE_TYPE)) == hlo.TUPLE:
            pending += reversed(submessages(shape, _SHAPE_TUPLE_SHAPES))
        else:
            sizes, dynamic = signed(shape, _SHAPE_DIMENSIONS), integers(shape, _SHAPE_DYNAMIC)
            values.append(Value(BY_XLA_NUMBER.get(element, ""), tuple(sizes), any(dynamic)))
    return values


def _child(message: memoryview, number: int) -> memoryview:
    """Return an empty message if the field is absent, as protobuf does."""
    return (submessages(message, number) or [memoryview(b"")])[-1]
