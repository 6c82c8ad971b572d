"""Threefry-2x32 with 20 rounds (Salmon et al., 2011) in StableHLO, with one counter per element.

XLA's own generator gives consecutive counters to a buffer's elements, which is wrong for a shard.
"""

import math
from typing import Any

from xlaplug._programs.array_type import ArrayType, mlir_type, module_of
from xlaplug.spmd._elementwise import Builder, Value, log, sin, sqrt
from xlaplug.spmd._split import Shape

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_KEY_PARITY = 0x1BD11BDA


def compute_type(dtype_name: str) -> str:
    return "float64" if dtype_name == "float64" else "float32"


def finfo(dtype_name: str) -> Any:
    return module_of(dtype_name).finfo(ArrayType(dtype_name, ()).dtype)


def build(kind: str, shard: ArrayType, global_shape: Shape) -> str:
    """Return the program that draws one shard of `bits`, `uniform` or `normal`."""
    builder, real = Builder(shard.shape), compute_type(shard.dtype_name)
    parameters = {"first_counter": "uint64", "seed": "uint64"}
    if kind != "bits":
        parameters |= {"zero": "uint64", "shift": real, "scale": real, "maximum": real}
    counter, seed, *rest = (
        builder.emit(f"broadcast_in_dim %{name}, dims = [] : ({mlir_type(dtype)}) ->", dtype)
        for name, dtype in parameters.items()
    )
    for dimension in range(len(global_shape)):
        stride = math.prod(global_shape[dimension + 1 :])
        counter += builder.emit(f"iota dim = {dimension} :", "uint64") * stride
    a, b = _threefry(seed, counter)
    is_64_bit = shard.dtype.itemsize == 8
    value = _join_words(a, b) if is_64_bit else a ^ b

    if kind != "bits":
        zero, shift, scale, maximum = rest
        builder.opaque_zero = zero.convert(value.dtype_name)
        if kind == "uniform":
            value = _uniform(value, shard.dtype_name)
        else:
            if is_64_bit:
                a, b = value, _join_words(*_threefry(seed ^ (2**64 - 1), counter))
            value = _normal(_uniform(a, real), _uniform(b, real))
        value = (value * scale + shift).apply("minimum", maximum)
    result, tensor = value.convert(shard.dtype_name), mlir_type(*shard)
    declared = ", ".join(f"%{name}: {mlir_type(dtype)}" for name, dtype in parameters.items())
    body = "\n".join([*builder.lines, f"return {result.name} : {tensor}"])
    return f"module @random_{kind} {{ func.func @main({declared}) -> {tensor} {{\n{body}\n}} }}"


def _join_words(high: Value, low: Value) -> Value:
    return high.convert("uint64") << 32 | low.convert("uint64")


def _threefry(seed: Value, counter: Value) -> tuple[Value, Value]:
    key0, key1, a, b = (x.convert("uint32") for x in (seed >> 32, seed, counter >> 32, counter))
    keys = (key0, key1, key0 ^ key1 ^ _KEY_PARITY)
    a, b = a + key0, b + key1
    for injection in range(1, 6):
        for rotation in _ROTATIONS[(injection - 1) % 2]:
            a += b
            b = (b << rotation | b >> (32 - rotation)) ^ a
        a, b = a + keys[injection % 3], b + keys[(injection + 1) % 3] + injection
    return a, b


def _uniform(bits: Value, dtype_name: str) -> Value:
    """Return values in [0, 1), on a grid that `dtype_name` represents exactly."""
    real, digits = compute_type(dtype_name), int(finfo(dtype_name).nmant)
    return (bits >> int(finfo(real).bits - digits)).convert(real) * 2.0**-digits


def _normal(u: Value, v: Value) -> Value:
    """Apply the Box-Muller transform to the midpoints of the uniform grid, so that none is 0."""
    half_step = float(finfo(u.dtype_name).eps) / 2
    return sqrt(log(u + half_step) * -2.0) * sin((v + (half_step - 0.5)) * math.pi)
