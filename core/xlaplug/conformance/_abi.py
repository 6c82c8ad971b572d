"""Generates ctypes declarations from the installed `pjrt_c_api.h`.

The rules must call a plugin without the runtime's checks and workarounds, so they cannot use the
C++ bindings. Names are given without the prefix `PJRT_`. A struct is parsed when it is first used.
"""

import ctypes
import re
from functools import cache
from typing import Any, NoReturn

from xlaplug.errors import FailedPreconditionError
from xlaplug.layer import include_path

# A pointer is declared as an integer, so that a null pointer reads as 0 instead of None.
_POINTER = ctypes.c_size_t
_SCALARS = {
    **{name: getattr(ctypes, f"c_{name}") for name in ("bool", "int", "float", "double", "size_t")},
    **{f"{x}_t": getattr(ctypes, f"c_{x}") for x in ("int32", "int64", "uint32", "uint64")},
    **dict.fromkeys(("intptr_t", "uintptr_t"), _POINTER),
}
_FIELD = re.compile(r"union \{(?P<union>[^}]*)\} ?;|(?P<declaration>[^;]+);")


class HeaderError(FailedPreconditionError):
    """The header does not declare what the suite needs. This is never the plugin's fault."""


class _Struct(ctypes.Structure):
    def __getattr__(self, field: str) -> NoReturn:
        if field.startswith("_"):
            raise AttributeError(field)
        # A later header may rename a field.
        raise _not_found(f"the field {field} of PJRT_{type(self).__name__}")


@cache
def function_names() -> list[str]:
    """Return the functions in the order of their slots in `PJRT_Api`."""
    return re.findall(r"_PJRT_API_STRUCT_FIELD\( ?PJRT_(\w+) ?\)", _header())


@cache
def struct_type(name: str) -> Any:
    """Return the ctypes class of a struct. A function's name stands for its arguments' struct."""
    body = re.search(rf"struct PJRT_{name}(?:_Args)? \{{((?:[^{{}}]|\{{[^}}]*\}})*)\}}", _header())
    if not body:
        raise _not_found(f"the struct PJRT_{name}")
    return _declare(name, _Struct, body[1])


def struct_size(name: str) -> int:
    """Return the header's value for `struct_size`, which leaves out any padding at the end."""
    last = getattr(struct_type(name), struct_type(name)._fields_[-1][0])
    return int(last.offset + last.size)


@cache
def enum_values(name: str) -> dict[str, int]:
    """Return the values of an enum by their short names, such as `F32` in `Buffer_Type`."""
    body = re.search(rf"enum \{{([^}}]*)\}} PJRT_{name} ?;", _header())
    if not body:
        raise _not_found(f"the enum PJRT_{name}")
    values, value = {}, -1
    for member, explicit in re.findall(r"(\w+)(?: = (\w+))?", body[1]):
        value = int(explicit, 0) if explicit else value + 1
        values[member.removeprefix(f"PJRT_{name}_")] = value
    return values


@cache
def _header() -> str:
    """Return the header without its comments, and with single spaces between words."""
    text = (include_path() / "pjrt_c_api.h").read_text("utf-8")
    return " ".join(re.sub(r"//.*|/\*(?s:.*?)\*/", " ", text).split())


def _declare(name: str, base: type, body: str) -> type:
    fields: list[tuple[str, Any]] = []
    unions: list[str] = []
    for match in _FIELD.finditer(body.replace("; ", ";").strip()):
        if match["union"]:
            unions.append(f"union{len(unions)}")
            fields.append((unions[-1], _declare(unions[-1], ctypes.Union, match["union"])))
        else:
            fields.append(_parse_field(match["declaration"]))
    return type(name, (base,), {"_anonymous_": unions, "_fields_": fields})


def _parse_field(declaration: str) -> tuple[str, Any]:
    if pointer := re.fullmatch(r"[\w *]+\(\*(\w+)\) ?\(.*\)|[\w *]+\*[\w ]*?(\w+)", declaration):
        return pointer[1] or pointer[2], _POINTER
    if not (plain := re.fullmatch(r"(?:const )?(\w+) (\w+)", declaration)):
        raise _not_found(f"the type of `{declaration}`")
    c_type, name = plain.groups()
    if f"(*{c_type})" in _header():
        return name, _POINTER
    if re.search(rf"enum \{{[^}}]*\}} {c_type} ?;", _header()):
        return name, ctypes.c_int
    return name, _SCALARS.get(c_type) or struct_type(c_type.removeprefix("PJRT_"))


def _not_found(what: str) -> HeaderError:
    return HeaderError(
        f"The conformance suite cannot find {what} in {include_path() / 'pjrt_c_api.h'}.",
        hint="Reinstall xlaplug without XLAPLUG_PJRT_INCLUDE_DIR, to use the default header.",
    )
