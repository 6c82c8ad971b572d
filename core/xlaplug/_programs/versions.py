"""Converts a program to a StableHLO version that the plugin reads."""

from collections.abc import Callable, Mapping
from typing import TypeAlias, TypeVar

from xlaplug._base.log import logger
from xlaplug._base.upstream import Upstream
from xlaplug._programs import jaxlib_mlir
from xlaplug._programs.diagnostics import USE_JAXLIB, explain
from xlaplug.errors import Error, FailedPreconditionError

_T = TypeVar("_T")
Version: TypeAlias = tuple[int, ...]


def compile_compatibly(
    code: bytes, attributes: Mapping[str, object], compile_code: Callable[[bytes], _T]
) -> _T:
    """Compile the program as it is, and convert it only if the plugin cannot read it."""
    try:
        return compile_code(code)
    except Error as error:
        converted = _convert(code, attributes, error)
    try:
        return compile_code(converted)
    except Error as error:
        raise explain(error) from None


def _convert(code: bytes, attributes: Mapping[str, object], error: Error) -> bytes:
    """Return the converted program, or raise the plugin's error with a hint if that cannot help."""
    newest = _version(attributes.get("stablehlo_current_version"))
    oldest = _version(attributes.get("stablehlo_minimum_version"))
    producer = jaxlib_mlir.PORTABLE.match(code)
    declared = tuple(map(int, producer.groups())) if producer else None
    if declared and oldest and declared < oldest:
        raise explain(
            error,
            f"The program is StableHLO {_dotted(declared)}, and the oldest that this plugin reads "
            f"is {_dotted(oldest)}. Export it again with a current framework.",
        ) from None
    # XLA gives parse failures no status code of their own.
    is_unreadable = Upstream.UNREADABLE_PROGRAM.search(error._upstream)
    if Upstream.CHECK_OPERATION.search(error._upstream):
        raise explain(error) from None
    if not newest or not (is_unreadable or (declared and declared > newest)):
        raise explain(error) from None
    logger.debug("The plugin cannot read the program, so it is converted to %s.", _dotted(newest))
    try:
        return jaxlib_mlir.serialize(code, _dotted(newest))
    except FailedPreconditionError as failure:
        raise _not_converted(error, failure, declared, newest) from None


def _not_converted(
    error: Error, failure: Error, declared: Version | None, newest: Version
) -> Error:
    if parser := Upstream.PARSER_VERSION.search(failure._upstream):
        if declared is None:
            return explain(
                error, "jaxlib cannot read it either. Correct it, or upgrade jaxlib if it is newer."
            )
        if declared <= tuple(map(int, parser.groups())):
            return explain(error, "The program is damaged or cut short. Copy or export it again.")
    age = f"is StableHLO {_dotted(declared)}" if declared else "may be too new"
    detail = (
        f"The program {age} and this plugin reads up to {_dotted(newest)}. Converting it down "
        f"failed: {failure.summary}"
    )
    hint = f"Use a newer plugin or jaxlib, or export the program for version {_dotted(newest)}."
    return explain(error._with_context(detail=detail), hint if parser else f"{hint} {USE_JAXLIB}")


def _version(attribute: object) -> Version | None:
    return tuple(attribute) if isinstance(attribute, list) and len(attribute) == 3 else None


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
