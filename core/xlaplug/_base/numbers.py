import operator
import reprlib
from contextlib import suppress
from typing import Any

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
