"""Reads a program's parameter types, which PJRT has no call for."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from xlaplug.errors import UnimplementedError
from xlaplug.programs import hlo
from xlaplug.programs.array_type import BY_MLIR_NAME, BY_XLA_NUMBER, ArrayType
from xlaplug.programs.protobuf import integers

DONATED = re.compile(r"tf\.aliasing_output|jax\.buffer_donor\W*true")
STRING_OR_COMMENT = r'"(?:[^"\\\n]++|\\.)*+"|//[^\n]*'
_MAIN = re.compile(rf'(func\.func\s+(?:\w+\s+)?@"?main"?\s*\()|{STRING_OR_COMMENT}')
_PUNCTUATION = re.compile(rf"{STRING_OR_COMMENT}|->|[(\[{{<>}}\]),]")
_TENSOR = re.compile(r"tensor<((?:[\d?*]+x)*)(complex<\w+>|\w+)[>,]")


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
    spans = parameter_spans(text)
    if spans is None:
        return None
    declarations = [_bare(text[span]) for span in spans]
    return Signature(
        tuple(_text_parameter(*pair) for pair in enumerate(declarations)),
        donated=tuple(index for index, span in enumerate(spans) if DONATED.search(text[span])),
    )


def parameter_spans(text: str) -> list[slice] | None:
    """Where `main` declares each parameter."""
    main = next((match for match in _MAIN.finditer(text) if match[1]), None)
    if main is None:
        return None
    spans, start = [], main.end()
    for token in outer_punctuation(text, start):
        if token[0] in (",", ")"):
            spans.append(slice(start, token.start()))
            start = token.end()
    return [span for span in spans if _bare(text[span])]


def outer_punctuation(text: str, start: int) -> Iterator[re.Match[str]]:
    """The commas and outermost brackets of a list that is open at `start`, and its end."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        if token[0] in (")", "]", "}", ">"):
            depth -= 1
        if depth < 0 or (depth == 0 and len(token[0]) == 1):
            yield token
        if depth < 0:
            return
        if token[0] in ("(", "[", "{", "<"):
            depth += 1


def _bare(declaration: str) -> str:
    return re.sub(rf"{STRING_OR_COMMENT}|\s", "", declaration)


def _hlo_array(shape: memoryview) -> ArrayType | None:
    (element_type,) = integers(shape, 2)
    if element_type not in BY_XLA_NUMBER or any(integers(shape, 6)):
        return None
    return ArrayType(BY_XLA_NUMBER[element_type], tuple(integers(shape, 3)))


def _hlo_parameter(index: int, shape: memoryview) -> ArrayType | None:
    if integers(shape, 2) in ([hlo.TUPLE], [hlo.TOKEN]) or any(integers(shape, 6)):
        raise _not_an_array(index)
    return _hlo_array(shape)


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
