"""Tells one build of a plugin's library from another. Most have no build id, so it is hashed."""

import hashlib
import os

from xlaplug.errors import FailedPreconditionError
from xlaplug.storage.cache import CompileCache


class Build:
    """A library as it was when it was loaded."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._loaded = os.stat(path)
        self._digest: str | None = None
        # Equal stamps mean the same file, untouched, which saves reading hundreds of megabytes.
        identity = (path, self._loaded.st_ctime_ns, _contents_of(self._loaded))
        self.stamp = hashlib.sha256(ascii(identity).encode()).hexdigest()

    def digest(self, cache: CompileCache | None = None) -> str:
        remembered = cache and cache._get(self.stamp)
        if self._digest is None:
            self._digest = remembered[1].decode(errors="replace") if remembered else self._hash()
        if cache and not remembered:
            cache._put(self.stamp, {}, self._digest.encode())
        return self._digest

    def _hash(self) -> str:
        try:
            with open(self._path, "rb") as file:
                if _contents_of(os.fstat(file.fileno())) == _contents_of(self._loaded):
                    return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError:
            pass
        raise FailedPreconditionError(
            f"{self._path} was replaced or removed after it was loaded, so its build is unknown.",
            hint="Start the program again.",
        )


def _contents_of(file: os.stat_result) -> tuple[int, ...]:
    return file.st_ino, file.st_size, file.st_mtime_ns
