"""Builds the collectives in HLO, which is the only program format that can pin a layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xlaplug._programs import hlo
from xlaplug._programs.array_type import ArrayType
from xlaplug._programs.ordered_integers import from_floats, reverse_negatives
from xlaplug.spmd._hlo_builder import HloBuilder, braces, commas
from xlaplug.spmd._split import Shape

REDUCERS = {"sum": "add", "mean": "add", "prod": "multiply", "min": "minimum", "max": "maximum"}
# Collectives take these, and all of NumPy's own types.
_SUPPORTED_ML_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e5m2")


class Collective(NamedTuple):
    """One collective and its options. `kind` is its opcode in HLO."""

    kind: str
    pinned: bool = False
    op: str = ""
    split_dim: int | None = None
    concat_dim: int | None = None
    pairs: tuple[tuple[int, int], ...] = ()

    def result_shape(self, shape: Shape, group_size: int) -> Shape:
        sizes = list(shape)
        if self.split_dim is not None:
            sizes[self.split_dim] //= group_size
        if self.concat_dim is not None:
            sizes[self.concat_dim] *= group_size
        return tuple(sizes)


def is_supported(dtype_name: str) -> bool:
    return hasattr(np, dtype_name) or dtype_name in _SUPPORTED_ML_DTYPES


def build(
    call: Collective, dtype_name: str, shape: Shape, groups: Sequence[Sequence[int]]
) -> bytes:
    """Return the serialized HLO module that runs `call` on shards of this dtype and shape."""
    module, group_size = HloBuilder(dtype_name), len(groups[0])
    x = module.add(shape, "parameter(0)")
    # Few platforms reduce 8-bit floats, and a sum may overflow 16 bits although the mean fits.
    if (call.op and "float8" in dtype_name) or (call.op == "mean" and "float16" in dtype_name):
        x = module.convert(x, "float32")
    widened_type = module.dtype_name
    compares_floats = call.op in ("min", "max") and "float" in dtype_name
    if compares_floats:
        integers = _IntegerWriter(module)
        x = from_floats(integers, x, REDUCERS[call.op])
    reduced_type, result_shape = module.dtype_name, call.result_shape(shape, group_size)
    # GPU libraries reduce the real and imaginary parts separately, which is wrong for a product.
    multiplies_locally = call.op == "prod" and "complex" in dtype_name
    reducer = None if multiplies_locally else REDUCERS.get(call.op)
    attributes = f"replica_groups={braces(map(braces, groups))}"
    attributes += ", constrain_layout=true" * call.pinned + ", to_apply=reducer" * bool(reducer)

    if 0 in shape:
        # XLA would divide by zero.
        y = module.add(result_shape, f"reshape({x})")
    elif multiplies_locally:
        y, *factors = (
            _all_gather(module, x, group_size, attributes)
            if call.split_dim is None
            else _all_to_all(module, x, call.split_dim, group_size, attributes)
        )
        for factor in factors:
            y = module.add(result_shape, f"multiply({y}, {factor})")
    elif call.kind == "collective-permute":
        pairs = (braces((group[a], group[b])) for group in groups for a, b in call.pairs)
        y = module.add(shape, f"collective-permute({x}), source_target_pairs={braces(pairs)}")
    elif call.kind == "all-reduce":
        y = module.add(shape, f"all-reduce({x}), {attributes}")
    elif call.kind == "all-to-all":
        pieces = commas(_all_to_all(module, x, call.split_dim or 0, group_size, attributes))
        y = module.add(result_shape, f"concatenate({pieces}), dimensions={{{call.concat_dim}}}")
    else:
        # XLA makes this dimension the outermost one, even if a pinned layout says otherwise.
        dimension = call.split_dim or call.concat_dim or 0
        order = [dimension, *(d for d in range(len(shape)) if d != dimension)]
        instruction = f"{call.kind}({module.transpose(x, order)}), dimensions={{0}}, {attributes}"
        y = module.add(tuple(result_shape[d] for d in order), instruction)
        y = module.transpose(y, list(map(order.index, range(len(order)))))

    if call.op == "mean":
        divisor = (group_size, 0) if "complex" in dtype_name else group_size
        y = module.add(result_shape, f"divide({y}, {module.full(result_shape, divisor)})")
    if compares_floats:
        y = module.convert(reverse_negatives(integers, y), widened_type, "bitcast-convert")
    module.convert(y, dtype_name)
    return hlo.from_own_text(module.text(call.kind, reducer, reduced_type).encode())


def _all_gather(module: HloBuilder, x: str, count: int, attributes: str) -> list[str]:
    """Return the shard of each rank in the group."""
    shape = module.shapes[x]
    row = module.add((1, *shape), f"reshape({x})")
    rows = module.add((count, *shape), f"all-gather({row}), dimensions={{0}}, {attributes}")
    return [module.add(shape, f"reshape({row})") for row in module.split(rows, 0, count)]


def _all_to_all(module: HloBuilder, x: str, dim: int, count: int, attributes: str) -> list[str]:
    """Return this rank's piece of each shard in the group."""
    # Each rank gets an operand of its own, since XLA crashes on a pinned one with a single operand.
    sent = module.split(x, dim, count)
    piece = module.shapes[sent[0]]
    received = module.add(piece, f"all-to-all({commas(sent)}), {attributes}", tuple_size=count)
    return [module.add(piece, f"get-tuple-element({received}), index={i}") for i in range(count)]


class _IntegerWriter:
    """Makes the module's type the integer that is as wide as its floats."""

    def __init__(self, module: HloBuilder) -> None:
        self._module, self.bits = module, 8 * ArrayType(module.dtype_name, ()).dtype.itemsize
        module.dtype_name = f"int{self.bits}"

    def apply(self, opcode: str, *operands: str) -> str:
        return self._module.add(self._module.shapes[operands[0]], f"{opcode}({commas(operands)})")

    def full(self, like: str, number: int) -> str:
        return self._module.full(self._module.shapes[like], number)

    def where_nan(self, floats: str, replacement: str, otherwise: str) -> str:
        differs = f"compare({floats}, {floats}), direction=NE"
        is_nan = self._module.add(self._module.shapes[floats], differs, dtype_name="bool")
        return self.apply("select", is_nan, replacement, otherwise)
