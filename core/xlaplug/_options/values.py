"""Converts text and Python values to PJRT's five option types, or raises ValueError."""

import math
import numbers
import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias

from xlaplug._base.text import is_encodable, unquote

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

_TRUE = ("true", "t", "yes", "y", "on", "1")
_FALSE = ("false", "f", "no", "n", "off", "0")
_FLOAT32_MAX = 3.4028234663852886e38
_MAX_DIGITS = 100
_MAX_ITEMS = 2**20


def parse(text: str, kind: Kind) -> Value:
    """Read a value as people type it in a shell or an environment file."""
    return _PARSERS[kind](unquote(text))


def guess(text: str) -> Value:
    """Read a value that has no declared type. Quotes make it a string."""
    text = text.strip()
    if text.lower() in ("true", "false", "yes", "no"):
        return _parse_bool(text)
    if text == unquote(text) and re.match(r"[-+.\d\[]", text):
        for parser in (parse_int, _parse_float, _parse_list):
            with suppress(ValueError):
                return parser(text)
    return unquote(text)


def parse_int(text: str) -> int:
    if len(text) > _MAX_DIGITS:
        raise ValueError(text)
    return int(text, 16 if text.lower().lstrip("+-").startswith("0x") else 10)


def normalize(value: object) -> Value:
    """Convert a Python or NumPy value to a plain one, and check that it fits its PJRT type."""
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist()
    if isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        if not is_encodable(text := os.fsdecode(value)):
            raise ValueError("is not valid Unicode")
        return text
    if isinstance(value, numbers.Integral):
        return _as_int64(int(value))
    if isinstance(value, numbers.Real):
        if _FLOAT32_MAX < abs(value) < math.inf:  # type: ignore[operator]
            raise ValueError("does not fit in a 32-bit float")
        return float(value)
    if isinstance(value, list | tuple | range):
        if value[_MAX_ITEMS:]:
            raise ValueError(f"must hold at most {_MAX_ITEMS:,} integers")
        if not all(isinstance(x, numbers.Integral) and not isinstance(x, bool) for x in value):
            raise ValueError("must hold integers only")
        return [_as_int64(int(item)) for item in value]
    raise ValueError("must be a string, an integer, a float, a bool or a list of integers")


def widen(value: Value, kind: Kind) -> Value:
    """Accept an integer where a float or a list of integers is expected."""
    if type(value) is int and kind is float:
        return float(value)
    return [value] if type(value) is int and kind is list else value


def _as_int64(value: int) -> int:
    if not -(2**63) <= value < 2**63:
        raise ValueError("does not fit in 64 bits")
    return value


def _parse_bool(text: str) -> bool:
    if (word := text.strip().lower()) not in _TRUE + _FALSE:
        raise ValueError(text)
    return word in _TRUE


def _parse_float(text: str) -> float:
    number = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    if math.isinf(number) and "inf" not in text.lower():
        raise ValueError(text)
    return number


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
