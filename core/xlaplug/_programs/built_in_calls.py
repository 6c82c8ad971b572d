"""The signatures of the custom calls that XLA implements itself, and never checks."""

from collections.abc import Callable
from typing import NamedTuple

from xlaplug._programs.operations import Operation, Value
from xlaplug.errors import InvalidArgumentError

_SIZE = Value("int32")


class _Signature(NamedTuple):
    description: str
    # This is given the operands, of which there is at least one, and the results.
    accepts: Callable[[list[Value], list[Value]], bool]


def _is_top_k(operands: list[Value], results: list[Value]) -> bool:
    # The CPU plugin fills only the first row of an array that has more dimensions.
    if len(operands) != 1 or not results:
        return False
    x, k = operands[0], results[0].sizes[-1:]
    if len(x.sizes) > 2 and set(x.sizes[:-1]) != {1}:
        return False
    sizes = x.sizes[:-1] + k
    expected = [(x.dtype, sizes), ("int32", sizes)]
    return [y[:2] for y in results] == expected and () < k <= x.sizes[-1:]


def _is_array_and_sizes(parts: list[Value], dynamic: list[Value]) -> bool:
    if len(dynamic) != 1:
        return False
    padded = dynamic[0]._replace(is_dynamic=False)
    return parts == [padded, *[_SIZE] * len(padded.sizes)]


def _is_reshard(operands: list[Value], results: list[Value]) -> bool:
    forms = [[(x.dtype, len(x.sizes)) for x in side] for side in (operands, results)]
    return forms[0] == forms[1]


def _is_product(operands: list[Value], results: list[Value]) -> bool:
    return len(operands) == 2 and len(results) == 1 and all(x.sizes for x in operands)


_ANNOTATION = _Signature("one operand, and a result of the same type", lambda x, y: x == y)
_RESHARD = _Signature("one operand, and a result of the same dtype and rank", _is_reshard)
_FACTORIZATION = _Signature("one matrix, and two results", lambda x, y: (len(x), len(y)) == (1, 2))
RESHARDS = ("SPMDFullToShardShape", "SPMDShardToFullShape")
SIGNATURES = {
    "TopK": _Signature(
        "one operand of one or two dimensions, and as results the k largest values of each row "
        "and their int32 indices, where k is at most the row's length",
        _is_top_k,
    ),
    "SliceToDynamic": _Signature(
        "an array and an int32 size for each of its dimensions, and a dynamic result whose bounds "
        "are the array's shape",
        lambda x, y: _is_array_and_sizes(x, y) and y[0].is_dynamic,
    ),
    "PadToStatic": _Signature(
        "one operand, and as results an array of its bounds and an int32 size for each dimension",
        lambda x, y: _is_array_and_sizes(y, x),
    ),
    "Qr": _FACTORIZATION,
    "Eigh": _FACTORIZATION,
    "ProductOfElementaryHouseholderReflectors": _Signature(
        "a matrix and a vector, and one result", _is_product
    ),
    "__onednn$matmul": _Signature(
        "two matrices, and their product", lambda x, y: len(x) >= 2 and len(x[1].sizes) >= 2
    ),
    "__onednn$convolution": _Signature("an array and a kernel", lambda x, y: len(x) >= 2),
    "__onednn$layernorm": _Signature("an array, a scale and a shift", lambda x, y: len(x) == 3),
    "xla.sdy.ShardingGroup": _Signature("one operand", lambda x, y: len(x) == 1),
    **dict.fromkeys(RESHARDS, _RESHARD),
    **dict.fromkeys(("Sharding", "ShardBarrierFrom", "ShardBarrierTo"), _ANNOTATION),
    **dict.fromkeys(("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier"), _ANNOTATION),
    **dict.fromkeys(("LayoutConstraint", "SetBound", "__onednn$softmax"), _ANNOTATION),
    **dict.fromkeys(("MoveToHost", "MoveToDevice"), _ANNOTATION),
}


def check(call: Operation) -> None:
    if (signature := SIGNATURES.get(call.target())) is None:
        return
    operands, results = call.operands(), call.results()
    if not operands or not signature.accepts(operands, results):
        given = " -> ".join(f"({', '.join(map(str, side))[:300]})" for side in (operands, results))
        raise InvalidArgumentError(
            f"The program's {call} calls XLA's {call.target()} as {given}, which would crash the "
            "plugin or give a wrong answer.",
            hint=f"Give it {signature.description}.",
        )
