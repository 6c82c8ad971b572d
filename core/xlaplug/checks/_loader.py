"""Simulates glibc's library search, and records shadowed copies and missing libraries."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from xlaplug._base.elf import Elf, read_elf
from xlaplug.checks import _search_folders
from xlaplug.checks._interpreter import Interpreter


@dataclass(eq=False)
class LoadedLibrary:
    """The file that the dynamic loader picks for a library's name.

    Attributes:
        name: The name that was asked for, without a folder.
        path: The file.
        found_by: The step of the search that found it: "path", "LD_PRELOAD", "RPATH",
            "LD_LIBRARY_PATH", "RUNPATH", "cache" or "system".
        needed_by: The library or program that asked for it.
        shadows: The other copies, which come later in the search.
    """

    name: str
    path: Path
    found_by: str
    needed_by: "LoadedLibrary | None" = field(default=None, repr=False)
    shadows: list[Path] = field(default_factory=list)

    @property
    def _elf(self) -> Elf:
        return read_elf(self.path)


@dataclass
class MissingLibrary:
    needed_by: list[LoadedLibrary]
    searched: list[str]
    wrong_processor: list[Path]


class Loader:
    """Simulates glibc's loader in one process of the examined Python, and loads nothing.

    `Checkup.loader` makes one.

    Attributes:
        libraries: What `load` has added, in order.
    """

    def __init__(self, python: Interpreter) -> None:
        self.libraries: list[LoadedLibrary] = []
        self._was_observed = False
        self._missing: dict[str, MissingLibrary] = {}
        self._by_name: dict[str, LoadedLibrary] = {}
        self._by_file: dict[str, LoadedLibrary] = {}
        executable = Path(os.path.realpath(python.executable))
        # An interpreter may be a shell script that starts the real one.
        if read_elf(executable).damage:
            executable = Path("/proc/self/exe").resolve()
        self._program = LoadedLibrary(executable.name, executable, "path")
        self._machine = self._program._elf.machine
        for name in re.findall(r"[^: ]+", os.environ.get("LD_PRELOAD", "")):
            if preloaded := self.load(name):
                preloaded.found_by = "LD_PRELOAD"
        self._add(self._program)
        # Every framework loads this before it loads a plugin.
        self.load("libstdc++.so.6")
        self._loaded_at_start, self.libraries, self._missing = self.libraries, [], {}

    def load(
        self, name: str | os.PathLike[str], by: LoadedLibrary | None = None
    ) -> LoadedLibrary | None:
        """Add the library `name` with its dependencies, as if `by` (or Python) called `dlopen`.

        Return the library, or None if it is not found.
        """
        library = self.find(name, by)
        return library and self._add(library)

    def find(
        self, name: str | os.PathLike[str], by: LoadedLibrary | None = None
    ) -> LoadedLibrary | None:
        """Return what `load(name, by)` would return, without adding anything to the process."""
        name, by = os.fspath(name), by or self._program
        if known := self._by_name.get(name):
            return known
        hits: dict[str, tuple[Path, str]] = {}
        for path, step in self._candidates(name, by):
            # glibc skips a library for another processor, but stops at a damaged one.
            if os.path.isfile(path) and (step == "path" or self._matches_processor(path)):
                hits.setdefault(os.path.realpath(path), (_normalize(path), step))
        if not hits:
            return None
        (real, (first, step)), *others = hits.items()
        shadows = [path for _, (path, _) in others]
        return self._by_file.get(real) or LoadedLibrary(Path(name).name, first, step, by, shadows)

    def _assume_loaded(self, mapped: Sequence[str], opened: Sequence[str]) -> None:
        """Start from a real process, which has `mapped` in memory after it opened `opened`."""
        if not mapped:
            return
        preloaded = [x for x in self._loaded_at_start if x.found_by == "LD_PRELOAD"]
        self._by_name, self._by_file = {}, {}
        for library in (*preloaded, self._program):
            self._register(library)
        users = [LoadedLibrary(Path(x).name, Path(x), "path") for x in (*opened, *mapped)]
        for path in map(Path, filter(os.path.isfile, mapped)):
            name = read_elf(path).soname or path.name
            user = next((x for x in users if name in x._elf.needed), None)
            found = self.find(name, user)
            if found and found.path.samefile(path):
                found.needed_by = user
            else:
                found = LoadedLibrary(name, path, "path", user)
            self._register(found)
        self._loaded_at_start, self.libraries = self.libraries, []
        self._was_observed = True

    def _at(self, path: str | Path) -> LoadedLibrary:
        """Return the library that the real loader named by its path."""
        known = self._by_file.get(os.path.realpath(path))
        return known or LoadedLibrary(Path(path).name, _normalize(path), "path")

    def _add(self, first: LoadedLibrary) -> LoadedLibrary:
        queue = deque([first] if self._register(first) else ())
        while queue:
            parent = queue.popleft()
            for name in parent._elf.needed if self._matches_processor(parent.path) else ():
                if not (library := self.find(name, parent)):
                    self._record_missing(name, parent)
                    continue
                self._by_name.setdefault(name, library)
                if self._register(library):
                    queue.append(library)
        return first

    def _register(self, library: LoadedLibrary) -> bool:
        if (real := os.path.realpath(library.path)) in self._by_file:
            return False
        self._by_file[real] = library
        self._by_name.setdefault(library._elf.soname or library.name, library)
        self.libraries.append(library)
        return True

    def _record_missing(self, name: str, parent: LoadedLibrary) -> None:
        tried = list(self._candidates(name, parent))
        folders = [str(_normalize(Path(path).parent)) for path, step in tried if step != "cache"]
        present = [Path(path) for path, _ in tried if os.path.isfile(path)]
        missing = self._missing.setdefault(name, MissingLibrary([], folders, present))
        missing.needed_by.append(parent)

    def _matches_processor(self, path: str | Path) -> bool:
        return read_elf(Path(path)).machine in ("", self._machine)

    def _candidates(self, name: str, by: LoadedLibrary) -> Iterator[tuple[str, str]]:
        if "/" in name:
            yield _search_folders.expand(name, by.path), "path"
            return
        for folder, step in self._folders(by):
            yield os.path.join(folder, name), step
        for path in _search_folders.cached_libraries().get(name, ()):
            yield path, "cache"
        for folder in _search_folders.SYSTEM_FOLDERS:
            yield os.path.join(folder, name), "system"

    def _folders(self, by: LoadedLibrary) -> Iterator[tuple[str, str]]:
        # Dependencies inherit an RPATH, unless the library that asks has a RUNPATH.
        ancestor = by if by._elf.runpath is None else None
        while ancestor:
            for entry in ancestor._elf.rpath if ancestor._elf.runpath is None else ():
                yield _search_folders.expand(entry, ancestor.path), "RPATH"
            ancestor = ancestor.needed_by
        for entry in _search_folders.library_path_entries():
            yield entry, "LD_LIBRARY_PATH"
        for entry in by._elf.runpath or ():
            yield _search_folders.expand(entry, by.path), "RUNPATH"


def _normalize(path: str | Path) -> Path:
    """Remove ".." from `path`, and resolve its links only if the result is another file."""
    plain = os.path.abspath(path)
    same = os.path.realpath(plain) == os.path.realpath(path)
    return Path(plain if same else os.path.realpath(path))
