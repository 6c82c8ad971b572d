"""The file format of saved executables and cache entries. docs/compiling.md describes it."""

import json
import struct
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from xlaplug._base.files import replacing
from xlaplug._base.text import parse_json
from xlaplug._programs.dumps import other_files
from xlaplug._programs.models.formats import is_model
from xlaplug.errors import DataLossError, FailedPreconditionError, InvalidArgumentError

FORMAT_VERSION = 1
_MAGIC = b"\x89xlaplug"
# The magic bytes, the version, the sizes of the header and the payload, and the SHA-256 of both.
_PREFIX = struct.Struct("<8sIIQ32s")


def is_container(data: bytes) -> bool:
    return data.startswith(_MAGIC)


def pack(header: Mapping[str, Any], payload: bytes) -> bytes:
    text = json.dumps(header).encode()
    digest = _digest(text, payload)
    return _PREFIX.pack(_MAGIC, FORMAT_VERSION, len(text), len(payload), digest) + text + payload


def unpack(data: bytes) -> tuple[dict[str, Any], bytes]:
    if not is_container(data):
        other_files.check_content(data)
        if is_model(data):
            raise other_files.is_a_model()
        # The array's name is in the JSON header of a safetensors file.
        if data[8:9] == b"{" and b'"xlaplug.executable"' in data[: 1 << 24]:
            raise InvalidArgumentError(
                "This is a model's executable together with its weights.",
                hint="Pass it to `xlaplug run`, or pass the model's own file to client.load_model.",
            )
        raise InvalidArgumentError(
            "This is not an executable saved by xlaplug.",
            hint="Give a program to client.compile instead.",
        )
    if len(data) < _PREFIX.size:
        raise damage_error()
    _, version, header_size, payload_size, digest = _PREFIX.unpack_from(data)
    if version != FORMAT_VERSION:
        raise FailedPreconditionError(
            f"The executable is saved in format {version}, and this xlaplug reads format "
            f"{FORMAT_VERSION}.",
            hint="Upgrade xlaplug, or compile the program again.",
        )
    payload_start = _PREFIX.size + header_size
    text, payload = data[_PREFIX.size : payload_start], data[payload_start:]
    if (len(text), len(payload), _digest(text, payload)) != (header_size, payload_size, digest):
        raise damage_error()
    with suppress(ValueError):
        if isinstance(header := parse_json(text.decode()), dict):
            return header, payload
    raise damage_error()


def damage_error() -> DataLossError:
    return DataLossError(
        "The saved executable is damaged or truncated.",
        hint="Copy it again, or compile the program again.",
    )


def write_atomically(path: Path, data: bytes, mode: int = 0o666) -> None:
    with replacing() as replacement, replacement.open(path, mode) as file:
        file.write(data)


def _digest(text: bytes, payload: bytes) -> bytes:
    import hashlib

    digest = hashlib.sha256(text)
    digest.update(payload)
    return digest.digest()
