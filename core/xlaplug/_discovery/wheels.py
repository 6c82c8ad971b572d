"""Finds PJRT libraries in JAX's plugin wheels, without importing them, which would import jax."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.metadata import EntryPoint
from pathlib import Path

from xlaplug._base.elf import read_elf
from xlaplug._discovery.bare import WheelLibrary, short_name
from xlaplug._discovery.candidate import Candidate
from xlaplug._discovery.entry_points import package_name
from xlaplug._discovery.origin import Origin, OriginKind
from xlaplug.errors import NotFoundError
from xlaplug.host import find_installed

# Each is both an entry point group and a namespace package.
GROUPS = ("jax_plugins", "xla_plugins")
_OWN_HOOK = "xlaplug_plugins.jax_hook"


def wheel_libraries(points: Sequence[EntryPoint]) -> Iterator[Candidate]:
    declared = {
        point.value.partition(":")[0].strip(): point
        for point in points
        if point.group in GROUPS and point.value != _OWN_HOOK
    }
    namespaced = [
        f"{group}.{path.stem}"
        for group in GROUPS
        for path in find_installed(f"{group}/[!_.]*")
        if path.suffix in ("", ".py")
    ]
    for module in sorted({*declared, *namespaced}):
        if point := declared.get(module):
            name, origin = point.name, Origin(OriginKind.WHEEL, package_name(point))
        else:
            name, origin = module.partition(".")[2], Origin(OriginKind.NAMESPACE_PACKAGE, module)
        yield Candidate(short_name(name), origin, partial(_find, module, point), name.lower())


def _find(module: str, point: EntryPoint | None) -> WheelLibrary:
    folder = module.replace(".", "/")
    for search in (partial(find_installed, f"{folder}/**/*.so*"), partial(_recorded_files, point)):
        libraries = [path for path in search() if _is_library(path)]
        # Reading ELF files is slow, and most wheels have only one library.
        if len(libraries) > 1 or (libraries and "cpython" in libraries[0].name):
            libraries = [path for path in libraries if read_elf(path).defines("GetPjrtApi")]
        if libraries:
            # One wheel may hold the libraries of several modules.
            suffix = module.rpartition(".")[2].rpartition("_")[2]
            return WheelLibrary(min(libraries, key=lambda path: suffix not in path.name))
    raise NotFoundError(
        f"no PJRT library was found in {module}.",
        hint="Reinstall it, or name its library in PJRT_NAMES_AND_LIBRARY_PATHS.",
    )


def _recorded_files(point: EntryPoint | None) -> list[Path]:
    try:
        files = (point and point.dist and point.dist.files) or []
    except Exception:
        return []
    return [Path(str(file.locate())) for file in files]


def _is_library(path: Path) -> bool:
    return ".so" in path.suffixes and os.path.isfile(path)
