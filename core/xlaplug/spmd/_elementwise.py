"""Writes elementwise StableHLO whose results depend on neither the shape nor the compiler.

XLA's own functions, and the operations that it fuses or reorders, round differently in vector and
in scalar code. The last bit of an element would then depend on the shape of its shard. So every
sum and product here is rounded separately, as in IEEE 754, and the functions use nothing else.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partialmethod

import numpy as np

from xlaplug._programs.array_type import mlir_type
from xlaplug.spmd._split import Shape

# These counts are enough for the full precision of each type.
_NEWTON_STEPS = {"float32": 4, "float64": 5}
_SERIES_TERMS = {"float32": 7, "float64": 12}


class Builder:
    """Collects the operations of one function, whose arrays all have the same shape."""

    # Integer zeros that the compiler cannot see. Set this before any arithmetic on floats.
    opaque_zero: "Value"

    def __init__(self, shape: Shape) -> None:
        self.shape = shape
        self.lines: list[str] = []

    def emit(self, operation: str, dtype_name: str) -> "Value":
        name = f"%{len(self.lines)}"
        self.lines.append(f"{name} = stablehlo.{operation} {mlir_type(dtype_name, self.shape)}")
        return Value(self, name, dtype_name)


@dataclass
class Value:
    """An array in a `Builder`. As an operand, a number stands for a constant of the same type."""

    builder: Builder
    name: str
    dtype_name: str

    def apply(self, opcode: str, other: "Value | float") -> "Value":
        if not isinstance(other, Value):
            literal = f"{other:.17e}" if isinstance(other, float) else other
            other = self.builder.emit(f"constant dense<{literal}> :", self.dtype_name)
        result = self.builder.emit(f"{opcode} {self.name}, {other.name} :", self.dtype_name)
        if "float" not in self.dtype_name:
            return result
        # The compiler cannot fuse or reorder arithmetic across an operation on the bits.
        zero = self.builder.opaque_zero
        return (result.bitcast(zero.dtype_name) ^ zero).bitcast(self.dtype_name)

    def convert(self, dtype_name: str, opcode: str = "convert") -> "Value":
        source = mlir_type(self.dtype_name, self.builder.shape)
        return self.builder.emit(f"{opcode} {self.name} : ({source}) ->", dtype_name)

    def bitcast(self, dtype_name: str) -> "Value":
        return self.convert(dtype_name, "bitcast_convert")

    __add__ = partialmethod(apply, "add")
    __mul__ = partialmethod(apply, "multiply")
    __and__ = partialmethod(apply, "and")
    __or__ = partialmethod(apply, "or")
    __xor__ = partialmethod(apply, "xor")
    __lshift__ = partialmethod(apply, "shift_left")
    __rshift__ = partialmethod(apply, "shift_right_logical")


def log(x: Value) -> Value:
    """Return the logarithm of a positive `x`, as that of 2 ** exponent times a factor near 1."""
    info, smallest_factor = np.finfo(np.dtype(x.dtype_name)), _bits_of(math.sqrt(0.5), x)
    shifted = x.bitcast(f"uint{info.bits}") + (_bits_of(1, x) - smallest_factor)
    exponent = (shifted >> info.nmant).convert(x.dtype_name) + (1.0 - info.maxexp)
    factor = ((shifted & (2**info.nmant - 1)) + smallest_factor).bitcast(x.dtype_name)

    # Newton's method finds 1 / (factor + 1) without a division.
    negated = (factor + 1.0) * -1.0
    inverse = negated * 0.24 + 0.99
    for _ in range(_NEWTON_STEPS[x.dtype_name]):
        inverse *= negated * inverse + 2.0
    coefficients = [2 / (2 * k + 1) for k in range(_SERIES_TERMS[x.dtype_name])]
    return exponent * math.log(2) + _odd_series((factor + -1.0) * inverse, coefficients)


def sqrt(x: Value) -> Value:
    """Return the square root of a positive `x`."""
    bits = np.finfo(np.dtype(x.dtype_name)).bits
    # Negating and halving the exponent gives a first guess of 1 / sqrt(x).
    guess: Value = ((x.bitcast(f"uint{bits}") >> 1) ^ (2**bits - 1)) + _bits_of(1, x) * 3 // 2
    inverse, negated_half = guess.bitcast(x.dtype_name), x * -0.5
    for _ in range(_NEWTON_STEPS[x.dtype_name]):
        inverse *= negated_half * inverse * inverse + 1.5
    return x * inverse


def sin(x: Value) -> Value:
    """Return the sine of an `x` between -pi / 2 and pi / 2."""
    terms = range(_SERIES_TERMS[x.dtype_name])
    return _odd_series(x, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])


def _odd_series(x: Value, coefficients: Sequence[float]) -> Value:
    square = x * x
    total = square * coefficients[-1] + coefficients[-2]
    for coefficient in coefficients[-3::-1]:
        total = total * square + coefficient
    return total * x


def _bits_of(number: float, like: Value) -> int:
    array = np.array(number, like.dtype_name)
    return int(array.view(f"u{array.itemsize}"))
