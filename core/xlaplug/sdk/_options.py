"""The named values that cross the C API: a plugin's attributes, and a client's create options."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from xlaplug._base import jaxlib_adapter as jaxlib
from xlaplug._discovery.choice import Choice
from xlaplug._options.assignments import Text
from xlaplug._options.resolution import layer_of, values_of
from xlaplug._options.schema import read_value
from xlaplug._options.source import CALL, Source, SourceKind
from xlaplug._runtime import startup
from xlaplug.errors import InvalidArgumentError
from xlaplug.sdk._backend import Backend

# The types are in the order of PJRT_NamedValue_Type.
_KINDS = (str, int, list, float, bool)
# JAX's own loader adds these in a job, whether or not the plugin has them.
_ADDED_BY_JAX = ("node_id", "num_nodes")


def from_native(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape")
    return list(value) if isinstance(value, tuple) else value


def to_native(value: Any) -> Any:
    if isinstance(value, str):
        return value.encode(errors="surrogateescape")
    return tuple(value) if isinstance(value, list) else value


def create_options(
    choice: Choice, sent: Sequence[tuple[bytes, Any]], *, is_prepared: bool
) -> dict[str, Any]:
    schema = choice.resolver.schema
    # PJRT's floats have 32 bits. The shortest decimal is the 0.1 that the user wrote.
    given = {
        from_native(name): float(str(np.float32(x))) if isinstance(x, float) else from_native(x)
        for name, x in sent
    }
    if is_prepared:
        return {k: schema[k]._check_type(x, CALL) if k in schema else x for k, x in given.items()}
    # Another host knows nothing of the class, so its hooks, defaults and variables apply here.
    typed = {
        name: Text(value) if isinstance(value, str) and name in schema else value
        for name, value in given.items()
        if name in schema or name not in _ADDED_BY_JAX
    }
    return values_of(startup.prepare(choice, layer_of(typed, CALL)))


def stablehlo_version_of(backend: type[Backend]) -> str | None:
    """Return the version to convert programs to, or None if the backend reads all of jaxlib's."""
    stated = backend.stablehlo_version
    if stated is None:
        return None
    oldest = jaxlib.stablehlo_version(oldest=True)
    is_valid = isinstance(stated, str) and re.fullmatch(r"\d{1,9}(\.\d{1,9}){2}", stated)
    if not is_valid or _numbers(stated) < _numbers(oldest):
        raise InvalidArgumentError(
            f"{backend.__name__}.stablehlo_version is {stated!r}.",
            hint=f'Make it a string such as "1.9.0", and at least {oldest}.',
        )
    return stated if _numbers(stated) < _numbers(jaxlib.stablehlo_version()) else None


def attributes_of(backend: type[Backend]) -> tuple[tuple[bytes, int, object], ...]:
    newest = stablehlo_version_of(backend) or jaxlib.stablehlo_version()
    stated = {
        **backend.attributes,
        "stablehlo_current_version": _numbers(newest),
        "stablehlo_minimum_version": _numbers(jaxlib.stablehlo_version(oldest=True)),
        "supports_donation": bool(backend.supports_donation),
        # All copies of the library are the same, so this tells their cache entries apart.
        "python_backend": f"{backend.__module__}:{backend.__qualname__}",
    }
    source = Source(SourceKind.PLUGIN, f"{backend.__name__}.attributes")
    values = {name: read_value(name, value, source) for name, value in stated.items()}
    return tuple((to_native(k), _KINDS.index(type(x)), to_native(x)) for k, x in values.items())


def _numbers(version: str) -> list[int]:
    return list(map(int, version.split(".")))
