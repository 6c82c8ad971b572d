"""Recognizes the files of exported models, without importing a framework."""

import io
import struct
from typing import Literal, TypeAlias

Framework: TypeAlias = Literal["jax", "torch"]

ZIP_MAGIC = b"PK\x03\x04"
_BYTECODE_MAGIC = b"ML\xefR"
# Where the flatbuffer's table of fields has the position of `mlir_module_serialized`.
_JAX_MODULE_SLOT = 30
# The first is in files from PyTorch 2.8 and later, and the second in older ones.
_TORCH_MEMBERS = ("archive_format", "serialized_exported_program.json")


def is_model(data: bytes) -> bool:
    """Whether the data is a serialized `jax.export` artifact or a `.pt2` file."""
    return framework_of(data) is not None


def framework_of(data: bytes) -> Framework | None:
    if data.startswith(ZIP_MAGIC):
        return "torch" if file_names_in_zip(data).intersection(_TORCH_MEMBERS) else None
    return "jax" if program_in_jax_export(data) is not None else None


def file_names_in_zip(data: bytes) -> set[str]:
    """Return the members' names without their folders, or none if the archive is damaged."""
    # This import is late because every client imports this module, and few read a zip.
    import zipfile

    try:
        names = zipfile.ZipFile(io.BytesIO(data)).namelist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError):
        return set()
    return {name.rpartition("/")[2] for name in names}


def program_in_jax_export(data: bytes) -> memoryview | None:
    """The flatbuffer has no identifier, so this looks for bytecode in the field for the program."""

    def number(form: str, position: int) -> int:
        return int(struct.unpack_from(form, data, position)[0])

    try:
        table = number("<I", 0)
        if (fields := table - number("<i", table)) < 0:
            return None
        field = table + number("<H", fields + _JAX_MODULE_SLOT)
        start = field + number("<I", field) + 4
        is_bytecode = data.startswith(_BYTECODE_MAGIC, start)
        return memoryview(data)[start : start + number("<I", start - 4)] if is_bytecode else None
    except struct.error:
        return None
