"""Reads the names that a program gives its parameters and results, as paths with dots."""

import re
from contextlib import suppress

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs import hlo
from xlaplug._programs.hlo_editing import (
    COMPUTATION_ID,
    COMPUTATION_INSTRUCTIONS,
    MODULE_ENTRY_ID,
    NAME,
    OPCODE,
)
from xlaplug._programs.jaxlib_mlir import Module, is_bytecode
from xlaplug._programs.protobuf import number_in, submessages, text_in
from xlaplug.errors import Error

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_INSTRUCTION_METADATA, _INSTRUCTION_PARAMETER, _METADATA_OP_NAME = 7, 9, 2
_MADE_UP = re.compile(r"(Arg|arg|param|parameter)_?\d*")
# JAX names every result, but "result" and "result[0]" say no more than a position.
_NAMED_RESULT = re.compile(rb'result_info = "(?!(?:result)?(?:\[\d+\])?")')


def parts_of(name: str) -> tuple[str, ...]:
    """Split a path in any usual spelling: `a.b.0`, `a/b/0` or `a['b'][0]`."""
    return tuple(re.findall(r"[^./\[\]'\"\s]+", name))


def parameter_names(code: bytes) -> list[str]:
    """Return a name or "" for each array that the program takes, or nothing if it has no names."""
    # Whatever is wrong with the program, its compiler says it better.
    with suppress(Error):
        if hlo.is_text(code) or hlo.is_proto(code):
            return _in_hlo(memoryview(hlo.from_text(code) if hlo.is_text(code) else code))
        if is_bytecode(code) or b"loc(" in code:
            return _in_stablehlo(Module(code))
    return []


def result_names(code: bytes) -> list[str]:
    """Return a path for each result, or nothing if the program has no names for them."""
    with suppress(Error):
        if b"jax.result_info" in code and (is_bytecode(code) or _NAMED_RESULT.search(code)):
            stated = [x.attributes.get("jax.result_info") for x in Module(code).results()]
            with jaxlib.translating_errors():
                paths = ("" if x is None else x.value.removeprefix("result") for x in stated)
                return [".".join(parts_of(path)) for path in paths]
    return []


@jaxlib.translating_errors()
def _in_stablehlo(module: Module) -> list[str]:
    if module.main is None or not module.main.regions[0].blocks:
        return []
    pairs = zip(module.main.regions[0].blocks[0].arguments, module.parameters(), strict=True)
    # A location that is a name prints as loc("name"), and one in a file as loc("file":1:2).
    found = (re.match(r'loc\("([^"]*)"[()]', str(x.location)) for x, y in pairs if y.array_type)
    return [".".join(parts_of(_unescaped(match[1]))) if match else "" for match in found]


def _unescaped(text: str) -> str:
    raw = re.sub(rb"\\([0-9A-F]{2})", lambda match: bytes([int(match[1], 16)]), text.encode())
    return raw.decode(errors="replace")


def _in_hlo(module: memoryview) -> list[str]:
    names, entry = {}, number_in(module, MODULE_ENTRY_ID)
    for computation in (
        x for x in hlo.computations(module) if number_in(x, COMPUTATION_ID) == entry
    ):
        for instruction in submessages(computation, COMPUTATION_INSTRUCTIONS):
            if text_in(instruction, OPCODE) == "parameter":
                names[number_in(instruction, _INSTRUCTION_PARAMETER)] = _hlo_name(instruction)
    return [names[number] for number in sorted(names)]


def _hlo_name(instruction: memoryview) -> str:
    metadata = memoryview(b"".join(submessages(instruction, _INSTRUCTION_METADATA)))
    # XLA turns p['a'][0] into p__a___0_, and adds a number to make it unique.
    own = re.sub(r"__+|_$", ".", re.sub(r"\.\d+$", "", text_in(instruction, NAME)))
    name = ".".join(parts_of(text_in(metadata, _METADATA_OP_NAME).replace("\\", "") or own))
    return "" if _MADE_UP.fullmatch(name) else name
