"""Reads and writes .npz and safetensors files, which hold several arrays with names."""

import io
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from xlaplug._base import files
from xlaplug._programs import archives, npy_files
from xlaplug._programs.array_type import BY_XLA_NUMBER, ArrayType
from xlaplug.errors import InvalidArgumentError, UnimplementedError

Arrays: TypeAlias = Mapping[str, NDArray[Any]]

_SAVE_AGAIN = "Save the arrays with numpy.save, numpy.savez or safetensors."


class Input(NamedTuple):
    """One input as the user gave it. `name` is the part before the equals sign in NAME=FILE."""

    path: str
    name: str = ""
    # A file has either one array or several with names. A value from Python has no path.
    value: object = None
    arrays: Arrays | None = None


def read_input(given: object) -> Input:
    if not isinstance(given, str | os.PathLike):
        return Input("", value=given)
    name, path = "", os.fspath(given)
    if isinstance(given, str) and not os.path.lexists(files.as_stored(files.checked_path(path))):
        before, _, after = path.partition("=")
        if before.strip() and after:
            name, path = before.strip(), after
    found = parse(files.read_bytes(path), path)
    return Input(path, name, arrays=found) if isinstance(found, dict) else Input(path, name, found)


def parse(data: bytes, path: str) -> NDArray[Any] | dict[str, NDArray[Any]]:
    """The content decides the format, because a pipe has no suffix. Nothing is unpickled."""
    if npy_files.is_npy(data):
        return npy_files.parse(data, path)
    if is_safetensors(data):
        return parse_safetensors(data, path)
    if data.startswith(b"PK"):
        return _parse_npz(data, path)
    hint = _SAVE_AGAIN
    if path.endswith(".index.json"):
        hint = "Name all the .safetensors files that it lists."
    raise InvalidArgumentError(f"{path} is not an .npy, .npz or safetensors file.", hint=hint)


def is_safetensors(data: bytes) -> bool:
    """The format begins with the size of its header, which is a JSON object."""
    return data[4:9] == b"\0\0\0\0{"


def parse_safetensors(data: bytes, path: str) -> dict[str, NDArray[Any]]:
    library = import_module("safetensors")
    try:
        # The library's own NumPy reader lacks bfloat16 and float8.
        tensors = dict(library.deserialize(data))
    except library.SafetensorError as failure:
        raise InvalidArgumentError(
            f"Cannot read {path}: {str(failure)[:300]}.", hint="Copy or save it again."
        ) from None
    arrays, names = {}, {code: name for name, code in _safetensors_codes().items()}
    for key, tensor in sorted(tensors.items()):
        if tensor["dtype"] not in names:
            raise UnimplementedError(
                f"{key} in {path} has the packed type {tensor['dtype']}.",
                hint="Save it with numpy.save, as the matching type of ml_dtypes.",
            )
        dtype = ArrayType(names[tensor["dtype"]], ()).dtype
        try:
            arrays[key] = np.frombuffer(tensor["data"], dtype).reshape(tensor["shape"])
        except ValueError as failure:
            raise InvalidArgumentError(
                f"Cannot read {key} in {path}: {failure}.", hint="Copy or save it again."
            ) from None
    return arrays


def _parse_npz(data: bytes, path: str) -> dict[str, NDArray[Any]]:
    # numpy.load would refuse float8_e5m2, and would return a member that is no array as bytes.
    with archives.opened(data, path) as archive:
        listed = [x for x in archive.infolist() if not x.is_dir()]
        arrays = (x for x in listed if x.filename.endswith(".npy"))
        members = [(x.filename, archives.read_member(archive, x)) for x in arrays]
    if others := [x.filename for x in listed if not x.filename.endswith(".npy")]:
        if any(name.endswith(".pkl") for name in others):
            raise InvalidArgumentError(
                f"{path} is a pickle from torch.save, which could run code if it were opened.",
                hint="Save the tensors with safetensors.torch.save_file.",
            )
        raise InvalidArgumentError(f"{others[0]} in {path} is not an array.", hint=_SAVE_AGAIN)
    if len(dict(members)) < len(members):
        raise InvalidArgumentError(f"{path} has two arrays with one name.", hint=_SAVE_AGAIN)
    return {name[:-4]: npy_files.parse(x, f"{name[:-4]} in {path}") for name, x in members}


def is_archive(target: Path) -> bool:
    """Whether this names one file for all results."""
    return target.suffix.lower() in (".npz", ".safetensors") and not os.path.isdir(target)


def write_archive(target: Path, arrays: Arrays) -> None:
    with npy_files.writing_results(target.parent) as replacement:
        if target.suffix.lower() == ".npz":
            # A stream is open for appending, so the archive could not go back to its headers.
            _write_npz(content := io.BytesIO(), arrays)
            data: bytes | memoryview = content.getbuffer()
        else:
            data = to_safetensors(arrays, hint="Save the results as an .npz file.")
        with replacement.open(target) as file:
            file.write(data)


def _write_npz(file: IO[bytes], arrays: Arrays) -> None:
    # numpy.savez takes the names as keywords, so it cannot save one that is called "file".
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy_files.save(member, array)


def to_safetensors(arrays: Arrays, hint: str) -> bytes:
    for name, array in arrays.items():
        if array.dtype.name not in _safetensors_codes():
            raise UnimplementedError(
                f"{name} is {array.dtype.name}, which safetensors cannot hold.", hint=hint
            )
    # The library writes an array's memory as it lies, whatever its strides are.
    dense = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return bytes(import_module("safetensors.numpy").save(dense))


@cache
def _safetensors_codes() -> dict[str, str]:
    """Ask the library for its name of each element type, such as BF16."""
    library, codes = import_module("safetensors"), {}
    for name in BY_XLA_NUMBER.values():
        with suppress(library.SafetensorError):
            codes[name] = library.TensorSpec(dtype=name, shape=[0], data_ptr=0, data_len=0).dtype
    return codes
