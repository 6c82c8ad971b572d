import operator
import re
import reprlib
from contextlib import suppress
from typing import Any

from xlaplug._base.text import short_repr, unquote
from xlaplug.errors import InvalidArgumentError


def check_int(subject: str, value: Any, least: int = 0, limit: int = 2**31) -> int:
    """Return `value` as an int, if it is an integer (not a bool) in `range(least, limit)`."""
    bound = ""
    with suppress(TypeError):
        if not isinstance(value, bool) and least <= (number := operator.index(value)):
            if number < limit:
                return number
            bound = f" to {limit - 1}"
    raise InvalidArgumentError(
        f"{subject} has {reprlib.repr(value)}.", hint=f"Give a whole number from {least}{bound}."
    )


def parse_size(subject: str, text: str, variable: str | None = None) -> int:
    """Return the bytes in text such as "500MB" or "2 GiB"."""
    size = re.fullmatch(r"([\d_]{1,30}(?:\.\d*+)?)\s*+([kmgt]?)(i?)b?", unquote(text).lower())
    if size:
        unit = (1024 if size[3] else 1000) ** " kmgt".index(size[2] or " ")
        with suppress(ValueError):
            if count := round(float(size[1]) * unit):
                return int(count)
    raise InvalidArgumentError(
        f"{subject} is {short_repr(text)}.",
        hint="Give a number of bytes above 0, as in 500MB or 2GiB.",
        variable=variable,
    )
