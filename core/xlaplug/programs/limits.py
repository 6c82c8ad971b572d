"""Refuses programs that a plugin would crash on, or compile and then answer wrongly."""

import re
import warnings

from xlaplug.errors import Error, InvalidArgumentError, UnimplementedError
from xlaplug.programs.jaxlib_mlir import to_text
from xlaplug.programs.signature import STRING_OR_COMMENT
from xlaplug.programs.source import is_bytecode

# Bytecode spells out the names that it uses, so one without these needs no decoding.
_SUSPECT_NAMES = re.compile(
    rb"layout_mode|sharding|sdy\0|replica_id|partition_id|collective_|reduce_scatter"
    rb"|all_(?:reduce|gather|to_all)"
)
_ATTRIBUTE = re.compile(
    r'"?mhlo\.num_(?P<kind>replicas|partitions)"?\s*=\s*(?P<count>\d{1,9})'
    r'|"?mhlo\.layout_mode"?\s*=\s*"(?P<layout>[^"]*)"'
    rf"|(?P<private_main>func\.func\s+private\s+@main\b)|{STRING_OR_COMMENT}"
)


def check_supported(code: bytes) -> None:
    if is_bytecode(code) and not _SUSPECT_NAMES.search(code):
        return
    try:
        text = to_text(code)
    except Error:
        warnings.warn(
            "jaxlib cannot decode this program, so it was not checked for shardings and layouts, "
            "which would give wrong answers. Upgrade jaxlib, or pass the program as text.",
            stacklevel=3,
        )
        return

    for match in _ATTRIBUTE.finditer(text):
        if match["count"] and int(match["count"]) > 1:
            raise UnimplementedError(
                f"The program was lowered for {match['count']} {match['kind']}, and Client.compile "
                "runs a program on one device. Lower it again without shardings or pmap."
            )
        if match["layout"] and not _is_row_major(match["layout"]):
            raise UnimplementedError(
                f"The program asks for the layout {match['layout']} at its boundary, and arrays "
                "are passed in row-major order. Lower it again with the default layouts."
            )
        if match["private_main"] and "return" not in text[match.end() :].partition("func.func")[0]:
            raise InvalidArgumentError("The program declares main without a body. Give it one.")


def _is_row_major(layout: str) -> bool:
    minor_to_major = re.findall(r"\d{1,9}", layout.partition(":")[0])
    return layout != "auto" and minor_to_major == sorted(minor_to_major, key=int, reverse=True)
