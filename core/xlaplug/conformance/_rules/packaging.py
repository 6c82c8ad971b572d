"""The library as a file. These rules do not load it."""

import re
from pathlib import Path

from xlaplug._base.elf import SHARED_WITH_JAXLIB, Elf, read_elf
from xlaplug.conformance._expect import expect
from xlaplug.conformance._registry import Needs, rule


def _read(library: Path) -> Elf:
    elf = read_elf(library)
    expect(not elf.damage, f"{library} is not a library: {elf.damage}.")
    return elf


@rule(1, "The library exports GetPjrtApi.", Needs.FILE)
def entry_is_exported(library: Path) -> None:
    expect("GetPjrtApi" in _read(library).defined, 'Export GetPjrtApi as extern "C".')


@rule(2, "The library exports no symbol of absl, protobuf, LLVM or MLIR.", Needs.FILE)
def no_clashing_symbols(library: Path) -> None:
    found = sorted(filter(SHARED_WITH_JAXLIB.match, _read(library).defined))
    clash = f"{len(found)} symbols, such as {found[:3]}, may clash with a framework's own."
    expect(not found, f"{clash} Link with a version script.")


@rule(3, "The library's search paths all start at $ORIGIN.", Needs.FILE)
def relative_search_paths(library: Path) -> None:
    elf = _read(library)
    paths = [*elf.rpath, *(elf.runpath or ())]
    fixed = [x for x in paths if not re.match(r"\$\{?ORIGIN", x)] if any(paths) else []
    expect(not fixed, f"The folders {fixed} may be absent or untrusted on other machines.")


@rule(4, "The library names its dependencies without a folder.", Needs.FILE)
def dependencies_by_name(library: Path) -> None:
    paths = [name for name in _read(library).needed if "/" in name]
    expect(not paths, f"The library needs {paths}. Give each a soname.")


@rule(5, "The library does not need libpython, which a caller may not have.", Needs.FILE)
def no_python(library: Path) -> None:
    found = [name for name in _read(library).needed if name.startswith("libpython")]
    expect(not found, f"The library needs {found}.")


@rule(6, "The library needs no executable stack, which glibc 2.41 refuses.", Needs.FILE)
def stack_is_not_executable(library: Path) -> None:
    expect(not _read(library).executable_stack, "Link the library with -z noexecstack.")
