"""Applies PyTorch's rules for dtypes, which differ from JAX's, to operands and results."""

from typing import Any

from xlaplug.torch._tensors import numpy_dtype, torch
from xlaplug.torch._torchax import jax, jnp

_HALF = (torch.float16, torch.bfloat16)
_NUMBERS = (bool, int, float, complex)
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}
# These have the `pointwise` tag, but an operand's dtype is not that of the result.
_OWN_DTYPES = {"where", "clone", "abs", "angle", "frexp", "ldexp", "polygamma", "round"}
# These have no such tag, but they too convert their operands to the dtype of the result.
_POINTWISE = {"gelu", "hardtanh", "leaky_relu", "__lshift__", "__rshift__", "special_zeta"}
# These convert their input to the dtype of the result before they combine its elements.
_ACCUMULATING = {"sum", "prod", "mean", "cumsum", "cumprod", "logcumsumexp"}
# These have intermediate values, which PyTorch keeps in float32 for a 16-bit input.
_COMPOSITE = {
    *("_softmax", "_log_softmax", "var", "var_mean", "linalg_vector_norm", "dist"),
    *("native_layer_norm", "native_group_norm", "_native_batch_norm_legit_no_training"),
    *("avg_pool2d", "avg_pool3d", "_adaptive_avg_pool3d"),
}
# These also use a Python number or a scalar tensor without rounding it to 16 bits first.
_UNROUNDED = {"mul", "div", "pow", "leaky_relu"}


def convert_operands(node: Any, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Return the arguments of an ATen operator in the dtypes that PyTorch computes it in."""
    name, result = node.target.overloadpacket.__name__, node.meta.get("val")
    if name in _COMPARISONS:
        operands = (x.meta["val"] if isinstance(x, torch.fx.Node) else x for x in node.args)
        common = torch.result_type(*operands)
        return [_cast(x, common) for x in args], kwargs
    if name in _ACCUMULATING:
        first = _cast(_cast(args[0], result.dtype), _widened(result.dtype))
        return (first, *args[1:]), {k: v for k, v in kwargs.items() if k != "dtype"}
    if name in _COMPOSITE:
        return [_cast(x, torch.float32) if _is_half(x) else x for x in args], kwargs
    is_pointwise = torch.Tag.pointwise in node.target.tags or name in _POINTWISE
    if not is_pointwise or name in _OWN_DTYPES or result.dtype == torch.bool:
        return args, kwargs
    wide = result.dtype if name == "nextafter" else _widened(result.dtype)

    def convert(x: Any) -> Any:
        if name in _UNROUNDED and jnp.ndim(x) == 0:
            return x if name == "pow" and isinstance(x, _NUMBERS) else _cast(x, wide)
        return _cast(_cast(x, result.dtype), wide)

    return [convert(x) if isinstance(x, (jax.Array, *_NUMBERS)) else x for x in args], kwargs


def convert_result(value: Any, like: Any) -> Any:
    if isinstance(like, list | tuple) and isinstance(value, list | tuple):
        return [*map(convert_result, value, like)]
    if not isinstance(like, torch.Tensor) or value is None:
        return value
    return _cast(value, like.dtype)


def _cast(value: Any, dtype: Any) -> Any:
    array, target = jnp.asarray(value), numpy_dtype(dtype)
    if array.dtype.kind == "c" and target.kind not in "cb":
        array = array.real
    if dtype in (torch.uint8, torch.int8, torch.int16) and jnp.issubdtype(
        array.dtype, jnp.floating
    ):
        array = array.astype("int32")  # PyTorch wraps around here, and XLA would saturate.
    return array.astype(target)


def _widened(dtype: Any) -> Any:
    return torch.float32 if dtype in _HALF else dtype


def _is_half(value: Any) -> bool:
    return isinstance(value, jax.Array) and value.dtype.name in ("float16", "bfloat16")
