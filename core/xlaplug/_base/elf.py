"""Reads the parts of a shared library that the dynamic loader uses."""

import ctypes
import os
import re
import struct
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

_SYMBOL = struct.Struct("<IBBHQQ")
_GLOBAL = 1
# This matches symbols in these namespaces, but not functions that only take their types.
SHARED_WITH_JAXLIB = re.compile(r"_Z(?:T[VIS])?NK?(4absl|6google8protobuf|4llvm|4mlir)|(LLVM)[A-Z]")
_MACHINES = {"EM_X86_64": "x86-64", "EM_AARCH64": "aarch64", "EM_386": "32-bit x86"}


@dataclass(eq=False)
class Elf:
    """A parsed library. If `damage` is set, it says why the file cannot be loaded."""

    damage: str | None = None
    machine: str = ""
    soname: str | None = None
    needed: list[str] = field(default_factory=list)
    rpath: list[str] = field(default_factory=list)
    runpath: list[str] | None = None
    versions_defined: set[str] = field(default_factory=set)
    versions_needed: dict[str, list[str]] = field(default_factory=dict)
    executable_stack: bool = False
    _file_by_version: dict[int, str] = field(default_factory=dict)
    _tables: tuple[bytes, bytes, bytes] = (b"", b"", b"")

    @property
    def defined(self) -> set[str]:
        return self._symbols[0]

    def defines(self, symbol: str) -> bool:
        # Searching the names first avoids unpacking a large table in vain.
        return symbol.encode() in self._tables[1] and symbol in self.defined

    @property
    def undefined(self) -> dict[str, str | None]:
        """Each imported symbol, with the library that must provide it if the file names one."""
        return self._symbols[1]

    @cached_property
    def _symbols(self) -> tuple[set[str], dict[str, str | None]]:
        # The table is unpacked here because pyelftools is a hundred times slower on a large one.
        table, names, versions = self._tables
        defined: set[str] = set()
        undefined: dict[str, str | None] = {}
        entries = _SYMBOL.iter_unpack(table[: len(table) - len(table) % _SYMBOL.size])
        for index, (start, kind, _, section, _, _) in enumerate(entries):
            name = names[start : names.find(b"\0", start)].decode(errors="replace")
            if section and kind >> 4:
                defined.add(name)
            elif name and kind >> 4 == _GLOBAL:
                version = int.from_bytes(versions[2 * index : 2 * index + 2], "little") & 0x7FFF
                undefined[name] = self._file_by_version.get(version)
        return defined, undefined


def read_elf(path: Path) -> Elf:
    """Parse the library at `path`. The result is cached until the file changes."""
    try:
        status = os.stat(path)
        return _read(os.path.realpath(path), status.st_size, status.st_ctime_ns)
    except OSError as failure:
        return Elf(f"it cannot be read ({failure.strerror})")


@cache
def _read(path: str, size: int, _change_time: int) -> Elf:
    from elftools.elf.elffile import ELFFile

    with open(path, "rb") as file:
        if (start := file.read(4)) != b"\x7fELF":
            return Elf("it is not an ELF file" if start else "it is empty")
        try:
            return _parse(ELFFile(file), size)
        except Exception:
            # The parser can raise any exception for a damaged file.
            return Elf("it is truncated or corrupt")


def _parse(file: Any, size: int) -> Elf:
    machine = str(file["e_machine"])
    elf = Elf(machine=_MACHINES.get(machine, machine.removeprefix("EM_").lower()))
    if file.elfclass != 64:
        elf.machine = elf.machine if "32" in elf.machine else f"32-bit {elf.machine}"
        return elf
    segments = list(file.iter_segments())
    if any(segment["p_offset"] + segment["p_filesz"] > size for segment in segments):
        return Elf("it is truncated")
    elf.executable_stack = any(x["p_type"] == "PT_GNU_STACK" and x["p_flags"] & 1 for x in segments)
    for segment in segments:
        for tag in segment.iter_tags() if segment["p_type"] == "PT_DYNAMIC" else ():
            match tag["d_tag"]:
                case "DT_NEEDED":
                    elf.needed.append(tag.needed)
                case "DT_SONAME":
                    elf.soname = tag.soname
                case "DT_RPATH":
                    elf.rpath = tag.rpath.split(":")
                case "DT_RUNPATH":
                    elf.runpath = tag.runpath.split(":")
    _parse_sections(file, elf, size)
    return elf


def _parse_sections(file: Any, elf: Elf, size: int) -> None:
    table = names = versions = b""
    for section in file.iter_sections():
        if section["sh_type"] != "SHT_NOBITS" and section["sh_size"] > size:
            raise ValueError("a section is larger than its file")
        match section["sh_type"]:
            case "SHT_DYNSYM":
                table, names = section.data(), section.stringtable.data()
            case "SHT_GNU_versym":
                versions = section.data()
            case "SHT_GNU_verdef":
                elf.versions_defined = {next(aux).name for _, aux in section.iter_versions()}
            case "SHT_GNU_verneed":
                for library, wanted in section.iter_versions():
                    for version in wanted:
                        elf.versions_needed.setdefault(library.name, []).append(version.name)
                        elf._file_by_version[version["vna_other"]] = library.name
    elf._tables = (table, names, versions)


def demangle(symbol: str) -> str:
    with suppress(OSError, AttributeError):
        function = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
        function.restype = ctypes.c_char_p
        if symbol.startswith("_Z") and (plain := function(symbol.encode(), None, None, None)):
            return str(plain.decode(errors="replace"))
    return symbol
