"""The `hlo` program format: a serialized HloModuleProto, or text that jaxlib converts to one."""

import re
from collections.abc import Iterable

from xlaplug._base import jaxlib_adapter
from xlaplug._programs.array_type import BY_XLA_NUMBER, ArrayType
from xlaplug._programs.protobuf import field, integers, number_in, submessage, submessages, text_in
from xlaplug.errors import FailedPreconditionError

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_WITH_CONFIG_MODULE, _MODULE_NAME = 1, 1
_MODULE_COMPUTATIONS, _MODULE_PROGRAM_SHAPE, _MODULE_ALIASES, _MODULE_DONORS = 3, 4, 8, 18
_MODULE_ASSIGNMENT, _ASSIGNMENT_REPLICAS, _ASSIGNMENT_PARTITIONS = 15, 1, 2
_ALIASES_ENTRIES, _ALIAS_PARAMETER = 1, 2
_DONORS_ENTRIES, _DONOR_PARAMETER = 1, 1
_COMPUTATION_INSTRUCTIONS, _COMPUTATION_ID, _INSTRUCTION_CALLED_IDS = 2, 5, 38
_PROGRAM_SHAPE_PARAMETERS, _PROGRAM_SHAPE_RESULT = 1, 2
_SHAPE_TYPE, _SHAPE_DIMENSIONS, _SHAPE_TUPLE_SHAPES, _SHAPE_LAYOUT, _SHAPE_DYNAMIC = 2, 3, 4, 5, 6
_LAYOUT_MINOR_TO_MAJOR, _LAYOUT_TILES, _LAYOUT_ELEMENT_BITS, _LAYOUT_MEMORY_SPACE = 1, 6, 7, 8
# The values of PrimitiveType that are not element types.
TUPLE, TOKEN = 13, 17

_COMMENTS = rb"(?:\s|//[^\n]*+|/\*.*?\*/)*+"
_HEADER = re.compile(_COMMENTS + rb"HloModule\b[^\n]*", re.DOTALL)
# A computation's name is followed by its signature, or by an instruction such as `a = f32[2] ...`.
_NAME = rb"%?[\w.-]++\s*+"
_BODY = rb"\{" + _COMMENTS + rb"(?:ROOT\s++)?" + _NAME + rb"=[\s(]*+[a-z]\w*+\["
_FIRST_COMPUTATION = re.compile(
    _COMMENTS + rb"(?=ENTRY\s|" + _NAME + rb"(?:\([^\n]*?->[\s(]*+[a-z]\w*+\[|" + _BODY + rb"))",
    re.DOTALL,
)


def is_text(code: bytes) -> bool:
    return bool(_HEADER.match(code))


def with_header(text: bytes) -> bytes:
    """Give HLO text the header that it may lack. Its lines keep their numbers."""
    if first := _FIRST_COMPUTATION.match(text):
        return first[0] + b"HloModule main " + text[first.end() :]
    return text


def is_proto(code: bytes | memoryview) -> bool:
    try:
        module = memoryview(code)
        # The first byte is the tag of the module's name.
        return bytes(code[:1]) == b"\n" and bool(computations(module) and entry_shapes(module))
    except ValueError:
        return False


def from_text(code: bytes) -> bytes:
    """Parse in a child, because jaxlib aborts on some mistakes, such as a wrong reshape."""
    from xlaplug._programs.child import convert_in_child

    return convert_in_child(f"{__name__}:from_own_text", code, "HLO")


def from_own_text(code: bytes) -> bytes:
    """Parse in this process, which is safe only for text that xlaplug wrote."""
    from xlaplug._programs.child import not_valid

    try:
        return jaxlib_adapter.parse_hlo(code.decode(errors="replace"))
    except FailedPreconditionError as failure:
        if not failure._upstream:
            raise
        newer = "If a newer XLA wrote it, upgrade jaxlib, or dump it with --xla_dump_hlo_as_proto."
        raise not_valid("HLO", failure._upstream)._with_context(hint=newer) from None


def counts(code: bytes) -> dict[str, int]:
    """Return `replicas` and `partitions` from the text's header, or a dumped proto's devices."""
    if is_text(code):
        return _counts_in_text(code)
    fields = {"replicas": _ASSIGNMENT_REPLICAS, "partitions": _ASSIGNMENT_PARTITIONS}
    assignments = submessages(memoryview(code), _MODULE_ASSIGNMENT)
    return {name: number_in(x, number) for x in assignments for name, number in fields.items()}


