"""Cases for operations that frameworks emit, and that none of JAX's cases has."""

from collections.abc import Iterator, Sequence
from functools import partial
from string import Template
from typing import NamedTuple

import numpy as np

from xlaplug._compare.results import Array
from xlaplug._programs.array_type import ArrayType, mlir_type
from xlaplug.conformance._operators.cases import FLOATS, INTEGERS, Case

_COMMON = ("bfloat16", "float32", "int32")
_SIZE = 8
_SHAPES = {"matrix": (_SIZE, _SIZE), "vector": (_SIZE,), "scalar": ()}
_NORM = "{epsilon = 1.0e-3 : f32, feature_index = 1 : i64}"


class _Form(NamedTuple):
    """`body` takes %a, %b and so on, and defines %r. `$matrix` is a type of the case's dtype."""

    dtypes: Sequence[str]
    parameters: Sequence[str]
    body: str
    results: Sequence[str] = ("$matrix",)
    is_positive: bool = False
    functions: str = ""


def _elementwise(operation: str, dtypes: Sequence[str]) -> _Form:
    return _Form(dtypes, ["matrix"], f'%r = "{operation}"(%a) : ($matrix) -> $matrix')


_FORMS = {
    "batch_norm_grad": _Form(
        FLOATS,
        ["matrix", "vector", "vector", "vector", "matrix"],
        f"""%r:3 = "stablehlo.batch_norm_grad"(%a, %b, %c, %d, %e) {_NORM}
            : ($matrix, $vector, $vector, $vector, $matrix) -> ($matrix, $vector, $vector)""",
        ["$matrix", "$vector", "$vector"],
        is_positive=True,
    ),
    "batch_norm_inference": _Form(
        FLOATS,
        ["matrix", *["vector"] * 4],
        f"""%r = "stablehlo.batch_norm_inference"(%a, %b, %c, %d, %e) {_NORM}
            : ($matrix, $vector, $vector, $vector, $vector) -> $matrix""",
        is_positive=True,
    ),
    "batch_norm_training": _Form(
        FLOATS,
        ["matrix", "vector", "vector"],
        f"""%r:3 = "stablehlo.batch_norm_training"(%a, %b, %c) {_NORM}
            : ($matrix, $vector, $vector) -> ($matrix, $vector, $vector)""",
        ["$matrix", "$vector", "$vector"],
    ),
    "case": _Form(
        _COMMON,
        ["matrix", "matrix", "matrix", "index"],
        """%r = "stablehlo.case"(%d) ({ stablehlo.return %a : $matrix },
            { stablehlo.return %b : $matrix }, { stablehlo.return %c : $matrix })
            : (tensor<i32>) -> $matrix""",
    ),
    "composite": _Form(
        _COMMON,
        ["matrix", "matrix"],
        """%r = stablehlo.composite "xlaplug.second" %a, %b {decomposition = @second}
            : ($matrix, $matrix) -> $matrix""",
        functions="""func.func private @second(%a: $matrix, %b: $matrix) -> $matrix {
            return %b : $matrix
        }""",
    ),
    "count_leading_zeros": _elementwise("stablehlo.count_leading_zeros", INTEGERS),
    "dot": _Form(
        (*FLOATS, "int8", "int32"),
        ["matrix", "matrix"],
        "%r = stablehlo.dot %a, %b : ($matrix, $matrix) -> $matrix",
    ),
    "if": _Form(
        _COMMON,
        ["matrix", "matrix", "true", "false"],
        """%x = "stablehlo.if"(%c) ({ stablehlo.return %a : $matrix },
            { stablehlo.return %b : $matrix }) : (tensor<i1>) -> $matrix
        %r = "stablehlo.if"(%d) ({ stablehlo.return %b : $matrix },
            { stablehlo.return %x : $matrix }) : (tensor<i1>) -> $matrix""",
    ),
    # JAX writes it as an exponential and a division.
    "logistic": _elementwise("stablehlo.logistic", FLOATS),
    "map": _Form(
        _COMMON,
        ["matrix", "matrix"],
        """%r = "stablehlo.map"(%a, %b) ({
        ^body(%x: $scalar, %y: $scalar):
            %z = stablehlo.subtract %x, %y : $scalar
            stablehlo.return %z : $scalar
        }) {dimensions = array<i64: 0, 1>} : ($matrix, $matrix) -> $matrix""",
    ),
    "optimization_barrier": _elementwise("stablehlo.optimization_barrier", _COMMON),
    "round": _elementwise("stablehlo.round_nearest_even", FLOATS),
    "square": _elementwise("chlo.square", FLOATS),
    "tuple": _Form(
        _COMMON,
        ["matrix", "matrix"],
        """%pair = stablehlo.tuple %a, %b : tuple<$matrix, $matrix>
        %r = stablehlo.get_tuple_element %pair[1] : (tuple<$matrix, $matrix>) -> $matrix""",
    ),
}
_FIXED = {"index": np.array(1, np.int32), "true": np.array(True), "false": np.array(False)}


def load() -> Iterator[Case]:
    for group, form in _FORMS.items():
        for dtype in form.dtypes:
            yield Case(f"{group}_xlaplug_{dtype}", group, dtype, partial(_lower, form, dtype))


def _lower(form: _Form, dtype: str, seed: int) -> tuple[bytes, list[Array]]:
    generator = np.random.RandomState(seed)
    arrays = [
        _FIXED[x] if x in _FIXED else _random(generator, ArrayType(dtype, _SHAPES[x]), form)
        for x in form.parameters
    ]
    named = zip("abcde", arrays, strict=False)
    parameters = ", ".join(f"%{name}: {mlir_type(x.dtype.name, x.shape)}" for name, x in named)
    values, types = ", ".join(f"%r#{i}" for i in range(len(form.results))), ", ".join(form.results)
    text = f"""func.func @main({parameters}) -> ({types}) {{
        {form.body}
        return {values} : {types}
    }}
    {form.functions}"""
    shapes = {name: mlir_type(dtype, shape) for name, shape in _SHAPES.items()}
    return Template(text).substitute(shapes).encode(), arrays


def _random(generator: np.random.RandomState, array: ArrayType, form: _Form) -> Array:
    dtype, shape = array.dtype, array.shape
    if dtype.kind in "iu":
        # Numbers of every length, of both signs.
        bits = generator.randint(0, 2**64, shape, np.uint64).astype(dtype)
        return np.asarray(bits >> generator.randint(0, 8 * dtype.itemsize, shape).astype(dtype))
    values = np.asarray(3 * generator.standard_normal(shape))
    # Every third number is a multiple of a half, so that rounding meets ties.
    values.flat[::3] = np.round(2 * values.flat[::3]) / 2
    return np.asarray(np.abs(values) + 0.5 if form.is_positive else values, dtype)
