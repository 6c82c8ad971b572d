"""Reads and writes .npy files. That format has no names for the types of ml_dtypes."""

import glob
import io
import math
import os
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from xlaplug._base import files
from xlaplug._base.text import short_repr
from xlaplug._programs.array_type import ArrayType, module_of
from xlaplug.errors import FailedPreconditionError, InvalidArgumentError

_SAVE_AGAIN = "Save an array of numbers again with numpy.save."
_PICKLED = (
    "NumPy pickles a dict or a ragged list. Save each array of numbers under its own path, as in "
    'numpy.savez(file, **{"params.w": w}).'
)


def is_npy(data: bytes) -> bool:
    return data.startswith(np.lib.format.MAGIC_PREFIX)


def parse(data: bytes, path: str) -> NDArray[Any]:
    """`path` is how messages refer to the data."""
    # NumPy writes float8_e5m2 as a one-byte float, which it then refuses to read.
    if b"'descr': '<f1'" in data[:32]:
        data = data.replace(b"'<f1'", b"'|V1'", 1)
    stream = io.BytesIO(data)
    try:
        _check_length(data)
        array = np.lib.format.read_array(stream, allow_pickle=False)
    except Exception as failure:
        raise InvalidArgumentError(
            f"Cannot read {path}: {str(failure)[:300]}.",
            hint=_PICKLED if b"'descr': '|O'" in data[:32] else _SAVE_AGAIN,
        ) from None
    if extra := len(data) - stream.tell():
        warnings.warn(
            f"{path} has {extra} more bytes after its array, which were not used. Save each input "
            "to a file of its own.",
            stacklevel=1,
        )
    return array


def _check_length(data: bytes) -> None:
    """NumPy allocates what the header states before it finds that the data is missing."""
    stream, npy = io.BytesIO(data), np.lib.format
    is_first = npy.read_magic(stream) == (1, 0)
    # Format 3 differs from 2 only in the encoding of its fields' names.
    shape, _, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
    if not dtype.hasobject and math.prod(shape) * dtype.itemsize > len(data) - stream.tell():
        raise ValueError(f"it has too few bytes for the shape {short_repr(shape)}")


def restore_dtype(path: str, array: NDArray[Any], expected: ArrayType | None) -> NDArray[Any]:
    """Give raw bytes the parameter's dtype. numpy.save stores types such as bfloat16 that way."""
    if array.dtype.kind != "V" or array.dtype.names or expected is None:
        return array
    if not _lacks_npy_name(expected.dtype) or expected.dtype.itemsize != array.itemsize:
        raise InvalidArgumentError(
            f"{path} holds raw {array.itemsize}-byte values, which is how NumPy saves the types of "
            f"ml_dtypes, but the program takes {expected}.",
            hint=f"Save it as {expected.dtype_name}.",
        )
    return array.view(expected.dtype)


def warn_of_glob_order(paths: Sequence[str]) -> None:
    """A shell sorts x_10.npy before x_2.npy, which would silently swap arrays of one shape."""
    numbered = [re.fullmatch(r"(.*?)(\d{1,9})\.npy", path) for path in paths]
    for this, following in pairwise(numbered):
        if not (this and following and this[1] == following[1]):
            continue
        if this[0] < following[0] and int(this[2]) > int(following[2]):
            warnings.warn(
                f"{this[0]} is passed before {following[0]}, as a shell sorts them. If that is "
                "not intended, pad the numbers with zeros or list the files in order.",
                stacklevel=1,
            )
            return


def check_target(target: Path) -> None:
    if target.suffix != ".npy" and files.is_stream(target) and not target.is_dir():
        raise InvalidArgumentError(
            f"Cannot write the results to {target}, because it is not a folder.",
            hint="Name a folder or an .npy file, which may be a named pipe.",
        )


def output_paths(target: Path, count: int) -> list[Path]:
    """Name the result files in a folder or after an .npy file, with numbers that sort in order."""
    if target.suffix != ".npy" or os.path.isdir(target):
        target /= "output.npy"
    elif count == 1:
        return [target]
    elif count and files.is_stream(target):
        raise InvalidArgumentError(
            f"The program has {count} results, but the stream {target} can take only one.",
            hint="Name a folder with --output.",
        )
    digits = len(str(count - 1))
    paths = [target.with_stem(f"{target.stem}_{index:0{digits}}") for index in range(count)]
    similar = glob.glob(f"{glob.escape(str(target.with_suffix('')))}_[0-9]*.npy")
    if stale := set(map(Path, similar)) - set(paths):
        warnings.warn(f"{min(stale)} is not from this run, and was left as it is.", stacklevel=1)
    return paths


def write_arrays(paths: Sequence[Path], arrays: Sequence[NDArray[Any]]) -> None:
    """Write all the files, and replace no existing file until all new ones are complete."""
    with writing_results(paths[0].parent) as replacement:
        for path, array in zip(paths, arrays, strict=True):
            with replacement.open(path) as file:
                save(file, array)


@contextmanager
def writing_results(folder: Path) -> Iterator[files.Replacement]:
    try:
        with files.replacing([folder]) as replacement:
            yield replacement
    except OSError as failure:
        place = failure.filename2 or folder
        raise FailedPreconditionError(
            f"Cannot write the results to {place}: {failure.strerror or failure}.",
            hint=files.write_hint(failure, "choose another place with --output"),
        ) from None


def save(file: IO[bytes], array: NDArray[Any]) -> None:
    # Given a real file, NumPy writes through C and loses the cause of a failure.
    writer = SimpleNamespace(write=file.write)
    np.save(writer, array.view(f"V{array.itemsize}") if _lacks_npy_name(array.dtype) else array)


def _lacks_npy_name(dtype: np.dtype[Any]) -> bool:
    return module_of(dtype.name) is not np
