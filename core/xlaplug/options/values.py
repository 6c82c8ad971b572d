"""PJRT's five option types, from text and from Python values. Failures are plain ValueErrors."""

import math
import numbers
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

Value: TypeAlias = str | int | float | bool | list[int]
Kind: TypeAlias = type[str] | type[int] | type[float] | type[bool] | type[list[Any]]

KIND_NAMES: dict[Kind, str] = {str: "str", int: "int", float: "float", bool: "bool", list: "list"}
KIND_PHRASES: dict[Kind, str] = {
    str: "a string",
    int: "an integer",
    float: "a number",
    bool: "true or false",
    list: "a list of integers",
}

_BOOLEANS = dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True) | dict.fromkeys(
    ("false", "f", "no", "n", "off", "0"), False
)
_FLOAT32_MAX = 3.4028234663852886e38


def parse(text: str, kind: Kind) -> Value:
    """Read a value as people type it in a shell or an environment file."""
    return _PARSERS[kind](_unquote(text))


def guess(text: str) -> Value:
    """Read a value whose type nobody has declared. Quotes make it a string."""
    text = text.strip()
    if text.lower() in ("true", "false", "yes", "no"):
        return _parse_bool(text)
    if text == _unquote(text) and re.match(r"[-+.\d\[]", text):
        for parser in (parse_int, _parse_float, _parse_list):
            with suppress(ValueError):
                return parser(text)
    return _unquote(text)


def parse_int(text: str) -> int:
    return int(text, 16 if text.lower().startswith("0x") else 10)


def normalize(value: object) -> Value:
    """The plain value behind a Python or NumPy one, checked to fit its PJRT type."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, numbers.Integral):
        return _as_int64(int(value))
    if isinstance(value, numbers.Real):
        if math.isfinite(value) and abs(float(value)) > _FLOAT32_MAX:
            raise ValueError("does not fit in a 32-bit float")
        return float(value)
    if isinstance(value, list | tuple | range):
        if not all(isinstance(x, numbers.Integral) and not isinstance(x, bool) for x in value):
            raise ValueError("must hold integers only")
        return [_as_int64(int(item)) for item in value]
    raise ValueError("must be a string, an integer, a float, a bool or a list of integers")


def widen(value: Value, kind: Kind) -> Value:
    """An integer serves as a float, or as a list of one."""
    if type(value) is int and kind is float:
        return float(value)
    return [value] if type(value) is int and kind is list else value


def _as_int64(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("does not fit in 64 bits")
    return value


def _unquote(text: str) -> str:
    # Docker's --env-file and systemd's units hand quotes on unread.
    text = text.strip()
    quoted = len(text) >= 2 and text[0] == text[-1] and text[0] in "'\""
    return text[1:-1] if quoted else text


def _parse_bool(text: str) -> bool:
    try:
        return _BOOLEANS[text.strip().lower()]
    except KeyError:
        raise ValueError(text) from None


def _parse_float(text: str) -> float:
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def _parse_list(text: str) -> list[int]:
    if text[:1] + text[-1:] in ("[]", "()"):
        text = text[1:-1]
    items = re.split(r"\s*,\s*|\s+", text.strip().removesuffix(",").strip())
    return [] if items == [""] else [parse_int(item) for item in items]


_PARSERS: dict[Kind, Callable[[str], Value]] = {
    str: str,
    int: parse_int,
    float: _parse_float,
    bool: _parse_bool,
    list: _parse_list,
}
