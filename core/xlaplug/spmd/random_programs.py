"""Threefry-2x32 with 20 rounds (Salmon et al., 2011) in StableHLO, one counter to an element.

XLA's own generator numbers the elements of one buffer in a row, and a shard's are not in a row.
"""

import math
from typing import Any

import numpy as np

from xlaplug.programs.array_type import ArrayType, mlir_type, module_of
from xlaplug.spmd.split import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def working_type(dtype_name: str) -> str:
    return "float64" if dtype_name == "float64" else "float32"


def build(kind: str, shard: ArrayType, whole_shape: Shape) -> str:
    """It takes the seed and the first element's counter; for floats, then shift, scale and cap."""
    code, dtype_name = _Code(shard.shape), shard.dtype_name
    parameters = ["%seed: tensor<ui64>", "%first: tensor<ui64>"]
    counter = code.spread("%first", "uint64")
    for dimension in range(len(whole_shape)):
        stride = math.prod(whole_shape[dimension + 1 :])
        counter = code.op("add", counter, code.op("multiply", code.iota(dimension), stride))
    high, low = _threefry(code, code.spread("%seed", "uint64"), counter)
    if shard.dtype.itemsize == 8:
        upper = code.op("shift_left", code.convert(high, "uint64"), 32)
        value = code.op("or", upper, code.convert(low, "uint64"))
    else:
        value = code.op("xor", high, low)

    if kind != "bits":
        working = working_type(dtype_name)
        parameters += [f"%{name}: {mlir_type(working)}" for name in ("shift", "scale", "cap")]
        value = _uniform(code, value, dtype_name if kind == "uniform" else working)
        if kind == "normal":
            value = _normal(code, value, working)
        value = code.op("multiply", value, code.spread("%scale", working))
        value = code.op("add", value, code.spread("%shift", working))
        value = code.op("minimum", value, code.spread("%cap", working))
    result, tensor = code.convert(value, dtype_name), mlir_type(*shard)
    body = "\n".join([*code.lines, f"return {result} : {tensor}"])
    return f"func.func @main({', '.join(parameters)}) -> {tensor} {{\n{body}\n}}"


class _Code:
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

    def erf_inv(self, value: str) -> str:
        return self._emit(f"chlo.erf_inv {value} : {self._type(value)} ->", self._dtypes[value])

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


def _halves(code: _Code, value: str) -> tuple[str, str]:
    high = code.op("shift_right_logical", value, 32)
    return code.convert(high, "uint32"), code.convert(value, "uint32")


def _threefry(code: _Code, seed: str, counter: str) -> tuple[str, str]:
    keys = [*_halves(code, seed)]
    keys.append(code.op("xor", code.op("xor", *keys), _KEY_PARITY))
    a, b = (code.op("add", *pair) for pair in zip(_halves(code, counter), keys, strict=False))
    for injection in range(1, 6):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a = code.op("add", a, b)
            left = code.op("shift_left", b, rotation)
            right = code.op("shift_right_logical", b, 32 - rotation)
            b = code.op("xor", code.op("or", left, right), a)
        a = code.op("add", a, keys[injection % 3])
        b = code.op("add", code.op("add", b, keys[(injection + 1) % 3]), injection)
    return a, b


def _uniform(code: _Code, bits: str, dtype_name: str) -> str:
    """In [0, 1), on a grid that `dtype_name` holds exactly."""
    working = working_type(dtype_name)
    digits = int(limits_of(dtype_name).nmant)
    top = code.op("shift_right_logical", bits, 8 * np.dtype(working).itemsize - digits)
    return code.op("multiply", code.convert(top, working), 2.0**-digits)


def _normal(code: _Code, uniform: str, working: str) -> str:
    # Just above -1, where the inverse is still finite.
    lowest = float(limits_of(working).epsneg) - 1
    centred = code.op("add", code.op("multiply", uniform, 2.0), lowest)
    return code.op("multiply", code.erf_inv(centred), math.sqrt(2))


def limits_of(dtype_name: str) -> Any:
    return module_of(dtype_name).finfo(ArrayType(dtype_name, ()).dtype)
