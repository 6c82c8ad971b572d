"""Finds the PJRT library among a wheel's files, or says why there is none."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from xlaplug import host
from xlaplug._discovery.environment import NAMES_AND_PATHS
from xlaplug._discovery.packages import EntryPoint, Package, installed_packages
from xlaplug.errors import NotFoundError

_SYSTEM_BY_SUFFIX = {".dll": "Windows", ".dylib": "macOS"}
# On macOS a library may also end in .so, so its first bytes decide.
_SYSTEM_BY_START = {b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS"}


class LibraryElsewhereError(NotFoundError):
    """The wheel is intact and ships no library. Its own code may still find one for JAX."""


def library_in(module: str, point: EntryPoint | None) -> Path:
    folder = module.replace(".", "/")
    declaring = point.package if point else None
    in_folder = partial(host.find_installed, f"{folder}/**/*.so*")
    for search in (in_folder, partial(_recorded_files, declaring)):
        libraries = [path for path in search() if _is_library(path)]
        # Reading ELF files is slow, and most wheels have only one library.
        if len(libraries) > 1 or (libraries and "cpython" in libraries[0].name):
            from xlaplug._base.elf import read_elf

            libraries = [path for path in libraries if read_elf(path).defines("GetPjrtApi")]
        if libraries:
            # One wheel may hold the libraries of several modules.
            suffix = module.rpartition(".")[2].rpartition("_")[2]
            return min(libraries, key=lambda path: suffix not in path.name)
    package = declaring or _owner_of(folder)
    raise _why_none(module, _recorded_files(package), host.find_installed(f"{folder}/**/*"))


def _why_none(module: str, recorded: Sequence[Path], present: Sequence[Path]) -> NotFoundError:
    from xlaplug._base.elf import read_elf

    name_it = f"name its library in {NAMES_AND_PATHS}"
    for_linux = [x for x in recorded if ".so" in x.suffixes and not _other_system(x)]
    if lost := [path for path in for_linux if not os.path.isfile(path)]:
        return NotFoundError(f"{module} has lost its file {lost[0]}.", hint="Reinstall it.")
    is_damaged = any(read_elf(path).damage for path in for_linux)
    foreign = {
        path.name: system for path in (*present, *recorded) if (system := _other_system(path))
    }
    if foreign and not is_damaged:
        file = min(foreign, key=lambda name: "pjrt" not in name.lower())
        systems = " and ".join(sorted(set(foreign.values())))
        return NotFoundError(
            f"{module} has a library only for {systems} ({file}), and none for Linux.",
            hint=f"Use it on {systems}, or uninstall it here. If its vendor has a build for Linux, "
            f"install that, or {name_it}.",
        )
    if recorded and not is_damaged:
        return LibraryElsewhereError(
            f"{module} ships no PJRT library. It may find one elsewhere when JAX imports it.",
            hint=f"See its vendor's instructions for the package that has one, and {name_it}.",
        )
    return NotFoundError(
        f"no PJRT library was found in {module}.", hint=f"Reinstall it, or {name_it}."
    )


def _owner_of(folder: str) -> Package | None:
    """Return the package that installed a module which has no entry point."""
    for package in installed_packages(host._search_path()):
        with suppress(OSError, ValueError):
            lines = (package.read_text("RECORD") or "").splitlines()
            if any(line.startswith((f"{folder}/", f"{folder}.py,")) for line in lines):
                return package
    return None


def _recorded_files(package: Package | None) -> list[Path]:
    import csv

    # From Python 3.12 on, `Distribution.files` leaves out the files that are gone.
    try:
        rows = csv.reader(((package and package.read_text("RECORD")) or "").splitlines())
        return [Path(str(package.locate_file(row[0]))) for row in rows if package and row]
    except (OSError, ValueError, csv.Error):
        return []


def _is_library(path: Path) -> bool:
    return ".so" in path.suffixes and os.path.isfile(path) and not _other_system(path)


def _other_system(path: Path) -> str | None:
    """Return the system that the file is a library for, unless that is Linux."""
    if ".so" in path.suffixes and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(4)
            return _SYSTEM_BY_START.get(start) or _SYSTEM_BY_START.get(start[:2])
    return _SYSTEM_BY_SUFFIX.get(path.suffix.lower())
