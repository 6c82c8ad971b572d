"""The programs of a recording."""

import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from xlaplug import errors
from xlaplug._base import jaxlib_adapter
from xlaplug._programs import hlo
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.compile_options import Flag, read_options
from xlaplug._recording.data import digest_of, read_data
from xlaplug._recording.flags import flags_of
from xlaplug._recording.log import Compile

# This finds the name in MLIR text, or JAX's kind of name among the strings of bytecode.
_NAME = re.compile(rb'\bmodule @"?([\w.<>$-]{1,200})|\0(jit_[\w<>]{1,200})\0')

# This may find too much, in a name or a path, but no operation that joins replicas escapes it.
_COMMUNICATES = re.compile(
    rb"all[-_](reduce|gather|to[-_]all)|reduce[-_]scatter|collective[-_]|(replica|partition)[-_]id"
    rb"|[.\0\4](send|recv)"
)


@dataclass(frozen=True, eq=False)
class Program:
    """A program as the plugin got it. Equal code with equal options is one object.

    Attributes:
        format: "mlir" or "hlo".
        replicas: This is lower than in the options if only some independent replicas were run.
        tupled: Whether the compile options have `parameter_is_tupled_arguments`.
        flags: What to pass to `Client.compile`. No flag in it names or writes a file.
        options: The serialized CompileOptionsProto.
        device_ids: The devices that it was compiled for, replica by replica, if any were named.
    """

    name: str
    format: str
    code: bytes = field(repr=False)
    replicas: int
    partitions: int
    shardy: bool
    tupled: bool
    flags: dict[str, Flag]
    options: bytes = field(repr=False)
    device_ids: tuple[int, ...]


def load_program(folder: Path, compiled: Compile, xla_flags: str, limit: int) -> Program:
    code, serialized = (read_data(folder, x, limit) for x in (compiled.code, compiled.options))
    if compiled.format not in ("mlir", "hlo"):
        raise errors.UnimplementedError(f"Its format is {compiled.format!a}, not MLIR or HLO.")
    try:
        options = read_options(serialized)
        flags = flags_of(options, xla_flags)
    except errors.InvalidArgumentError:
        raise errors.InvalidArgumentError("Its compile options are malformed.") from None
    name = compiled.name or _name_in(compiled.format, code) or f"program_{compiled.code[:8]}"
    return Program(
        name, compiled.format, code, *options.spread, options.tupled, flags, serialized, options.ids
    )


def _name_in(program_format: str, code: bytes) -> str:
    """A plugin that fails to compile a program does not tell its name."""
    if program_format == "hlo":
        return hlo.name_of(memoryview(code)) if hlo.is_proto(code) else ""
    found = _NAME.search(code)
    return (found[1] or found[2]).decode() if found else ""


def with_replicas(program: Program, count: int) -> Program | None:
    """Return the program for fewer replicas, or None if a replica depends on the others."""
    if program.partitions > 1 or _COMMUNICATES.search(program.code):
        return None
    return replace(program, replicas=count, device_ids=())


def without_locations(code: bytes) -> str:
    """Return a digest that is equal for programs which differ only in their source lines."""
    with suppress(errors.Error):
        code = convert_in_child(f"{__name__}:_print_without_locations", code, "StableHLO")
    return digest_of(code)


def _print_without_locations(code: bytes) -> bytes:
    module = jaxlib_adapter.parse_mlir(
        jaxlib_adapter.hlo_to_stablehlo(code) if hlo.is_proto(code) else code
    )
    return bytes(module.operation.get_asm(binary=True, enable_debug_info=False))
