"""The names by which a user means a group of cases, or an operation with or without a dtype."""

import re
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._programs.array_type import BY_MLIR_NAME
from xlaplug.errors import InvalidArgumentError

_DIALECTS = ("stablehlo.", "chlo.")
_DTYPES = {**BY_MLIR_NAME, **{name: name for name in BY_MLIR_NAME.values()}}


def is_operation(name: str) -> bool:
    """Tell an operation from a rule or a group, in a list of known failures."""
    return name.lower().startswith(_DIALECTS)


def key_of(operation: str, dtype: str) -> str:
    return f"{operation}/{dtype}"


def full_name(name: str) -> str:
    """Return the operation of that name, whose dialect may be left out."""
    context, name = jaxlib.parse_mlir(b"module {}").context, name.lower()
    for candidate in (name, *(dialect + name for dialect in _DIALECTS)):
        if (
            is_operation(candidate)
            and candidate.isascii()
            and context.is_registered_operation(candidate)
        ):
            return candidate
    raise InvalidArgumentError(
        f"No operation is called {name!r}.",
        hint="Use a name as the report shows it, such as stablehlo.sine or chlo.erf.",
    )


def operation_names(names: Iterable[str]) -> list[str]:
    return sorted(set(map(full_name, _split(names))))


def group_names(names: Iterable[str], groups: Sequence[str]) -> list[str]:
    """Raises InvalidArgumentError unless each name is one of `groups`."""
    wanted = _split(names)
    for name in (name for name in wanted if name not in groups):
        guess = "".join(f"Did you mean {x}? " for x in get_close_matches(name, groups, 1))
        raise InvalidArgumentError(
            f"No group of cases is called {name!r}.",
            hint=f"{guess}`xlaplug check --operators --list` shows the groups, and --operation "
            "takes StableHLO's names.",
        )
    return wanted


def _split(names: Iterable[str]) -> list[str]:
    return sorted({part.strip().lower() for name in names for part in name.split(",")} - {""})


def read_entry(name: str, rest: str) -> tuple[str, str]:
    """Return the key and the reason of a known failure. `rest` may begin with the dtype."""
    operation, slash, dtype = name.partition("/")
    first = re.fullmatch(r"(\w*)[\s#:]*(.*)", rest)
    if not slash and first and first[1] in _DTYPES:
        dtype, rest = first[1], first[2]
    elif not slash:
        return full_name(operation), rest
    if dtype not in _DTYPES:
        raise InvalidArgumentError(
            f"No dtype is called {dtype!r}.", hint="Write an entry as stablehlo.sine/bfloat16."
        )
    return key_of(full_name(operation), _DTYPES[dtype]), rest


def known_reason(known: Mapping[str, str], operation: str, dtype: str) -> str | None:
    return known.get(key_of(operation, dtype), known.get(operation))
