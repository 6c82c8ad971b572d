"""Reads a program's parameter types, for which PJRT has no function."""

from typing import NamedTuple

from xlaplug._programs import hlo, scan
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.jaxlib_mlir import Declaration, Module
from xlaplug._programs.protobuf import submessages
from xlaplug.errors import UnimplementedError

_SHAPE_TUPLE_SHAPES = 4


class Signature(NamedTuple):
    """An unknown type is None. `results` is empty if even their number is unknown."""

    parameters: tuple[ArrayType | None, ...]
    results: tuple[ArrayType | None, ...] = ()
    donated: tuple[int, ...] = ()


def from_hlo(program_format: str, code: bytes, *, tupled: bool = False) -> Signature | None:
    """Return None if the format is not HLO, or if the proto is damaged.

    With `tupled`, the parameters are the elements of the only one, and `donated` is not theirs.
    """
    try:
        module = hlo.module_in(program_format, code)
        if module is None:
            return None
        parameters, results = hlo.entry_shapes(module)
        if tupled and len(parameters) == 1:
            parameters = submessages(parameters[0], _SHAPE_TUPLE_SHAPES)
        _check_arrays([hlo.is_fixed_array(shape) for shape in parameters])
        return Signature(
            tuple(map(hlo.array_type, parameters)),
            tuple(map(hlo.array_type, results)),
            hlo.donated(module),
        )
    except ValueError:
        return None


def from_stablehlo(code: bytes) -> Signature | None:
    """Return None if there is no `main`. Raises FailedPreconditionError as `Module` does."""
    if (plain := scan.plain_parameters(code)) is not None:
        return Signature(plain)
    module = Module(code)
    if module.main is None:
        return None
    parameters = module.parameters()
    _check_arrays([getattr(x.type, "has_static_shape", False) for x in parameters])
    donated = tuple(index for index, x in enumerate(parameters) if is_donated(x))
    return Signature(tuple(x.array_type for x in parameters), donated=donated)


def is_donated(parameter: Declaration) -> bool:
    attributes = parameter.attributes
    return "tf.aliasing_output" in attributes or str(attributes.get("jax.buffer_donor")) == "true"


def _check_arrays(is_fixed_array: list[bool]) -> None:
    # The CPU plugin aborts when a plain array is passed for a bounded dynamic one.
    if not all(is_fixed_array):
        raise UnimplementedError(
            f"Parameter {is_fixed_array.index(False)} of the program is a tuple, a token or an "
            "array of dynamic shape, none of which can be passed from the host.",
            hint="Lower the program for arrays of fixed shape.",
        )
