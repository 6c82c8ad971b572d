"""Refuses programs that a plugin would crash on, or compile and then answer wrongly."""

import re

from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.programs import hlo
from xlaplug.programs.declarations import STRING_OR_COMMENT

_SUSPECT = re.compile(
    r'"?mhlo\.layout_mode"?\s*=\s*"(?P<layout>[^"]*)"'
    rf"|(?P<private_main>func\.func\s+private\s+@main\b)|{STRING_OR_COMMENT}"
)


def check_stablehlo(text: str) -> None:
    for match in _SUSPECT.finditer(text):
        if layout := match["layout"]:
            order = list(map(int, re.findall(r"\d{1,9}", layout.partition(":")[0])))
            if layout == "auto" or not _is_row_major(order):
                raise _odd_layout(layout)
        if match["private_main"] and "return" not in text[match.end() :].partition("func.func")[0]:
            raise InvalidArgumentError("The program declares main without a body. Give it one.")


def check_hlo(module: bytes) -> None:
    parameters, results = hlo.boundary(memoryview(module))
    for order in map(hlo.minor_to_major, parameters + results):
        if not _is_row_major(order):
            raise _odd_layout(f"{{{','.join(map(str, order))}}}")


def _is_row_major(minor_to_major: list[int]) -> bool:
    return minor_to_major == sorted(minor_to_major, reverse=True)


def _odd_layout(layout: str) -> UnimplementedError:
    return UnimplementedError(
        f"The program asks for the layout {layout} at its boundary, and arrays are passed in "
        "row-major order. Lower it again with the default layouts."
    )