def _counts_in_text(code: bytes) -> dict[str, int]:
    header = _HEADER.match(code)
    found = re.findall(rb"\b(replica_count|num_partitions)=(\d{1,9})", header[0] if header else b"")
    return {"replicas" if b"replica" in name else "partitions": int(n) for name, n in found}


def module_in(program_format: str, code: bytes) -> memoryview | None:
    """Return the module in a plugin's optimized program, or None if that is not HLO."""
    if program_format == "hlo_with_config":
        return submessage(memoryview(code), _WITH_CONFIG_MODULE)
    return memoryview(code) if program_format == "hlo" else None


def name_of(module: memoryview) -> str:
    return text_in(module, _MODULE_NAME)


def computations(module: memoryview) -> list[memoryview]:
    return submessages(module, _MODULE_COMPUTATIONS)


def id_and_callees(computation: memoryview) -> tuple[int, list[int]]:
    instructions = submessages(computation, _COMPUTATION_INSTRUCTIONS)
    callees = [n for x in instructions for n in integers(x, _INSTRUCTION_CALLED_IDS)]
    return number_in(computation, _COMPUTATION_ID), callees


def entry_shapes(module: memoryview) -> tuple[list[memoryview], list[memoryview]]:
    """Return the shapes of the parameters, and those of the results."""
    program_shape = submessage(module, _MODULE_PROGRAM_SHAPE)
    result = submessage(program_shape, _PROGRAM_SHAPE_RESULT)
    is_tuple = integers(result, _SHAPE_TYPE) == [TUPLE]
    results = submessages(result, _SHAPE_TUPLE_SHAPES) if is_tuple else [result]
    return submessages(program_shape, _PROGRAM_SHAPE_PARAMETERS), results


def is_fixed_array(shape: memoryview) -> bool:
    is_array = integers(shape, _SHAPE_TYPE) not in ([TUPLE], [TOKEN])
    return is_array and not any(integers(shape, _SHAPE_DYNAMIC))


def array_type(shape: memoryview) -> ArrayType | None:
    (element_type,) = integers(shape, _SHAPE_TYPE)
    if element_type not in BY_XLA_NUMBER or not is_fixed_array(shape):
        return None
    return ArrayType(BY_XLA_NUMBER[element_type], tuple(integers(shape, _SHAPE_DIMENSIONS)))


def minor_to_major(shape: memoryview) -> list[int]:
    layouts = submessages(shape, _SHAPE_LAYOUT)
    return [axis for layout in layouts for axis in integers(layout, _LAYOUT_MINOR_TO_MAJOR)]


def major_to_minor(shape: memoryview) -> list[int]:
    """Return the dimensions in their order in memory. A shape without a layout is row-major."""
    return minor_to_major(shape)[::-1] or list(range(len(integers(shape, _SHAPE_DIMENSIONS))))


def tiles(shape: memoryview) -> list[memoryview]:
    return [
        x for each in submessages(shape, _SHAPE_LAYOUT) for x in submessages(each, _LAYOUT_TILES)
    ]


def is_stored_plainly(shape: memoryview) -> bool:
    """Whether the layout is row-major, without tiles, packed elements or a memory space."""
    order, layouts = major_to_minor(shape), submessages(shape, _SHAPE_LAYOUT)
    stated = (
        number_in(x, n) for x in layouts for n in (_LAYOUT_ELEMENT_BITS, _LAYOUT_MEMORY_SPACE)
    )
    return order == sorted(order) and not tiles(shape) and not any(stated)


def donated(module: memoryview) -> tuple[int, ...]:
    """Return the parameters whose memory a result reuses, or may reuse."""
    numbers = {
        number_in(entry, parameter)
        for config, entries, parameter in (
            (_MODULE_ALIASES, _ALIASES_ENTRIES, _ALIAS_PARAMETER),
            (_MODULE_DONORS, _DONORS_ENTRIES, _DONOR_PARAMETER),
        )
        for message in submessages(module, config)
        for entry in submessages(message, entries)
    }
    return tuple(sorted(numbers))


def with_donors(module: bytes, parameters: Iterable[int]) -> bytes:
    new = sorted(set(parameters) - set(donated(memoryview(module))))
    entries = b"".join(field(_DONORS_ENTRIES, field(_DONOR_PARAMETER, number)) for number in new)
    # Protobuf merges an appended message into the earlier one.
    return module + field(_MODULE_DONORS, entries)
