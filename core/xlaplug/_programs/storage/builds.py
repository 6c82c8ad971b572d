"""Identifies the build of a plugin's library by its hash, because most have no build id."""

import os
from contextlib import suppress
from functools import cached_property

from xlaplug._programs.storage.cache import CompileCache
from xlaplug.errors import FailedPreconditionError


class Build:
    """The identity of a library file at the time when it was loaded."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._stat = os.stat(path)
        self._digest: str | None = None

    @cached_property
    def stamp(self) -> str:
        """Equal stamps mean that the file is unchanged, so its megabytes need no hashing."""
        import hashlib

        identity = (self._path, self._stat.st_ctime_ns, _file_version(self._stat))
        return hashlib.sha256(ascii(identity).encode()).hexdigest()

    def digest(self, cache: CompileCache | None = None) -> str:
        """Return the library's SHA-256. A cache keeps it for other processes."""
        cached = cache and cache._get(self.stamp)
        if self._digest is None:
            self._digest = cached[1].decode(errors="replace") if cached else self._hash()
        if cache and not cached:
            cache._put(self.stamp, {}, self._digest.encode())
        return self._digest

    def _hash(self) -> str:
        import hashlib

        with suppress(OSError), open(self._path, "rb") as file:
            if _file_version(os.fstat(file.fileno())) == _file_version(self._stat):
                return hashlib.file_digest(file, "sha256").hexdigest()
        raise FailedPreconditionError(
            f"{self._path} was replaced or removed after it was loaded, so its build is unknown.",
            hint="Start the program again.",
        )


def _file_version(file: os.stat_result) -> tuple[int, ...]:
    return file.st_ino, file.st_size, file.st_mtime_ns
