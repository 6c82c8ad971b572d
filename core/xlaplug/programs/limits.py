"""Refuses programs that a plugin would compile for one device and then answer wrongly."""

import re

from xlaplug.errors import Error, UnimplementedError
from xlaplug.programs.jaxlib_mlir import to_text
from xlaplug.programs.source import is_bytecode

# Bytecode spells out the names that it uses, so one without these needs no decoding.
_SUSPECT_NAMES = re.compile(
    rb"layout_mode|sharding|sdy\0|replica_id|partition_id|collective_|reduce_scatter"
    rb"|all_(?:reduce|gather|to_all)"
)


def check_runs_on_one_device(code: bytes) -> None:
    if is_bytecode(code) and not _SUSPECT_NAMES.search(code):
        return
    try:
        text = to_text(code)
    except Error:
        return  # The plugin may still read it, and will say so if not.

    for match in re.finditer(r"mhlo\.num_(replicas|partitions)\"? *= *(\d{1,9})", text):
        if int(match[2]) > 1:
            raise UnimplementedError(
                f"The program was lowered for {match[2]} {match[1]}, and Client.compile runs a "
                "program on one device. Lower it again without shardings or pmap."
            )
    for match in re.finditer(r'mhlo\.layout_mode"? *= *"\{([\d,]*)', text):
        order = re.findall(r"\d{1,9}", match[1])
        if order != sorted(order, key=int, reverse=True):
            raise UnimplementedError(
                f"The program asks for the layout {{{match[1]}}} at its boundary, and arrays are "
                "passed in row-major order. Lower it again with the default layouts."
            )
