"""Reads a program from a string, bytes or a file."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from xlaplug._base import files, text
from xlaplug._programs import hlo
from xlaplug._programs.dumps import snapshots
from xlaplug._programs.jaxlib_mlir import is_bytecode
from xlaplug.errors import InvalidArgumentError

ProgramSource: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str]

_LOWERING = "jax.jit(f).lower(*args).as_text()"


def read_program(program: ProgramSource) -> bytes:
    """Return bytecode or an HLO proto unchanged, and text as UTF-8 with Unix line ends."""
    # Every program has a brace, so a single line without one can only be a file name.
    if isinstance(program, str) and re.fullmatch(r"[^{\n\0]+", program):
        program = (
            Path(program) if re.search(r"\.\w+$", program) or os.path.isfile(program) else program
        )
    if isinstance(program, os.PathLike):
        code = read_file(program)
    elif isinstance(program, str):
        code = program.encode(errors="backslashreplace")
    elif isinstance(program, bytes | bytearray | memoryview):
        code = bytes(program)
    else:
        raise InvalidArgumentError(
            f"A {type(program).__name__} is not a program.",
            hint=f"Pass StableHLO text, bytecode or a Path; from JAX, {_LOWERING}.",
        )
    if is_bytecode(code) or hlo.is_proto(code):
        return code
    return snapshots.module_in(code) or hlo.with_header(_clean_text(code))


def read_file(name: str | os.PathLike[str]) -> bytes:
    data = files.read_bytes(name, "the program")
    if data.startswith(b"\x93NUMPY"):
        raise InvalidArgumentError(
            f"{name} is an array.", hint="Name the program first, then its inputs."
        )
    if os.fspath(name).endswith(".py"):
        raise InvalidArgumentError(
            f"{name} is Python.", hint=f"Have it write {_LOWERING} to a file."
        )
    return data


def _clean_text(code: bytes) -> bytes:
    if text.encoding_of(code) != "utf-8":
        code = text.decode(code).encode()
    code = code.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not code or code.isspace():
        raise InvalidArgumentError(
            "The program is empty.", hint=f"Pass StableHLO, such as {_LOWERING}."
        )
    if b"\0" in code:
        raise InvalidArgumentError(
            "The program is binary data, but not StableHLO bytecode or a whole HloModuleProto.",
            hint=f"From JAX, pass {_LOWERING} or an export's mlir_module_serialized. Pass a saved "
            "executable to `xlaplug run` or client.load.",
        )
    return code
