"""Reads a program's parameter types, which PJRT has no call for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xlaplug.errors import UnimplementedError
from xlaplug.programs.array_type import BY_MLIR_NAME, BY_XLA_NUMBER, ArrayType
from xlaplug.programs.protobuf import integers, submessages

_TUPLE, _TOKEN = 13, 17
STRING_OR_COMMENT = r'"(?:[^"\\\n]++|\\.)*+"|//[^\n]*'
_MAIN = re.compile(rf'(func\.func\s+(?:\w+\s+)?@"?main"?\s*\()|{STRING_OR_COMMENT}')
_PUNCTUATION = re.compile(rf"{STRING_OR_COMMENT}|->|[(\[{{<>}}\]),]")
_TENSOR = re.compile(r"tensor<((?:[\d?*]+x)*)(complex<\w+>|\w+)[>,]")


class Signature(NamedTuple):
    """None stands for a type that is unknown here; no results, for a count that is."""

    parameters: tuple[ArrayType | None, ...]
    results: tuple[ArrayType | None, ...] = ()


def from_hlo(program_format: str, code: bytes) -> Signature | None:
    """From the program shape in an HloModuleProto."""
    if program_format not in ("hlo", "hlo_with_config"):
        return None
    try:
        module = memoryview(code)
        if program_format == "hlo_with_config":
            (module,) = submessages(module, 1)
        (program_shape,) = submessages(module, 4)
        (result,) = submessages(program_shape, 2)
        results = submessages(result, 4) if integers(result, 2) == [_TUPLE] else [result]
        parameters = submessages(program_shape, 1)
        return Signature(
            tuple(_hlo_parameter(index, shape) for index, shape in enumerate(parameters)),
            tuple(map(_hlo_array, results)),
        )
    except ValueError:
        return None


def from_text(text: str) -> Signature | None:
    """From the declaration of `main` in StableHLO text."""
    main = next((match for match in _MAIN.finditer(text) if match[1]), None)
    if main is None:
        return None
    declarations = _declarations(text, main.end())
    return Signature(tuple(_text_parameter(*pair) for pair in enumerate(declarations)))


def _hlo_array(shape: memoryview) -> ArrayType | None:
    (element_type,) = integers(shape, 2)
    if element_type not in BY_XLA_NUMBER or any(integers(shape, 6)):
        return None
    return ArrayType(BY_XLA_NUMBER[element_type], tuple(integers(shape, 3)))


def _hlo_parameter(index: int, shape: memoryview) -> ArrayType | None:
    if integers(shape, 2) in ([_TUPLE], [_TOKEN]) or any(integers(shape, 6)):
        raise _not_an_array(index)
    return _hlo_array(shape)


def _declarations(text: str, start: int) -> Iterator[str]:
    """Each parameter's text, without its strings, comments and spaces."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        if token[0] in "([{<":
            depth += 1
        elif depth == 0 and token[0] in (",", ")"):
            if declaration := re.sub(rf"{STRING_OR_COMMENT}|\s", "", text[start : token.start()]):
                yield declaration
            if token[0] == ")":
                return
            start = token.end()
        elif token[0] in (")", "]", "}", ">"):
            depth -= 1


def _text_parameter(index: int, declaration: str) -> ArrayType | None:
    declared_type = declaration.partition(":")[2]
    tensor = _TENSOR.match(declared_type)
    if declared_type.startswith(("tuple<", "!stablehlo.token")):
        raise _not_an_array(index)
    if tensor is None or tensor[2] not in BY_MLIR_NAME:
        return None
    dimensions = tensor[1].split("x")[:-1]
    if not all(map(str.isdecimal, dimensions)):
        raise _not_an_array(index)
    return ArrayType(BY_MLIR_NAME[tensor[2]], tuple(map(int, dimensions)))


def _not_an_array(index: int) -> UnimplementedError:
    # The CPU plugin aborts when a plain array is passed for a bounded dynamic one.
    return UnimplementedError(
        f"Parameter {index} of the program is a tuple, a token or an array of dynamic shape, none "
        "of which can be passed from the host. Lower the program for arrays of fixed shape."
    )
