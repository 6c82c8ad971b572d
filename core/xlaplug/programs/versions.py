"""Brings a program within the StableHLO versions that a plugin reads."""

import re
from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from xlaplug.errors import Error, FailedPreconditionError
from xlaplug.programs import jaxlib_mlir
from xlaplug.programs.diagnostics import explain, without_dumps

_T = TypeVar("_T")
Version: TypeAlias = tuple[int, ...]

_PARSER = re.compile(r"Failed to parse using StableHLO v(\d{1,9})\.(\d{1,9})\.(\d{1,9})")
# XLA gives parse failures no status code of their own.
_UNREADABLE = re.compile(r"Failed to parse|error: .{0,300}(unknown|unregistered|expected)", re.I)


def compile_compatibly(
    code: bytes, attributes: Mapping[str, object], compile_code: Callable[[bytes], _T]
) -> _T:
    """Compile as it is, and convert only a program that the plugin cannot read."""
    try:
        return compile_code(code)
    except Error as refusal:
        converted = _convert(code, attributes, refusal)
    try:
        return compile_code(converted)
    except Error as refusal:
        raise explain(refusal) from None


def _convert(code: bytes, attributes: Mapping[str, object], refusal: Error) -> bytes:
    """Raises `refusal`, explained, where converting cannot help."""
    newest = _version(attributes.get("stablehlo_current_version"))
    oldest = _version(attributes.get("stablehlo_minimum_version"))
    producer = jaxlib_mlir.PORTABLE.match(code)
    declared = tuple(map(int, producer.groups())) if producer else None
    if declared and oldest and declared < oldest:
        raise explain(
            refusal,
            f"The program is StableHLO {_dotted(declared)}, and the oldest that this plugin reads "
            f"is {_dotted(oldest)}. Export it again with a current framework.",
        ) from None
    if not newest or not (_UNREADABLE.search(str(refusal)) or (declared and declared > newest)):
        raise explain(refusal) from None
    try:
        return jaxlib_mlir.serialize(code, _dotted(newest))
    except FailedPreconditionError as failure:
        raise explain(refusal, _why_not_converted(str(failure), declared, newest)) from None


def _why_not_converted(failure: str, declared: Version | None, newest: Version) -> str:
    if parser := _PARSER.search(failure):
        if declared is None:
            return "jaxlib cannot read it either. Correct it, or upgrade jaxlib if it is newer."
        if declared <= tuple(map(int, parser.groups())):
            return "The program is damaged or cut short. Copy or export it again."
    age = f"is StableHLO {_dotted(declared)}" if declared else "may be too new"
    return (
        f"The program {age} and this plugin reads up to {_dotted(newest)}. Converting it down "
        f"failed: {without_dumps(failure)}\nUse a newer plugin or jaxlib, or export the program "
        f"for version {_dotted(newest)}."
    )


def _version(attribute: object) -> Version | None:
    return tuple(attribute) if isinstance(attribute, list) and len(attribute) == 3 else None


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
