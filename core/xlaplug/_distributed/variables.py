"""The values of the job's environment, each with the variable that gave it."""

from typing import Generic, NamedTuple, TypeVar

from xlaplug._base.text import setting
from xlaplug._options.values import parse_int
from xlaplug.errors import InvalidArgumentError

_T = TypeVar("_T")


class EnvValue(NamedTuple, Generic[_T]):
    value: _T
    variable: str

    def __str__(self) -> str:
        return f"{self.value} ({self.variable})"


class Placement(NamedTuple):
    """The values that one kind of launcher provides."""

    rank: EnvValue[int] | None = None
    size: EnvValue[int] | None = None
    local_rank: EnvValue[int] | None = None
    local_size: EnvValue[int] | None = None
    address: EnvValue[str] | None = None
    job_id: EnvValue[str] | None = None


def read_text(*variables: str) -> EnvValue[str] | None:
    """Return the value of the first variable that is set."""
    values = (EnvValue(setting(name) or "", name) for name in variables)
    return next((each for each in values if each.value), None)


def read_int(*variables: str) -> EnvValue[int] | None:
    if (text := read_text(*variables)) is None:
        return None
    try:
        return EnvValue(parse_int(text.value), text.variable)
    except ValueError:
        raise malformed(text, "an integer") from None


def malformed(text: EnvValue[str], form: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{text.variable} is {text.value[:200]!r}, which is not {form}.",
        hint="Correct or unset it.",
        variable=text.variable,
    )
