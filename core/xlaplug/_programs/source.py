"""Reads a program from a string, bytes or a file."""

import io
import os
import re
import zlib
from contextlib import suppress
from itertools import accumulate
from pathlib import Path
from typing import TypeAlias

from xlaplug._base import files, text
from xlaplug._programs import hlo
from xlaplug._programs.dumps import other_files, siblings, snapshots
from xlaplug._programs.jaxlib_mlir import is_bytecode
from xlaplug._programs.models.formats import is_model
from xlaplug._programs.storage import container
from xlaplug.errors import InvalidArgumentError

ProgramSource: TypeAlias = str | bytes | bytearray | memoryview | os.PathLike[str]

_LOWERING = "jax.jit(f).lower(*args).as_text()"
_GZIP, _CHUNK = b"\x1f\x8b", 1 << 20


def path_of(program: ProgramSource) -> os.PathLike[str] | None:
    # Every program has a brace, so a single line without one can only be a file name.
    if isinstance(program, str) and re.fullmatch(r"[^{\n\0]+", program):
        return Path(program) if re.search(r"\.\w+$", program) or os.path.isfile(program) else None
    return program if isinstance(program, os.PathLike) else None


def read_program(program: ProgramSource) -> bytes:
    """Return bytecode, an HloModuleProto, or text as UTF-8 with Unix line ends."""
    if (path := path_of(program)) is not None:
        data = read_file(path)
        with siblings.naming_source(path):
            return _program_in(data)
    if isinstance(program, str):
        code = program.encode(errors="backslashreplace")
    elif isinstance(program, bytes | bytearray | memoryview):
        code = bytes(program)
    elif type(program).__name__ in ("Exported", "ExportedProgram"):
        raise other_files.is_a_model()
    else:
        raise InvalidArgumentError(
            f"A {type(program).__name__} is not a program.",
            hint=f"Pass StableHLO text, bytecode or a Path; from JAX, {_LOWERING}.",
        )
    return _program_in(code)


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
    path = files.checked_path(name)
    with siblings.naming_source(path):
        other_files.check_content(data, str(path))
        if siblings.is_dumped(path) and not _may_be_run(data):
            raise other_files.not_a_program(path)
    return data


def _program_in(data: bytes) -> bytes:
    if data.startswith(_GZIP):
        data = _decompressed(data)
    if is_bytecode(data):
        return data
    if module := data if hlo.is_proto(data) else snapshots.module_in(data):
        from xlaplug._programs.older_fields import in_older_fields

        return in_older_fields(module)
    other_files.check_content(data)
    if is_model(data):
        raise other_files.is_a_model()
    code = _clean_text(data)
    other_files.check_one_program(code)
    return hlo.with_header(code)


def _may_be_run(data: bytes) -> bool:
    if container.is_container(data) or is_model(data):
        return True
    try:
        code = _program_in(data)
    except InvalidArgumentError:
        return False
    is_mlir = is_bytecode(code) or re.search(rb'func\.func[^\n]{0,20}@main\b|= "main"', code)
    return bool(is_mlir) or hlo.is_text(code) or hlo.is_proto(code)


def _decompressed(data: bytes) -> bytes:
    """XLA writes gzip with --xla_dump_compress_protos."""
    import gzip

    with suppress(OSError, EOFError, zlib.error), gzip.open(io.BytesIO(data)) as file:
        # The first pass keeps nothing, so a file that is refused takes no memory.
        sizes = accumulate(map(len, iter(lambda: file.read(_CHUNK), b"")))
        if all(size <= files.MAX_PIPED_BYTES for size in sizes):
            file.rewind()
            return file.read()
    raise InvalidArgumentError(
        "The compressed program is damaged, or unpacks to more than 2 GiB.",
        hint="Copy it again, or unpack it with gunzip.",
    )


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
