"""Reads and writes .npy files, a format that has no name for ml_dtypes' types."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from xlaplug.programs.array_type import ArrayType


def read_array(path: Path) -> NDArray[Any]:
    try:
        data = path.read_bytes()
    except OSError as failure:
        raise NotFoundError(f"Cannot read {path}: {failure.strerror}. Check the path.") from None
    if not data.startswith(np.lib.format.MAGIC_PREFIX):
        kind = "an .npz archive" if data.startswith(b"PK") else "not an .npy file"
        raise InvalidArgumentError(f"{path} is {kind}. Save each input with numpy.save.")
    # NumPy writes float8_e5m2 as a one-byte float, which it then refuses to read.
    if b"'descr': '<f1'" in data[:32]:
        data = data.replace(b"'<f1'", b"'|V1'", 1)
    try:
        return np.lib.format.read_array(io.BytesIO(data), allow_pickle=False)
    except Exception as failure:
        raise InvalidArgumentError(
            f"Cannot read {path}: {failure}. Save an array of numbers again with numpy.save."
        ) from None


def restore_dtype(array: NDArray[Any], wanted: ArrayType | None) -> NDArray[Any]:
    """numpy.save stores bfloat16 and its kin as raw bytes; the parameter says what they were."""
    is_raw = array.dtype.kind == "V" and array.dtype.names is None
    if (
        is_raw
        and wanted
        and _lacks_npy_name(wanted.dtype)
        and wanted.dtype.itemsize == array.itemsize
    ):
        return array.view(wanted.dtype)
    return array


def output_paths(target: Path, count: int) -> list[Path]:
    """`target` is a folder, or the .npy file for a program's only result."""
    if target.suffix != ".npy" or target.is_dir():
        return [target / f"output_{index}.npy" for index in range(count)]
    if count == 1:
        return [target]
    return [target.with_stem(f"{target.stem}_{index}") for index in range(count)]


def write_arrays(paths: Sequence[Path], arrays: Sequence[NDArray[Any]]) -> None:
    """No earlier file is replaced until every new one is whole."""
    partials = [path.with_name(f".{path.name}.{os.getpid()}.partial") for path in paths]
    try:
        for partial, array in zip(partials, arrays, strict=True):
            partial.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                raw = _lacks_npy_name(array.dtype)
                np.save(file, array.view(f"V{array.itemsize}") if raw else array)
        for partial, path in zip(partials, paths, strict=True):
            partial.replace(path)
    except OSError as failure:
        for partial in filter(os.path.exists, partials):
            partial.unlink()
        raise FailedPreconditionError(
            f"Cannot write the results to {paths[0].parent}: {failure.strerror or failure}. Choose "
            "another place with --output."
        ) from None


def _lacks_npy_name(dtype: np.dtype[Any]) -> bool:
    return not hasattr(np, dtype.name)
