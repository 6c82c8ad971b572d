"""Reads a program's parameter types, which PJRT has no call for."""

import re
from typing import NamedTuple

from xlaplug.errors import UnimplementedError
from xlaplug.programs import declarations, hlo
from xlaplug.programs.array_type import BY_MLIR_NAME, BY_XLA_NUMBER, ArrayType
from xlaplug.programs.protobuf import integers

DONATED = re.compile(r"tf\.aliasing_output|jax\.buffer_donor\W*true")


class Signature(NamedTuple):
    """None stands for a type that is unknown here; no results, for a count that is."""

    parameters: tuple[ArrayType | None, ...]
    results: tuple[ArrayType | None, ...] = ()
    donated: tuple[int, ...] = ()


def from_hlo(program_format: str, code: bytes) -> Signature | None:
    """From the program shape in an HloModuleProto."""
    try:
        module = hlo.module_in(program_format, code)
        if module is None:
            return None
        parameters, results = hlo.boundary(module)
        return Signature(
            tuple(_hlo_parameter(index, shape) for index, shape in enumerate(parameters)),
            tuple(map(_hlo_array, results)),
            hlo.donated(module),
        )
    except ValueError:
        return None


def from_text(text: str) -> Signature | None:
    """From the declaration of `main` in StableHLO text."""
    spans = declarations.parameter_spans(text)
    if spans is None:
        return None
    types = [declarations.type_in(text[span]) for span in spans]
    return Signature(
        tuple(_text_parameter(*pair) for pair in enumerate(types)),
        donated=tuple(index for index, span in enumerate(spans) if DONATED.search(text[span])),
    )


def _hlo_array(shape: memoryview) -> ArrayType | None:
    (element_type,) = integers(shape, 2)
    if element_type not in BY_XLA_NUMBER or any(integers(shape, 6)):
        return None
    return ArrayType(BY_XLA_NUMBER[element_type], tuple(integers(shape, 3)))


def _hlo_parameter(index: int, shape: memoryview) -> ArrayType | None:
    if integers(shape, 2) in ([hlo.TUPLE], [hlo.TOKEN]) or any(integers(shape, 6)):
        raise _not_an_array(index)
    return _hlo_array(shape)


def _text_parameter(index: int, declared_type: str) -> ArrayType | None:
    if declared_type.startswith(("tuple<", "!stablehlo.token")):
        raise _not_an_array(index)
    tensor = declarations.tensor_parts(declared_type)
    if tensor is None or tensor[1] not in BY_MLIR_NAME:
        return None
    if (array := array_type_of(declared_type)) is None:
        raise _not_an_array(index)
    return array


def array_type_of(declared_type: str) -> ArrayType | None:
    """None unless it is a tensor of fixed shape and a known element type."""
    dimensions, element = declarations.tensor_parts(declared_type) or ([], "")
    if element not in BY_MLIR_NAME or not all(x.isdecimal() and len(x) < 20 for x in dimensions):
        return None
    return ArrayType(BY_MLIR_NAME[element], tuple(map(int, dimensions)))


def _not_an_array(index: int) -> UnimplementedError:
    # The CPU plugin aborts when a plain array is passed for a bounded dynamic one.
    return UnimplementedError(
        f"Parameter {index} of the program is a tuple, a token or an array of dynamic shape, none "
        "of which can be passed from the host.",
        hint="Lower the program for arrays of fixed shape.",
    )
