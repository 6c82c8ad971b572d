"""A value of the job's environment, together with the variable that gave it."""

from typing import Generic, NamedTuple, TypeVar

from xlaplug.errors import InvalidArgumentError
from xlaplug.options.values import parse_int
from xlaplug.text import setting

_T = TypeVar("_T")


class Stated(NamedTuple, Generic[_T]):
    value: _T
    variable: str

    def __str__(self) -> str:
        return f"{self.value} ({self.variable})"


def read_text(*variables: str) -> Stated[str] | None:
    """The first of these that is set."""
    stated = (Stated(setting(name) or "", name) for name in variables)
    return next((each for each in stated if each.value), None)


def read_int(*variables: str) -> Stated[int] | None:
    if (stated := read_text(*variables)) is None:
        return None
    try:
        return Stated(parse_int(stated.value), stated.variable)
    except ValueError:
        raise malformed(stated, "an integer") from None


def malformed(stated: Stated[str], form: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{stated.variable} is {stated.value[:200]!r}, which is not {form}.",
        hint="Correct or unset it.",
        variable=stated.variable,
    )
