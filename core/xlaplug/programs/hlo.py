"""The `hlo` program format: a serialized HloModuleProto, or the text that jaxlib makes one from."""

import os
import re
from collections.abc import Iterable

from xlaplug.errors import InvalidArgumentError
from xlaplug.imports import import_jaxlib
from xlaplug.isolation.memory_file import memory_file
from xlaplug.programs.jaxlib_mlir import using_jaxlib
from xlaplug.programs.protobuf import field, integers, submessage, submessages

TUPLE, TOKEN = 13, 17
_HEADER = re.compile(rb"(?:\s|//[^\n]*+|/\*.*?\*/)*+HloModule\b[^\n]*", re.DOTALL)


def is_text(code: bytes) -> bool:
    return bool(_HEADER.match(code))


def is_proto(code: bytes) -> bool:
    try:
        module = memoryview(code)
        return code[:1] == b"\n" and bool(submessages(module, 3) and boundary(module))
    except ValueError:
        return False


def from_text(code: bytes) -> bytes:
    """In a child, since jaxlib aborts on some mistakes, such as a reshape to another size."""
    from xlaplug.isolation.parent import fatal_lines, run_isolated

    # In memory, so that a full disk is no obstacle.
    with open(memory_file("hlo"), "w+b") as file:
        os.set_inheritable(file.fileno(), True)
        file.write(code)
        file.seek(0)
        outcome = run_isolated(f"{__name__}:_convert", {"descriptor": file.fileno()}, timeout=None)
        if outcome.died:
            raise _not_valid(" ".join(fatal_lines(outcome.log)) or "it crashes the parser")
        outcome.checked()
        file.seek(0)
        return file.read()


def from_own_text(code: bytes) -> bytes:
    with using_jaxlib():
        parse = import_jaxlib("jaxlib.xla_client").hlo.hlo_module_from_text
        try:
            return bytes(parse(code.decode(errors="replace")).as_serialized_hlo_module_proto())
        except RuntimeError as failure:
            raise _not_valid(str(failure)) from None


def _convert(_: object, descriptor: int) -> None:
    with open(descriptor, "r+b") as file:
        module = from_own_text(file.read())
        file.seek(0)
        file.write(module)
        file.truncate()


def _not_valid(problem: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"The program is not valid HLO: {problem.strip()}", hint="Correct it."
    )


def to_text(module: memoryview) -> str:
    with using_jaxlib():
        computation = import_jaxlib("jaxlib.xla_client").XlaComputation(bytes(module))
        return str(computation.as_hlo_module().to_string())


def counts_in_text(code: bytes) -> dict[str, int]:
    """`replicas` and `partitions`, where the header states them. The proto has no such fields."""
    header = _HEADER.match(code)
    found = re.findall(rb"\b(replica_count|num_partitions)=(\d{1,9})", header[0] if header else b"")
    return {"replicas" if b"replica" in name else "partitions": int(n) for name, n in found}


def module_in(program_format: str, code: bytes) -> memoryview | None:
    """The module in what a plugin gives as its optimized program, if that is HLO."""
    if program_format == "hlo_with_config":
        return submessage(memoryview(code), 1)
    return memoryview(code) if program_format == "hlo" else None


def boundary(module: memoryview) -> tuple[list[memoryview], list[memoryview]]:
    """The shapes of the parameters, and those of the results."""
    program_shape = submessage(module, 4)
    result = submessage(program_shape, 2)
    results = submessages(result, 4) if integers(result, 2) == [TUPLE] else [result]
    return submessages(program_shape, 1), results


def minor_to_major(shape: memoryview) -> list[int]:
    return [axis for layout in submessages(shape, 5) for axis in integers(layout, 1)]


def donated(module: memoryview) -> tuple[int, ...]:
    """The parameters that a result is written over, or that are offered for it."""
    numbers = {
        sum(integers(entry, parameter_field))
        for config_field, parameter_field in ((8, 2), (18, 1))
        for config in submessages(module, config_field)
        for entry in submessages(config, 1)
    }
    return tuple(sorted(numbers))


def with_donors(module: bytes, parameters: Iterable[int]) -> bytes:
    # A message that is appended is merged into the one before.
    new = sorted(set(parameters) - set(donated(memoryview(module))))
    return module + field(18, b"".join(field(1, field(1, number)) for number in new))
