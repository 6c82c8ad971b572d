"""Follows glibc's dynamic loader on paper, and keeps what it would not tell."""

import os
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from xlaplug.checks import search_folders
from xlaplug.checks.elf import Elf, read_elf
from xlaplug.checks.interpreter import Interpreter


@dataclass(eq=False)
class LoadedLibrary:
    """`found_by` is path, LD_PRELOAD, RPATH, LD_LIBRARY_PATH, RUNPATH, cache or system."""

    name: str
    path: Path
    found_by: str
    needed_by: "LoadedLibrary | None" = field(default=None, repr=False)
    shadows: list[Path] = field(default_factory=list)

    @property
    def _elf(self) -> Elf:
        return read_elf(self.path)


@dataclass
class Absence:
    needed_by: list[LoadedLibrary]
    searched: list[str]
    foreign: list[Path]


class Loader:
    """One imagined process of the examined Python. Nothing is really loaded.

    `libraries` has what `load` brought in, in order.
    """

    def __init__(self, python: Interpreter) -> None:
        self.libraries: list[LoadedLibrary] = []
        self._python = python
        self._absent: dict[str, Absence] = {}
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
        # Every framework has loaded it before it comes to a plugin.
        self.load("libstdc++.so.6")
        self._at_start, self.libraries, self._absent = self.libraries, [], {}

    def load(
        self, name: str | os.PathLike[str], by: LoadedLibrary | None = None
    ) -> LoadedLibrary | None:
        """As `dlopen` would, called from `by`. None if there is no such library."""
        library = self.find(name, by)
        return self._add(library) if library else None

    def find(
        self, name: str | os.PathLike[str], by: LoadedLibrary | None = None
    ) -> LoadedLibrary | None:
        """Which file `load` would take."""
        name, by = os.fspath(name), by or self._program
        if known := self._by_name.get(name):
            return known
        hits: dict[str, tuple[Path, str]] = {}
        for path, step in self._candidates(name, by):
            # A library for another processor is passed over, but a damaged one ends the search.
            if os.path.isfile(path) and (step == "path" or self._fits(path)):
                hits.setdefault(os.path.realpath(path), (_tidy(path), step))
        if not hits:
            return None
        (real, (winner, step)), *losers = hits.items()
        shadows = [path for _, (path, _) in losers]
        return self._by_file.get(real) or LoadedLibrary(Path(name).name, winner, step, by, shadows)

    def _add(self, first: LoadedLibrary) -> LoadedLibrary:
        waiting = deque([first] if self._enter(first) else ())
        while waiting:
            holder = waiting.popleft()
            for name in holder._elf.needed if self._fits(holder.path) else ():
                if not (library := self.find(name, holder)):
                    self._note_absent(name, holder)
                    continue
                self._by_name.setdefault(name, library)
                if self._enter(library):
                    waiting.append(library)
        return first

    def _enter(self, library: LoadedLibrary) -> bool:
        if (real := os.path.realpath(library.path)) in self._by_file:
            return False
        self._by_file[real] = library
        self._by_name.setdefault(library._elf.soname or library.name, library)
        self.libraries.append(library)
        return True

    def _note_absent(self, name: str, holder: LoadedLibrary) -> None:
        tried = list(self._candidates(name, holder))
        folders = [str(_tidy(Path(path).parent)) for path, step in tried if step != "cache"]
        foreign = [Path(path) for path, _ in tried if os.path.isfile(path)]
        self._absent.setdefault(name, Absence([], folders, foreign)).needed_by.append(holder)

    def _fits(self, path: str | Path) -> bool:
        return read_elf(Path(path)).machine in ("", self._machine)

    def _candidates(self, name: str, by: LoadedLibrary) -> Iterator[tuple[str, str]]:
        if "/" in name:
            yield search_folders.expand(name, by.path), "path"
            return
        for folder, step in self._folders(by):
            yield os.path.join(folder, name), step
        for path in search_folders.cached_libraries().get(name, ()):
            yield path, "cache"
        for folder in search_folders.SYSTEM_FOLDERS:
            yield os.path.join(folder, name), "system"

    def _folders(self, by: LoadedLibrary) -> Iterator[tuple[str, str]]:
        # An RPATH serves all that a library brings in, unless the one that asks has a RUNPATH.
        ancestor = by if by._elf.runpath is None else None
        while ancestor:
            for entry in ancestor._elf.rpath if ancestor._elf.runpath is None else ():
                yield search_folders.expand(entry, ancestor.path), "RPATH"
            ancestor = ancestor.needed_by
        for entry in search_folders.library_path_entries():
            yield entry, "LD_LIBRARY_PATH"
        for entry in by._elf.runpath or ():
            yield search_folders.expand(entry, by.path), "RUNPATH"


def _tidy(path: str | Path) -> Path:
    """Without "..", unless a link makes that another place."""
    plain = os.path.abspath(path)
    same = os.path.realpath(plain) == os.path.realpath(path)
    return Path(plain if same else os.path.realpath(path))
