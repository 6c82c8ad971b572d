"""Explains why the libraries of a `Loader` would fail to load."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from xlaplug._base.elf import Elf, demangle, read_elf
from xlaplug.checks import _search_folders, shell
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._installer import Installer
from xlaplug.checks._loader import LoadedLibrary, Loader
from xlaplug.checks._packages import Packages


class Linking:
    def __init__(self, loader: Loader, packages: Packages, subject: str = "the plugin") -> None:
        self._loader = loader
        self._subject = subject
        self._packages = packages

    def faults(self) -> list[Finding]:
        faults = [*self._unusable(), *self._missing(), *self._too_old()]
        # A missing or old library always leaves symbols undefined, so those are not reported.
        return faults or list(self._undefined())

    def near(self, name: str) -> list[Path]:
        """Return the files on disk that are the library `name` or another version of it."""
        python = self._packages.python
        beside = [str(folder) for x in self._loader.libraries[:1] for folder in x.path.parents[:2]]
        # A virtual environment has only a link to Python, whose own libraries stay where it is.
        prefixes = (python.prefix, str(self._loader._program.path.parent.parent))
        roots = (*beside, *_search_folders.library_path_entries(), *python.path, *prefixes)
        found = _search_folders.libraries_on_disk(roots).get(_search_folders.stem_of(name), [])
        # A virtual environment's lib64 is a link to its lib.
        distinct: dict[Path, Path] = {}
        for path in filter(os.path.isfile, found):
            distinct.setdefault(path.parent.resolve() / path.name, path)
        return list(distinct.values())

    def _unusable(self) -> Iterator[Finding]:
        for library in self._loader.libraries:
            elf = library._elf
            if not elf.damage and self._loader._matches_processor(library.path):
                continue
            command = ""
            if owner := self._packages.owner_of(library.path):
                command = Installer(self._packages, owner).reinstall(owner)
            elif library.found_by == "LD_LIBRARY_PATH" and library.shadows:
                command = _prefer(library.shadows[0], library)
            if elf.damage:
                kind, problem = "library-corrupt", f"cannot be loaded: {elf.damage}"
                fix = "Reinstall it, or download it again."
            else:
                kind = "library-wrong-processor"
                problem = f"is built for {elf.machine}, and this Python for {self._loader._machine}"
                fix = f"Install its build for {self._loader._machine}."
            yield _load_error(kind, f"{library.path} {problem}.", fix, command)

    def _missing(self) -> Iterator[Finding]:
        if not (missing := self._loader._missing):
            return
        lines, exact = [], []
        searched: dict[str, None] = {}
        for name, entry in missing.items():
            near = [path for path in self.near(name) if self._is_usable(path)]
            same = [path for path in near if path.name == name]
            exact += same[:1]
            line = f"  {name}, needed by {some_of(parent.name for parent in entry.needed_by)}"
            if near:
                line += f"; on disk: {some_of(same or near, 3)}"
            for path in entry.wrong_processor[:1]:
                line += f"; {path} is for {read_elf(path).machine}"
            lines.append(line)
            searched |= dict.fromkeys(entry.searched)
        present = [folder for folder in searched if os.path.isdir(folder)]
        nonexistent = [folder for folder in searched if folder not in present]
        lines.append(f"Searched: {some_of([*present, 'the cache of ldconfig'], 20)}.")
        if nonexistent:
            lines.append(f"On the search path, but not there: {some_of(nonexistent, 3)}.")

        fix = "Install those libraries in these versions, or add their folder to LD_LIBRARY_PATH."
        command = "" if len(exact) == len(missing) else self._install_with_libraries()
        if exact and not command:
            rest = "" if len(exact) == len(missing) else ", and install the rest"
            fix = f"Add the folder to the search path{rest}."
            command = shell.prepend("LD_LIBRARY_PATH", (path.parent for path in exact))
        heading = f"{len(missing)} of the libraries that {self._subject} needs cannot be found:"
        yield _load_error("library-missing", "\n".join([heading, *lines]), fix, command)

    def _install_with_libraries(self) -> str:
        """Return a command for the extra of JAX that has this plugin and its runtime, or ""."""
        libraries = self._loader.libraries
        owner = self._packages.owner_of(libraries[0].path) if libraries else None
        if owner and (jax := self._packages.get("jax")):
            wanted = owner.name.removesuffix("-pjrt") + "-plugin"
            for requirement, extra in jax.requirements(wanted.__eq__):
                if extra and requirement.extras:
                    pin = f"jax[{extra}]=={jax.version.public}"
                    return Installer(self._packages, owner).install(pin)
        return ""

    def _too_old(self) -> list[Finding]:
        lacking: dict[LoadedLibrary, dict[str, LoadedLibrary]] = {}
        for library in self._loader.libraries:
            for name, versions in library._elf.versions_needed.items():
                provider = self._loader._by_name.get(name)
                # A library with no versions at all gets only a warning from the loader.
                if provider and (defined := provider._elf.versions_defined):
                    for version in set(versions) - defined:
                        lacking.setdefault(provider, {}).setdefault(version, library)
        return [self._lacks_versions(provider, wanted) for provider, wanted in lacking.items()]

    def _lacks_versions(self, provider: LoadedLibrary, wanted: dict[str, LoadedLibrary]) -> Finding:
        newest = max(wanted, key=_version_key)
        family = newest.rstrip("0123456789.")
        offered = [v for v in provider._elf.versions_defined if v.rstrip("0123456789.") == family]
        older = [version for version in offered if _version_key(version) < _version_key(newest)]
        message = f"{wanted[newest].path} needs {newest}, but {_describe(provider)} has " + (
            f"only up to {max(older, key=_version_key)}." if older else "no such version."
        )
        is_observed = self._loader._was_observed and provider in self._loader._loaded_at_start
        if is_observed and provider.needed_by:
            message += f" That copy was already loaded, for {provider.needed_by.path}."
        if family == "GLIBC_":
            fix = (
                "glibc cannot be upgraded alone. Use a newer system or container image, or a build "
                f"of {self._subject} for this one."
            )
            return _load_error("glibc-too-old", message, fix)
        fix, command = f"Install a newer {provider.name}.", ""
        if better := self._find_copy(provider, lambda elf: wanted.keys() <= elf.versions_defined):
            fix, command = f"{better} has it. Load that copy instead.", _prefer(better, provider)
        elif "stdc++" in provider.name and self._packages.python.is_conda:
            installer = Installer(self._packages)
            installer.name = "conda"
            command = installer.install("libstdcxx-ng", upgrade=True)
        return _load_error("library-too-old", message, fix, command)

    def _undefined(self) -> Iterator[Finding]:
        loader = self._loader
        scope = [library._elf.defined for library in (*loader._loaded_at_start, *loader.libraries)]
        for library in loader.libraries:
            if lacking := set(library._elf.undefined).difference(*scope):
                yield self._lacks_symbols(library, sorted(lacking))

    def _lacks_symbols(
        self, library: LoadedLibrary, symbols: list[str], named: str | None = None
    ) -> Finding:
        """`named` is the library that must have the first symbol, if the real loader said so."""
        names_shown = some_of(map(demangle, symbols), 3)
        message = f"{library.path} needs {names_shown}, which no loaded library defines."
        fix, command = "Install the releases of its libraries that it was built with.", ""
        named = named or library._elf.undefined.get(symbols[0])
        names = [named] if named else library._elf.needed
        candidates = [found for name in names if (found := self._loader._by_name.get(name))]
        for provider in candidates:
            if better := self._find_copy(provider, lambda elf: elf.defines(symbols[0])):
                message += f" It should come from {_describe(provider)}, which lacks it."
                fix = f"{better} has it. Load that copy instead."
                command = _prefer(better, provider)
                break
        else:
            system = self._loader._loaded_at_start
            own = candidates if named else [x for x in candidates if x not in system]
            siblings = sorted(library.path.parent.glob("*.so*"))[:100]
            if unlinked := [x for x in siblings if x.is_file() and read_elf(x).defines(symbols[0])]:
                message += f" {unlinked[0]} has it, but is not linked."
                fix, command = "Preload that library.", shell.prepend("LD_PRELOAD", unlinked[:1])
            elif own:
                message += f" It should come from {' or '.join(map(_describe, own[:4]))}."
                if len(own) == 1:
                    fix = (
                        f"It was built with another, usually a newer, {own[0].name}. Upgrade the "
                        f"package that has {own[0].path}."
                    )
        return _load_error("symbol-undefined", message, fix, command)

    def _find_copy(self, provider: LoadedLibrary, accept: Callable[[Elf], bool]) -> Path | None:
        copies = (*provider.shadows, *self.near(provider.name))
        own = os.path.realpath(provider.path)
        others = (p for p in copies if p.name == provider.name and os.path.realpath(p) != own)
        usable = filter(self._is_usable, others)
        return next((path for path in usable if accept(read_elf(path))), None)

    def _is_usable(self, path: Path) -> bool:
        return read_elf(path).machine == self._loader._machine


def _load_error(kind: str, message: str, fix: str, command: str = "") -> Finding:
    return Finding(kind, "error", message, fix, command=command, explains=("load-failed",))


def _prefer(path: Path, over: LoadedLibrary) -> str:
    """Return the command that makes the loader pick `path` instead of `over`."""
    if over.found_by in ("RPATH", "LD_PRELOAD", "path"):
        return shell.prepend("LD_PRELOAD", [path])
    return shell.prepend("LD_LIBRARY_PATH", [path.parent])


def _describe(library: LoadedLibrary) -> str:
    return f"{library.path} (found by {library.found_by})"


def _version_key(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]
