"""Reads a plugin's optimized program and the shardings in it, in the way that JAX does."""

import numpy as np

from xlaplug._base import jaxlib_adapter
from xlaplug._programs import hlo
from xlaplug._programs.child import convert_in_child
from xlaplug._programs.protobuf import integers, number_in, submessages
from xlaplug.conformance._expect import Unsupported, Violation, expect
from xlaplug.conformance._harness import Array
from xlaplug.errors import Error, FailedPreconditionError

# Field numbers in XLA's hlo.proto and xla_data.proto, each named after its message and field.
_MODULE_OUTPUT_SHARDING, _MODULE_PARAMETER_SHARDINGS = 12, 14
_SHARDING_TYPE, _SHARDING_TILES, _SHARDING_DEVICES, _SHARDING_PARTS = 1, 3, 4, 5
_REPLICATED, _TUPLE, _TILED = 0, 2, 3


def stated_shardings(program_format: str, code: bytes) -> tuple[list[memoryview], list[memoryview]]:
    """Return the `OpSharding` of each parameter, and that of each result."""
    module = hlo_module(program_format, code)
    is_mlir = program_format == "mlir"
    missing = "The optimized program has no " + ("module attribute mhlo." if is_mlir else "")
    results = submessages(module, _MODULE_OUTPUT_SHARDING)
    expect(results, f"{missing}spmd_output_sharding.")
    parameters = submessages(module, _MODULE_PARAMETER_SHARDINGS)
    expect(parameters, f"{missing}spmd_parameters_shardings.")
    if number_in(results[0], _SHARDING_TYPE) == _TUPLE:
        results = submessages(results[0], _SHARDING_PARTS)
    return parameters, results


def shards_of(vector: Array, sharding: memoryview) -> list[Array]:
    """Return the part of the vector that each of two partitions has under that sharding."""
    kind, tiles = number_in(sharding, _SHARDING_TYPE), integers(sharding, _SHARDING_TILES)
    if kind == _REPLICATED or (kind == _TILED and tiles == [1, 2]):
        return [vector, vector]
    # The short form lists no devices, and can only mean their natural order here.
    owners = integers(sharding, _SHARDING_DEVICES) or [0, 1]
    expect(
        kind == _TILED and tiles in ([2], [2, 1]) and sorted(owners) == [0, 1],
        f"A sharding of type {kind}, with the tiles {tiles} on the partitions {owners}, does not "
        "fit a vector on two partitions.",
    )
    halves = np.split(vector, 2)
    return [halves[owners.index(partition)] for partition in range(2)]


def hlo_module(program_format: str, code: bytes) -> memoryview:
    """Return the program as an `HloModuleProto`."""
    expect(
        program_format in ("hlo_with_config", "mlir"),
        f"The format is {program_format!r}, but frameworks read only hlo_with_config and mlir.",
    )
    try:
        if (module := hlo.module_in(program_format, code)) is not None:
            return module
        convert = f"{jaxlib_adapter.__name__}:stablehlo_to_hlo"
        return memoryview(convert_in_child(convert, code, "StableHLO"))
    except Error as error:
        if isinstance(error, FailedPreconditionError) and error.requirement:
            raise Unsupported(f"The program cannot be read on this machine: {error}") from None
        raise Violation(f"The optimized program cannot be read. {error.summary}") from None
