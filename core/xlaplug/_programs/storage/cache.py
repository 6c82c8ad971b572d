"""A folder of compiled programs. If the cache fails, the program is compiled again."""

import os
import re
import stat
import time
import warnings
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from xlaplug._base.escaping import printable
from xlaplug._base.files import checked_path, write_hint
from xlaplug._base.numbers import parse_size
from xlaplug._base.text import setting, short_repr
from xlaplug._programs.storage import container
from xlaplug.errors import Error, InvalidArgumentError

_SIZE_VARIABLE = "XLAPLUG_CACHE_SIZE"
_ABANDONED_AFTER_SECONDS = 3600


class CompileCache:
    """The location and size of a compile cache. Pass it to `Client.compile` as `cache`.

    An entry's key covers the program, every compile and create option, `XLA_FLAGS` and the plugin's
    other flag variables, the devices and their memory limit, the processor's features, the
    library's SHA-256 and xlaplug's version. For a tool that the plugin runs, such as ptxas, it
    covers only the tool's folder.

    Entries are machine code, so they are kept in a private subfolder, and are not used if others
    can access it. They are checksummed and written atomically. If one is damaged or removed, the
    program is compiled again. If the cache cannot be written, xlaplug warns.

    Args:
        folder: The default is `XLAPLUG_CACHE_DIR`, or else `xlaplug` in `XDG_CACHE_HOME` or in
            `~/.cache`.
        size: A number of bytes, or text such as "500MB". The default is `XLAPLUG_CACHE_SIZE`, or
            else 2 GiB. Beyond it, the least recently used entries are removed.

    Raises:
        InvalidArgumentError: The folder is not a valid path, or the size is not a valid size.
    """

    def __init__(
        self, folder: str | os.PathLike[str] | None = None, size: int | str | None = None
    ) -> None:
        if folder is None:
            home = Path(setting("XDG_CACHE_HOME") or "~/.cache")
            folder = setting("XLAPLUG_CACHE_DIR") or home / "xlaplug"
        if not isinstance(folder, str | os.PathLike) or not re.fullmatch(r"[^\0]+", str(folder)):
            raise InvalidArgumentError(
                f"The cache is {short_repr(folder)}.",
                hint="Give True, False, a folder or a CompileCache.",
            )
        self._root = Path(os.path.abspath(checked_path(folder)))
        if size is None:
            self._size = parse_size(
                _SIZE_VARIABLE, setting(_SIZE_VARIABLE) or "2GiB", _SIZE_VARIABLE
            )
        else:
            text = short_repr(size) if isinstance(size, int) else str(size)
            self._size = parse_size("The cache size", text)

    @property
    def folder(self) -> Path:
        """The private subfolder that holds this user's entries."""
        return self._root / f"compiled-{os.geteuid()}"

    @property
    def size(self) -> int:
        """The maximum total size of the entries, in bytes."""
        return self._size

    def _get(self, key: str) -> tuple[dict[str, Any], bytes] | None:
        path = self.folder / f"{key}.entry"
        try:
            self._check_private()
            header, payload = container.unpack(path.read_bytes())
        except (OSError, Error):
            return None
        with suppress(OSError):
            os.utime(path)
        return (header, payload) if header.get("key") == key else None

    def _put(self, key: str, header: Mapping[str, Any], payload: bytes) -> None:
        data = container.pack({**header, "key": key}, payload)
        if len(data) > self._size:
            self._warn(f"The program has {len(data)} bytes, and the cache's size is {self._size}.")
            return
        try:
            for folder in (self._root, self.folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            self._check_private()
            container.write_atomically(self.folder / f"{key}.entry", data, 0o600)
            self._evict()
        except OSError as failure:
            hint = write_hint(failure, "choose another folder with XLAPLUG_CACHE_DIR or `cache`")
            self._warn(f"{failure.strerror or failure}. {hint}")

    def _check_private(self) -> None:
        """An entry is machine code, so anyone who can write one can run code as this user."""
        status = self.folder.lstat()
        is_own_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
        if not is_own_folder or status.st_mode & 0o077:
            raise PermissionError("The folder is not private to this user, so remove it")

    def _evict(self) -> None:
        """Remove the least recently used entries. Other processes may be doing the same."""
        entries = []
        abandoned_before = time.time() - _ABANDONED_AFTER_SECONDS
        for path in self.folder.iterdir():
            with suppress(FileNotFoundError):
                status = path.stat()
                if path.suffix == ".entry":
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif path.suffix == ".partial" and status.st_mtime < abandoned_before:
                    path.unlink()
        kept = 0
        for _, size, path in sorted(entries, reverse=True):
            kept += size
            if kept > self._size:
                path.unlink(missing_ok=True)

    def _warn(self, reason: str) -> None:
        warnings.warn(
            printable(
                f"The program was not stored in the compile cache {self.folder}, so it will be "
                f"compiled again next time. {reason}"
            ),
            stacklevel=1,
        )

    def __repr__(self) -> str:
        return f"CompileCache({str(self._root)!r}, size={self._size})"


CacheSpec: TypeAlias = CompileCache | str | os.PathLike[str] | bool | None


def cache_for(spec: CacheSpec) -> CompileCache | None:
    if spec is None:
        spec = setting("XLAPLUG_CACHE_DIR") is not None
    if isinstance(spec, bool):
        return CompileCache() if spec else None
    return spec if isinstance(spec, CompileCache) else CompileCache(spec)
