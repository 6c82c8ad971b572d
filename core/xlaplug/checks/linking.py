"""Why the libraries of a `Loader` would not load."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from xlaplug.checks import search_folders, shell
from xlaplug.checks.elf import demangle, read_elf
from xlaplug.checks.finding import Finding, some_of
from xlaplug.checks.installer import Installer
from xlaplug.checks.loader import LoadedLibrary, Loader
from xlaplug.checks.packages import Package, Packages

_BREAKS = ("load-failed",)


class Linking:
    def __init__(self, loader: Loader, packages: Packages) -> None:
        self._loader = loader
        self._packages = packages

    def faults(self) -> Iterator[Finding]:
        unusable = [*self._unusable(), *self._missing()]
        too_old = list(self._too_old())
        yield from unusable + too_old
        # Symbols are bound to be undefined while their library is not there.
        if not (unusable or too_old):
            yield from self._undefined()

    def near(self, name: str) -> list[Path]:
        """Files on disk that are `name` or another version of it."""
        python = self._loader._python
        beside = [str(folder) for x in self._loader.libraries[:1] for folder in x.path.parents[:2]]
        roots = (*beside, *search_folders.library_path_entries(), *python.path, python.prefix)
        found = search_folders.libraries_on_disk(roots).get(search_folders.stem_of(name), [])
        return [path for path in found if os.path.isfile(path)]

    def _unusable(self) -> Iterator[Finding]:
        for library in self._loader.libraries:
            elf = library._elf
            if not elf.damage and self._loader._fits(library.path):
                continue
            command = ""
            if owner := self._packages.owner_of(library.path):
                command = self._installer(owner).reinstall(owner)
            elif library.found_by == "LD_LIBRARY_PATH" and library.shadows:
                command = prefer([library.shadows[0]], library)
            if elf.damage:
                kind, problem = "library-corrupt", f"cannot be loaded: {elf.damage}"
                fix = "Reinstall or download it again."
            else:
                kind = "library-wrong-processor"
                problem = f"is built for {elf.machine}, and this Python for {self._loader._machine}"
                fix = f"Install its build for {self._loader._machine}."
            message = f"{library.path} {problem}."
            yield Finding(kind, "error", message, fix, command=command, explains=_BREAKS)

    def _missing(self) -> Iterator[Finding]:
        if not (absent := self._loader._absent):
            return
        lines, exact = [], []
        searched: dict[str, None] = {}
        for name, absence in absent.items():
            near = [path for path in self.near(name) if self._is_usable(path)]
            same = [path for path in near if path.name == name]
            exact += same[:1]
            line = f"  {name}, needed by {some_of(holder.name for holder in absence.needed_by)}"
            if near:
                line += f"; on disk: {some_of(same or near, 3)}"
            for path in absence.foreign[:1]:
                line += f"; {path} is for {read_elf(path).machine}"
            lines.append(line)
            searched |= dict.fromkeys(absence.searched)
        present = [folder for folder in searched if os.path.isdir(folder)]
        gone = [folder for folder in searched if folder not in present]
        lines.append(f"Searched: {some_of([*present, 'the cache of ldconfig'], 20)}.")
        if gone:
            lines.append(f"Also named, but not there: {some_of(gone, 3)}.")

        fix = "Install them in these versions, or add their folder to LD_LIBRARY_PATH."
        command = "" if len(exact) == len(absent) else self._install_with_libraries()
        if exact and not command:
            rest = "" if len(exact) == len(absent) else ", and install the rest"
            fix = f"Add the folder to the search path{rest}."
            command = shell.prepend("LD_LIBRARY_PATH", (path.parent for path in exact))
        message = "\n".join(
            [f"{len(absent)} of the libraries that it needs cannot be found:", *lines]
        )
        yield Finding("library-missing", "error", message, fix, command=command, explains=_BREAKS)

    def _install_with_libraries(self) -> str:
        """By the extra of JAX that brings this plugin, if that also brings a runtime."""
        owner = self._packages.owner_of(self._loader.libraries[0].path)
        if owner and (jax := self._packages.get("jax")):
            wanted = owner.name.removesuffix("-pjrt") + "-plugin"
            for requirement, extra in jax.requirements(wanted.__eq__):
                if extra and requirement.extras:
                    return self._installer(owner).install(f"jax[{extra}]=={jax.version.public}")
        return ""

    def _too_old(self) -> Iterator[Finding]:
        lacking: dict[LoadedLibrary, dict[str, LoadedLibrary]] = {}
        for library in self._loader.libraries:
            for name, versions in library._elf.versions_needed.items():
                supplier = self._loader._by_name.get(name)
                # A library with no versions at all gets only a warning from the loader.
                if supplier and (defined := supplier._elf.versions_defined):
                    for version in set(versions) - defined:
                        lacking.setdefault(supplier, {}).setdefault(version, library)
        for supplier, wanted in lacking.items():
            yield self._lacks_versions(supplier, wanted)

    def _lacks_versions(self, supplier: LoadedLibrary, wanted: dict[str, LoadedLibrary]) -> Finding:
        newest = max(wanted, key=_natural)
        family = newest.rstrip("0123456789.")
        kin = [v for v in supplier._elf.versions_defined if v.rstrip("0123456789.") == family]
        message = f"{wanted[newest].path} needs {newest}, but {_picked(supplier)} has " + (
            f"only up to {max(kin, key=_natural)}." if kin else "no such version."
        )
        if family == "GLIBC_":
            fix = (
                "glibc cannot be upgraded alone. Use a newer system or container image, or a build "
                "of the plugin for this one."
            )
            return Finding("glibc-too-old", "error", message, fix, explains=_BREAKS)
        better = self._better(
            supplier, lambda path: wanted.keys() <= read_elf(path).versions_defined
        )
        fix, command = f"Install a newer {supplier.name}.", ""
        if better:
            fix, command = f"{better} has it. Put that first.", prefer([better], supplier)
        elif "stdc++" in supplier.name and self._loader._python.is_conda:
            installer = self._installer(None)
            installer.name = "conda"
            command = installer.install("libstdcxx-ng", upgrade=True)
        return Finding("library-too-old", "error", message, fix, command=command, explains=_BREAKS)

    def _undefined(self) -> Iterator[Finding]:
        loader = self._loader
        scope = [library._elf.defined for library in (*loader._at_start, *loader.libraries)]
        for library in loader.libraries:
            lacking = set(library._elf.undefined)
            for defined in scope:
                lacking -= defined
            if lacking:
                yield self._lacks_symbols(library, sorted(lacking))

    def _lacks_symbols(self, library: LoadedLibrary, symbols: list[str]) -> Finding:
        message = (
            f"{library.path} needs {some_of(map(demangle, symbols), 3)}, which nothing defines."
        )
        fix, command = "Install the releases of its libraries that it was built with.", ""
        named = library._elf.undefined[symbols[0]]
        names = [named] if named else library._elf.needed
        suspects = [found for name in names if (found := self._loader._by_name.get(name))]
        for supplier in suspects:
            if better := self._better(supplier, lambda path: symbols[0] in read_elf(path).defined):
                message += f" It should come from {_picked(supplier)}, which lacks it."
                fix, command = f"{better} has it. Put that first.", prefer([better], supplier)
                break
        else:
            system = self._loader._at_start
            own = suspects if named else [x for x in suspects if x not in system]
            siblings = sorted(library.path.parent.glob("*.so*"))[:100]
            if unlinked := [
                p for p in siblings if p.is_file() and symbols[0] in read_elf(p).defined
            ]:
                message += f" {unlinked[0]} has it, but is not linked."
                fix, command = "Load that first.", shell.prepend("LD_PRELOAD", unlinked[:1])
            elif own:
                message += f" It should come from {' or '.join(map(_picked, own[:4]))}."
        return Finding("symbol-undefined", "error", message, fix, command=command, explains=_BREAKS)

    def _better(self, supplier: LoadedLibrary, serves: Callable[[Path], bool]) -> Path | None:
        copies = (*supplier.shadows, *self.near(supplier.name))
        usable = (p for p in copies if p.name == supplier.name and self._is_usable(p))
        return next(filter(serves, usable), None)

    def _is_usable(self, path: Path) -> bool:
        return read_elf(path).machine == self._loader._machine

    def _installer(self, like: Package | None) -> Installer:
        return Installer(self._loader._python, self._packages, like)


def prefer(paths: list[Path], over: LoadedLibrary) -> str:
    """The command after which the loader takes these files."""
    if over.found_by in ("RPATH", "LD_PRELOAD", "path"):
        return shell.prepend("LD_PRELOAD", paths)
    return shell.prepend("LD_LIBRARY_PATH", (path.parent for path in paths))


def _picked(library: LoadedLibrary) -> str:
    return f"{library.path} (found by {library.found_by})"


def _natural(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]{1,9}", version)]
