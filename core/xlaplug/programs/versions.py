"""Brings a program within the StableHLO versions that a plugin reads."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from xlaplug.errors import Error, FailedPreconditionError
from xlaplug.programs import jaxlib_mlir

_T = TypeVar("_T")
Version: TypeAlias = tuple[int, ...]

_PRODUCER = re.compile(rb"ML\xefR.StableHLO_v(\d{1,9})\.(\d{1,9})\.(\d{1,9})", re.DOTALL)
# XLA gives parse failures no status code of their own.
_UNREADABLE = re.compile(r"Failed to parse|error: .*(unknown|unregistered|expected)", re.I)


def compile_compatibly(
    code: bytes, attributes: Mapping[str, object], compile_code: Callable[[bytes], _T]
) -> _T:
    """Compile as it is, and convert only a program that the plugin cannot read."""
    try:
        return compile_code(code)
    except Error as error:
        refusal = error

    newest = _version(attributes.get("stablehlo_current_version"))
    oldest = _version(attributes.get("stablehlo_minimum_version"))
    producer = _PRODUCER.match(code)
    declared = tuple(map(int, producer.groups())) if producer else None
    if declared and oldest and declared < oldest:
        raise refusal._explained(
            after=f"The program is StableHLO {_dotted(declared)}, and the oldest that this plugin "
            f"reads is {_dotted(oldest)}. Export it again with a current framework."
        ) from None
    too_new = declared and newest and declared > newest
    if not newest or not (too_new or _UNREADABLE.search(str(refusal))):
        raise refusal

    try:
        converted = jaxlib_mlir.serialize(code, _dotted(newest))
    except FailedPreconditionError as failure:
        if "Failed to parse" in str(failure) and not too_new:
            advice = "jaxlib cannot read it either. Correct the program, or export it again."
        else:
            age = f"is StableHLO {_dotted(declared)}" if declared else "may be too new"
            advice = (
                f"The program {age} and this plugin reads up to {_dotted(newest)}. Converting it "
                f"down failed: {failure}\nUse a newer plugin or jaxlib, or export the program for "
                f"version {_dotted(newest)}."
            )
        raise refusal._explained(after=advice) from None
    return compile_code(converted)


def _version(attribute: object) -> Version | None:
    return tuple(attribute) if isinstance(attribute, list) and len(attribute) == 3 else None


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
