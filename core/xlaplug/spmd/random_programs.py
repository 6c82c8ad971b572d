"""Threefry-2x32 with 20 rounds (Salmon et al., 2011) in StableHLO, one counter to an element.

XLA's own generator numbers the elements of one buffer in a row, and a shard's are not in a row.
"""

import math
from typing import Any

import numpy as np

from xlaplug.programs.array_type import ArrayType, mlir_type, module_of
from xlaplug.spmd.elementwise import Code, Exact
from xlaplug.spmd.split import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def working_type(dtype_name: str) -> str:
    return "float64" if dtype_name == "float64" else "float32"


def build(kind: str, shard: ArrayType, whole_shape: Shape) -> str:
    """It takes the first element's counter and the seed; for floats, then 0, shift, scale, cap."""
    code, dtype_name = Code(shard.shape), shard.dtype_name
    parameters = {"first": "uint64", "seed": "uint64"}
    working = working_type(dtype_name)
    if kind != "bits":
        parameters |= {"zero": "uint64", "shift": working, "scale": working, "cap": working}
    counter, seed, *rest = (code.spread(f"%{name}", dtype) for name, dtype in parameters.items())
    for dimension in range(len(whole_shape)):
        stride = math.prod(whole_shape[dimension + 1 :])
        counter = code.op("add", counter, code.op("multiply", code.iota(dimension), stride))
    words = _threefry(code, seed, counter)
    is_wide = shard.dtype.itemsize == 8
    value = _joined(code, *words) if is_wide else code.op("xor", *words)

    if kind != "bits":
        zero, shift, scale, cap = rest
        exact = Exact(code, working, zero)
        if kind == "uniform":
            value = _uniform(code, value, dtype_name)
        else:
            if is_wide:
                inverted = code.op("xor", seed, 2**64 - 1)
                words = value, _joined(code, *_threefry(code, inverted, counter))
            first, second = (_uniform(code, word, working) for word in words)
            value = _normal(exact, first, second, working)
        value = code.op("minimum", exact.add(exact.multiply(value, scale), shift), cap)
    result, tensor = code.convert(value, dtype_name), mlir_type(*shard)
    declared = ", ".join(f"%{name}: {mlir_type(dtype)}" for name, dtype in parameters.items())
    body = "\n".join([*code.lines, f"return {result} : {tensor}"])
    return f"func.func @main({declared}) -> {tensor} {{\n{body}\n}}"


def _joined(code: Code, high: str, low: str) -> str:
    upper = code.op("shift_left", code.convert(high, "uint64"), 32)
    return code.op("or", upper, code.convert(low, "uint64"))


def _halves(code: Code, value: str) -> tuple[str, str]:
    high = code.op("shift_right_logical", value, 32)
    return code.convert(high, "uint32"), code.convert(value, "uint32")


def _threefry(code: Code, seed: str, counter: str) -> tuple[str, str]:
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


def _uniform(code: Code, bits: str, dtype_name: str) -> str:
    """In [0, 1), on a grid that `dtype_name` holds exactly."""
    working = working_type(dtype_name)
    digits = int(limits_of(dtype_name).nmant)
    top = code.op("shift_right_logical", bits, 8 * np.dtype(working).itemsize - digits)
    return code.op("multiply", code.convert(top, working), 2.0**-digits)


def _normal(exact: Exact, first: str, second: str, working: str) -> str:
    """Box and Muller's method, on the midpoints of the uniform grid, none of which is 0."""
    half_step = float(limits_of(working).eps) / 2
    radius = exact.sqrt(exact.multiply(exact.log(exact.add(first, half_step)), -2.0))
    angle = exact.multiply(exact.add(second, half_step - 0.5), math.pi)
    return exact.multiply(radius, exact.sin(angle))


def limits_of(dtype_name: str) -> Any:
    return module_of(dtype_name).finfo(ArrayType(dtype_name, ()).dtype)
