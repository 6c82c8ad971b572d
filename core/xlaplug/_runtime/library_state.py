"""What this process knows about each plugin library. A library is never unloaded."""

import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TypeAlias

from xlaplug import _native
from xlaplug._base.log import logger
from xlaplug._discovery.choice import Choice
from xlaplug._programs.storage.builds import Build
from xlaplug._runtime import time_limits

# The names and values of the flag variables that are set.
FlagValues: TypeAlias = tuple[tuple[str, str], ...]


class LibraryState:
    """The state of one library. It exists before the load, because the flags are checked first."""

    build: Build

    def __init__(self) -> None:
        self.native: _native.Library | None = None
        # The plugin for which this process was last prepared. A Python backend is found by it.
        self.prepared_for: Choice | None = None
        # A library reads its flags once, at some time between its load and its first compile.
        self.has_read_flags = False
        self.seen_flags: list[FlagValues] = []
        self.accepted_flags: set[FlagValues] = set()
        self._time_limits: list[str] = []
        # The values that the first client gave to `DevicePlugin.process_wide_options`.
        self.process_wide_options: dict[str, object] = {}
        # The library keeps each handler's address, so the object that owns it is kept here.
        self.ffi_handlers: dict[str, tuple[int, object]] = {}

    def load(self, path: Path) -> _native.Library:
        before = time_limits.loaded_libraries()
        native = _native.load_library(os.fsencode(path))
        if self.native is None:
            # A library that returns another library's table also has that library's handlers.
            aliases = (x.ffi_handlers for x in list(_states.values()) if x.native is native)
            self.ffi_handlers = next(aliases, self.ffi_handlers)
            self.build, self.native = Build(os.path.realpath(path)), native
            logger.debug("Loaded %s, which has PJRT API %d.%d.", path, *native.api_version)
            # A library may only forward to another, which it has then loaded.
            brought = time_limits.loaded_libraries() - before
            self._time_limits = time_limits.limits_in(brought | {os.path.realpath(path)})
        return native

    def reading_flags(self) -> AbstractContextManager[None]:
        """Enclose each call in which the library may read its flags."""
        return time_limits.lifted(() if self.has_read_flags else self._time_limits)


_states: dict[str, LibraryState] = {}


def state_of(library: Path) -> LibraryState:
    return _states.setdefault(os.path.realpath(library), LibraryState())
