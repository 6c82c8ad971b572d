"""Reads the arithmetic in a symbolic dimension, such as "2*b + 1". Nothing in it is executed."""

import ast
import operator
import re
from collections.abc import Callable, Mapping

from xlaplug.errors import UnimplementedError

# A variable may be named like one of Python's keywords, so each is replaced before parsing.
_VARIABLE = re.compile(r"\b[^\W\d]\w*+(?!\()")
_FUNCTIONS: dict[object, Callable[..., int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    "floordiv": operator.floordiv,
    "mod": operator.mod,
    "max": max,
    "min": min,
}


def variables(dimension: str) -> list[str]:
    return _VARIABLE.findall(dimension)


def evaluate(dimension: int | str, values: Mapping[str, int]) -> int:
    if isinstance(dimension, int):
        return dimension
    numeric = _VARIABLE.sub(lambda name: f"({values[name[0]]})", dimension).replace("^", "**")
    try:
        return _value(ast.parse(numeric, mode="eval").body)
    except (SyntaxError, KeyError, TypeError, ZeroDivisionError):
        raise UnimplementedError(
            f"The size of the symbolic dimension {dimension} cannot be computed.",
            hint="Give the inputs themselves.",
        ) from None


def _value(node: ast.expr) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.UnaryOp(sign, operand):
            return _FUNCTIONS[type(sign)](_value(operand))
        case ast.BinOp(left, sign, right):
            return _FUNCTIONS[type(sign)](_value(left), _value(right))
        case ast.Call(ast.Name(name), operands):
            return _FUNCTIONS[name.lower()](*map(_value, operands))
    raise TypeError
