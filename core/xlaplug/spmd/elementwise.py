"""Writes elementwise StableHLO, and functions whose bits depend on neither shape nor compiler."""

import math
from collections.abc import Sequence

import numpy as np

from xlaplug.programs.array_type import mlir_type
from xlaplug.spmd.split import Shape


class Code:
    """Operations on arrays of one shape. A number stands for a constant of the other's type."""

    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._dtypes: dict[str, str] = {}
        self.lines: list[str] = []

    def op(self, name: str, first: str, second: str | float) -> str:
        dtype_name = self._dtypes[first]
        if not isinstance(second, str):
            literal = f"{second:.17e}" if isinstance(second, float) else second
            second = self._emit(f"stablehlo.constant dense<{literal}> :", dtype_name)
        return self._emit(f"stablehlo.{name} {first}, {second} :", dtype_name)

    def convert(self, value: str, dtype_name: str) -> str:
        return self._emit(f"stablehlo.convert {value} : ({self._type(value)}) ->", dtype_name)

    def bitcast(self, value: str, dtype_name: str) -> str:
        head = f"stablehlo.bitcast_convert {value} : ({self._type(value)}) ->"
        return self._emit(head, dtype_name)

    def iota(self, dimension: int) -> str:
        return self._emit(f"stablehlo.iota dim = {dimension} :", "uint64")

    def spread(self, scalar: str, dtype_name: str) -> str:
        head = f"stablehlo.broadcast_in_dim {scalar}, dims = [] : ({mlir_type(dtype_name)}) ->"
        return self._emit(head, dtype_name)

    def _type(self, value: str) -> str:
        return mlir_type(self._dtypes[value], self._shape)

    def _emit(self, head: str, dtype_name: str) -> str:
        name = f"%{len(self.lines)}"
        self._dtypes[name] = dtype_name
        self.lines.append(f"{name} = {head} {self._type(name)}")
        return name


class Exact:
    """Built of sums and products that are each rounded, as IEEE 754 says.

    XLA's own functions, and the operations that it fuses or reorders, round differently in
    vector and scalar code, so an element's last bit would depend on its shard's shape.
    """

    def __init__(self, code: Code, dtype_name: str, zero: str) -> None:
        """`zero` is an array of integers that the compiler cannot know to be zeros."""
        self._code, self._float = code, dtype_name
        self._limits = np.finfo(np.dtype(dtype_name))
        self._unsigned = f"uint{self._limits.bits}"
        self._zero = code.convert(zero, self._unsigned)
        # Steps of Newton's method, and terms of a series, for the type's full precision.
        self._steps, self._terms = (4, 7) if dtype_name == "float32" else (5, 12)

    def add(self, a: str, b: str | float) -> str:
        return self._rounded(self._code.op("add", a, b))

    def multiply(self, a: str, b: str | float) -> str:
        return self._rounded(self._code.op("multiply", a, b))

    def log(self, x: str) -> str:
        """Of a positive number, as that of 2 ** exponent times a factor near 1."""
        code, digits = self._code, self._limits.nmant
        least = self._bits_of(math.sqrt(0.5))
        shifted = code.op("add", code.bitcast(x, self._unsigned), self._bits_of(1) - least)
        biased = code.convert(code.op("shift_right_logical", shifted, digits), self._float)
        exponent = self.add(biased, 1.0 - self._limits.maxexp)
        fraction = code.op("and", shifted, 2**digits - 1)
        factor = code.bitcast(code.op("add", fraction, least), self._float)

        negated = self.multiply(self.add(factor, 1.0), -1.0)
        inverse = self.add(self.multiply(negated, 0.24), 0.99)
        for _ in range(self._steps):
            inverse = self.multiply(inverse, self.add(self.multiply(negated, inverse), 2.0))
        ratio = self.multiply(self.add(factor, -1.0), inverse)
        of_factor = self._odd_series(ratio, [2 / (2 * k + 1) for k in range(self._terms)])
        return self.add(self.multiply(exponent, math.log(2)), of_factor)

    def sqrt(self, x: str) -> str:
        """Of a positive number. Negating and halving the exponent guesses the inverse root."""
        code = self._code
        halved = code.op("shift_right_logical", code.bitcast(x, self._unsigned), 1)
        guess = code.op(
            "add", code.op("xor", halved, 2**self._limits.bits - 1), self._bits_of(1) * 3 // 2
        )
        inverse, half = code.bitcast(guess, self._float), self.multiply(x, -0.5)
        for _ in range(self._steps):
            error = self.multiply(self.multiply(half, inverse), inverse)
            inverse = self.multiply(inverse, self.add(error, 1.5))
        return self.multiply(x, inverse)

    def sin(self, x: str) -> str:
        """Within a quarter turn of 0."""
        terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(self._terms)]
        return self._odd_series(x, terms)

    def _odd_series(self, x: str, terms: Sequence[float]) -> str:
        square = self.multiply(x, x)
        total = self.add(self.multiply(square, terms[-1]), terms[-2])
        for term in terms[-3::-1]:
            total = self.add(self.multiply(total, square), term)
        return self.multiply(total, x)

    def _rounded(self, x: str) -> str:
        code = self._code
        return code.bitcast(
            code.op("xor", code.bitcast(x, self._unsigned), self._zero), self._float
        )

    def _bits_of(self, number: float) -> int:
        return int(np.array(number, self._float).view(self._unsigned))
