"""Cases for elementwise operations on ties, infinities and numbers of every size.

JAX's own cases draw small numbers at random, and some have a single element.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from xlaplug._compare import inputs
from xlaplug._compare.results import Array
from xlaplug._programs.array_type import ArrayType, mlir_type
from xlaplug.conformance._operators.cases import FLOATS, INTEGERS, Case

_SHAPE = (1024,)
_NUMBERS = (*FLOATS, *INTEGERS)

# Each group's operation. Integer division and conversions to integers are left out, because
# StableHLO does not say what they give when they overflow.
_UNARY = {
    **{x: x for x in ("abs", "cbrt", "ceil", "floor", "log", "rsqrt", "sign", "sqrt", "tan")},
    "cos": "cosine",
    "exp": "exponential",
    "expm1": "exponential_minus_one",
    "log1p": "log_plus_one",
    "logistic": "logistic",
    "neg": "negate",
    "round": "round_nearest_afz",
    "sin": "sine",
    "tanh": "tanh",
}
_BINARY = {"atan2": "atan2", "div": "divide", "pow": "power", "rem": "remainder"}
_ARITHMETIC = {
    "add": "add",
    "max": "maximum",
    "min": "minimum",
    "mul": "multiply",
    "sub": "subtract",
}


class _Form(NamedTuple):
    """One operation, with the dtypes of its operands and of its result."""

    operation: str
    operands: Sequence[str]
    result: str
    attributes: str = ""


def _forms() -> Iterator[tuple[str, _Form]]:
    tables = (_UNARY, FLOATS, 1), (_BINARY, FLOATS, 2), (_ARITHMETIC, _NUMBERS, 2)
    for table, dtypes, count in tables:
        for group, operation in table.items():
            yield from ((group, _Form(operation, [x] * count, x)) for x in dtypes)
    for dtype in (*_NUMBERS, "bool"):
        yield "select_n", _Form("select", ["bool", dtype, dtype], dtype)
        for group in ("eq", "ge", "gt", "le", "lt", "ne"):
            direction = f"comparison_direction = #stablehlo<comparison_direction {group.upper()}>"
            yield group, _Form("compare", [dtype, dtype], "bool", direction)
    for dtype in FLOATS:
        yield "is_finite", _Form("is_finite", [dtype], "bool")
        if dtype != "float32":
            yield "convert_element_type", _Form("convert", ["float32"], dtype)
            yield "convert_element_type", _Form("convert", [dtype], "float32")


def load() -> Iterator[Case]:
    for group, form in _forms():
        dtypes = dict.fromkeys([form.operands[-1], form.result])
        name = f"{group}_xlaplug_extreme_{'_to_'.join(dtypes)}"
        yield Case(name, group, form.operands[-1], partial(_lower, form), is_always_sampled=True)


def _lower(form: _Form, seed: int) -> tuple[bytes, list[Array]]:
    *types, result = (mlir_type(x, _SHAPE) for x in (*form.operands, form.result))
    names = [f"%arg{index}" for index in range(len(types))]
    parameters = ", ".join(map("{}: {}".format, names, types))
    text = f"""func.func @main({parameters}) -> {result} {{
        %r = "stablehlo.{form.operation}"({", ".join(names)}) {{{form.attributes}}}
            : ({", ".join(types)}) -> {result}
        return %r : {result}
    }}"""
    random = np.random.default_rng(seed)
    return text.encode(), [inputs.extreme(ArrayType(x, _SHAPE), random) for x in form.operands]
