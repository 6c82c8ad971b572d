"""Saves how a compiled program is called, and a model's weights with it.

docs/commands.md describes the format.
"""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from xlaplug._base.numbers import check_int
from xlaplug._programs.calls.array_files import (
    Arrays,
    is_safetensors,
    parse_safetensors,
    to_safetensors,
)
from xlaplug._programs.storage import container
from xlaplug.errors import FailedPreconditionError

_EXECUTABLE = "xlaplug.executable"
# The version of the header's `call`. It is apart from the file's, which any release must load.
_CALL_FORMAT = 1


class Interface(NamedTuple):
    """The names of a program's inputs and results, where "" is no name, and its stored weights.

    Parameter i takes number `order[i]` of the inputs and then the weights. Without `order`, the
    parameters are the inputs.
    """

    inputs: Sequence[str] = ()
    results: Sequence[str] = ()
    weights: Arrays = MappingProxyType({})
    order: Sequence[int] | None = None
    # The errors that a model raises for bad values. Its last result says which of them apply.
    checks: Sequence[Mapping[str, Any]] = ()
    # For the parameters and for the results of a sharded model: each array's shape, its number of
    # tiles in each dimension, and the tile of each device.
    splits: Sequence[Sequence[Any]] | None = None
    # The other names of tied weights, each with the name that the array has in `weights`.
    aliases: Mapping[str, str] = MappingProxyType({})


def is_saved(data: bytes) -> bool:
    if is_safetensors(data):
        return f'"{_EXECUTABLE}"'.encode() in data[: 8 + int.from_bytes(data[:8], "little")]
    return container.is_container(data)


def pack(executable: bytes, interface: Interface) -> bytes:
    if interface.order is None and not any([*interface.inputs, *interface.results]):
        return executable
    header, payload = container.unpack(executable)
    weights = interface.weights
    stored = {"format": _CALL_FORMAT, "weights": list(weights), "sha256": _digest(weights)}
    header["call"] = interface._asdict() | stored | {"aliases": dict(interface.aliases)}
    packed = container.pack(header, payload)
    if not weights:
        return packed
    arrays = {**weights, _EXECUTABLE: np.frombuffer(packed, np.uint8)}
    return to_safetensors(arrays, hint="Run the model's own file instead of saving it.")


def unpack(data: bytes, path: str) -> tuple[bytes, Interface]:
    """Return what `Client.load` takes, and how it is called."""
    arrays = {}
    if is_safetensors(data):
        arrays = parse_safetensors(data, path)
        data = arrays.pop(_EXECUTABLE, np.zeros(0)).tobytes()
    header, _ = container.unpack(data)
    if "call" not in header:
        return data, Interface()
    with suppress(KeyError, TypeError, ValueError):
        if (version := header["call"]["format"]) == _CALL_FORMAT:
            return data, _read_interface(header["call"], arrays)
        if version > _CALL_FORMAT:
            raise FailedPreconditionError(
                f"{path} describes its inputs in format {version}, and this xlaplug reads format "
                f"{_CALL_FORMAT}.",
                hint="Upgrade xlaplug, or compile the program again.",
            )
    raise container.damage_error()


def _read_interface(call: Mapping[str, Any], arrays: Arrays) -> Interface:
    inputs, results, names = (list(map(str, call[x])) for x in ("inputs", "results", "weights"))
    # An executable that was taken out of its file has no weights, so they become inputs.
    weights = {name: arrays[name] for name in names} if arrays else {}
    if arrays and _digest(weights) != call["sha256"]:
        raise container.damage_error()
    order = call["order"]
    if order is not None:
        order = [check_int("order", x, 0, len(inputs) + len(names)) for x in order]
    checks = list(map(dict, call["checks"]))
    inputs += [] if arrays else names
    aliases = {str(x): name for x, name in dict(call["aliases"]).items() if name in weights}
    return Interface(inputs, results, weights, order, checks, call["splits"], aliases)


def _digest(weights: Arrays) -> str:
    digest = hashlib.sha256()
    for array in weights.values():
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
