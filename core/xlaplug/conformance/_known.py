"""Reads the names of known failures, which are the same in a file and in a plugin's class."""

import re
import warnings
from collections.abc import Mapping
from contextlib import suppress

from xlaplug._base.escaping import printable
from xlaplug.conformance._operators import names
from xlaplug.conformance._registry import select_rules
from xlaplug.errors import InvalidArgumentError


def read_line(line: str) -> tuple[list[str], str]:
    """Return the full names that a line begins with, and the rest. A comment has no names."""
    if not (entry := re.fullmatch(r"[\s,]*([^\s#:,][^\s#:]*)[\s#:]*(.*)", line, re.DOTALL)):
        return [], ""
    name, rest = entry.groups()
    if names.is_operation(name) or "/" in name:
        key, reason = names.read_entry(name, rest)
        return [key], reason
    try:
        return [rule.name for rule in select_rules([name])], rest
    except InvalidArgumentError:
        with suppress(InvalidArgumentError):
            key, reason = names.read_entry(name, rest)
            return [key], reason
        raise


def read_key(key: str) -> list[str]:
    """Return the full names of the rules, or of the operation, that a dict's key stands for."""
    found, rest = read_line(re.sub(r"\s*,\s*", ",", key))
    # A mistyped dtype must not pass for a reason, which would excuse every dtype.
    if not found or rest.strip():
        raise InvalidArgumentError(
            f"{key!r} is not a rule, a group or an operation.",
            hint="Write a key such as devices-3, stablehlo.sine or stablehlo.sine/bfloat16.",
        )
    return found


def of_plugin(plugin: str, known: Mapping[str, str]) -> dict[str, str]:
    """A class may name what only a later xlaplug or jaxlib has, so a wrong key is no error."""
    reasons: dict[str, str] = {}
    for key, reason in known.items():
        try:
            reasons |= dict.fromkeys(read_key(key), reason)
        except InvalidArgumentError as error:
            warning = f"The known failure {key!r} of the plugin {plugin} is ignored. {error}"
            warnings.warn(printable(warning), stacklevel=1)
    return reasons
