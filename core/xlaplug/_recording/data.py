"""The files of a recording that are named by the digest of their content."""

import hashlib
import math
import os
import re
import stat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xlaplug import errors
from xlaplug._programs.array_type import ArrayType
from xlaplug._recording.folder import DATA, RECORD_AGAIN, unreadable

_DIGEST = re.compile("[0-9a-f]{64}")


def digest_of(data: bytes) -> str:
    return hashlib.blake2b(data, digest_size=32).hexdigest()


def _size_of(folder: Path, digest: str) -> int | None:
    try:
        found = os.stat(folder / DATA / digest) if _DIGEST.fullmatch(digest) else None
    except OSError:
        return None
    return found.st_size if found and stat.S_ISREG(found.st_mode) else None


def read_data(folder: Path, digest: str, limit: int) -> bytes:
    path = folder / DATA / digest
    if (size := _size_of(folder, digest)) is None:
        raise errors.DataLossError(f"{path!s:.1000} is missing.", hint=RECORD_AGAIN)
    if size > limit:
        raise errors.DataLossError(f"{path} has more than {limit:,} bytes.", hint=RECORD_AGAIN)
    try:
        data = path.read_bytes()
    except OSError as failure:
        raise unreadable(path, failure) from None
    except MemoryError:
        raise errors.ResourceExhaustedError(
            f"{path} does not fit in memory.", hint="Use a larger machine."
        ) from None
    if digest_of(data) != digest:
        raise errors.DataLossError(f"{path} is damaged.", hint=RECORD_AGAIN)
    return data


class StoredArray(NamedTuple):
    type: ArrayType
    minor_to_major: tuple[int, ...]
    digest: str

    @property
    def size(self) -> int:
        return math.prod(self.type.shape) * self.type.dtype.itemsize

    def is_present(self, folder: Path) -> bool:
        """Check the file's size alone, since its content is checked when it is loaded."""
        return _size_of(folder, self.digest) == self.size

    def load(self, folder: Path) -> NDArray[Any]:
        """Return a read-only array in row-major order."""
        flat = np.frombuffer(read_data(folder, self.digest, self.size), self.type.dtype)
        order = self.minor_to_major[::-1]
        stored = flat.reshape([self.type.shape[axis] for axis in order])
        array = np.asarray(
            stored.transpose(sorted(range(len(order)), key=order.__getitem__)), order="C"
        )
        array.flags.writeable = False
        return array
