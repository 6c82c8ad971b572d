"""Checks that apply to every plugin's library. None of them loads it."""

import os
import platform
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from xlaplug import host
from xlaplug._base.elf import SHARED_WITH_JAXLIB, demangle, read_elf
from xlaplug.checks._checkup import Checkup
from xlaplug.checks._finding import Finding, some_of
from xlaplug.checks._interpreter import Interpreter
from xlaplug.checks._loader import Loader

_IMPORT_FAILURES = ("jax-import-failed", "torch-xla-import-failed")
_NAMES = {"4absl": "absl", "6google8protobuf": "protobuf", "4llvm": "LLVM", "4mlir": "MLIR"}


def linking(checkup: Checkup) -> Iterator[Finding]:
    if checkup.library:
        loader = checkup.loader()
        loader.load(os.path.realpath(checkup.library))
        yield from checkup.link_faults(loader)


def exported_symbols(checkup: Checkup) -> Iterator[Finding]:
    defined = read_elf(checkup.library).defined if checkup.library else ()
    clashes = [match for symbol in sorted(defined) if (match := SHARED_WITH_JAXLIB.match(symbol))]
    if clashes:
        kinds = some_of(_NAMES.get(match[1], "LLVM") for match in clashes)
        yield Finding(
            "symbols-exported",
            "warning",
            f"{checkup.library} exports {len(clashes)} symbol(s) of {kinds}, which can clash with "
            f"jaxlib's or PyTorch's own: {some_of((demangle(m.string) for m in clashes[:3]), 3)}.",
            "Ask its vendor to export only GetPjrtApi, with a linker version script.",
        )


def processor() -> Iterator[Finding]:
    flags = re.search(r"^flags\s*:(.*)", host.read_text("proc/cpuinfo"), re.MULTILINE)
    is_x86 = platform.machine() == "x86_64" or host.sysroot() != Path("/")
    if is_x86 and flags and "avx" not in flags[1].split():
        yield Finding(
            "cpu-lacks-avx",
            "error",
            "This processor does not support AVX, which the builds of jaxlib and XLA need.",
            "In a virtual machine, pass the host's processor through; under emulation on Arm, use "
            "an aarch64 image. Otherwise build from source without AVX.",
            explains=(*_IMPORT_FAILURES, "load-failed", "initialize-failed", "program-failed"),
        )


def search_path_of(python: Interpreter) -> dict[str, str]:
    """Return the variables that make a probe search for libraries as another Python would."""
    if not python.is_foreign:
        return {}
    # Conda's Python has an RPATH, which also applies to the libraries that a plugin needs.
    loader = Loader(python)
    folders = [x for x, step in loader._folders(loader._program) if step != "RUNPATH"]
    return {"LD_LIBRARY_PATH": ":".join(folders)} if folders else {}


def resolved(checkup: Checkup) -> list[dict[str, Any]]:
    """Return, for each library, the file that would be loaded and the copies that it shadows."""
    libraries = {x.path: x for loader in checkup._loaders for x in loader.libraries}
    return [
        {
            "name": library.name,
            "path": str(library.path),
            "found_by": library.found_by,
            "shadows": list(map(str, library.shadows)),
        }
        for library in libraries.values()
    ]
