"""Refuses programs that a plugin would crash on, or compile and then answer wrongly."""

import re

from xlaplug.errors import InvalidArgumentError, UnimplementedError
from xlaplug.programs import hlo, nesting
from xlaplug.programs.declarations import STRING_OR_COMMENT

_SUSPECT = re.compile(
    r'"?mhlo\.layout_mode"?\s*=\s*"(?P<layout>[^"]*)"'
    rf"|(?P<private_main>func\.func\s+private\s+@main\b)|{STRING_OR_COMMENT}"
)
_RETURN_OR_FUNCTION = re.compile(r"return|func\.func")


def check_stablehlo(text: str) -> None:
    nesting.check_stablehlo(text)
    for match in _SUSPECT.finditer(text):
        if layout := match["layout"]:
            order = list(map(int, re.findall(r"\d{1,9}", layout.partition(":")[0])))
            if layout == "auto" or not _is_row_major(order):
                raise _odd_layout(layout)
        if match["private_main"] and not _has_body(text, match.end()):
            raise InvalidArgumentError(
                "The program declares main without a body.", hint="Give it one."
            )


def check_hlo(module: bytes) -> None:
    nesting.check_hlo(memoryview(module))
    parameters, results = hlo.boundary(memoryview(module))
    for order in map(hlo.minor_to_major, parameters + results):
        if not _is_row_major(order):
            raise _odd_layout(f"{{{','.join(map(str, order))}}}")


def _has_body(text: str, start: int) -> bool:
    following = _RETURN_OR_FUNCTION.search(text, start)
    return following is not None and following[0] == "return"


def _is_row_major(minor_to_major: list[int]) -> bool:
    return minor_to_major == sorted(minor_to_major, reverse=True)


def _odd_layout(layout: str) -> UnimplementedError:
    return UnimplementedError(
        f"The program asks for the layout {layout[:100]} at its boundary, and arrays are passed "
        "in the device's default one.",
        hint="Lower it again with the default layouts.",
    )
