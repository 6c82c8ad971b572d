"""Chooses the JAX function for each ATen operator, and replaces those that torchax gets wrong.

A function here takes the operator's arguments in the order of its schema, with the defaults filled
in. `_promotion` has already converted them.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xlaplug.torch._tensors import as_numpy, torch
from xlaplug.torch._torchax import jax, jnp, torchax, torchax_function

aten = torch.ops.aten
lax = jax.lax
_Function = Callable[..., Any]
_CORRECTED: dict[Any, _Function] = {}


def function_for(target: Any) -> _Function | None:
    """Return a function that takes the operator's arguments as a graph passes them, or None."""
    corrected = _CORRECTED.get(target) or _CORRECTED.get(target.overloadpacket)
    if corrected is None:
        function: _Function | None = torchax_function(target)
        return function
    return lambda *args, **kwargs: corrected(*named_arguments(target, args, kwargs).values())


def named_arguments(target: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    return {
        x.name: args[i] if i < len(args) else kwargs.get(x.name, x.default_value)
        for i, x in enumerate(target._schema.arguments)
    }


def _corrects(*targets: Any) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        _CORRECTED.update(dict.fromkeys(targets, function))
        return function

    return register


def _is_integer(x: Any) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.integer))


def _per_dimension(values: list[int], count: int) -> list[int]:
    return list(values) * (count // len(values))


# `convert_result` casts every result, so these only have to pass the value on.
_corrects(torch.ops.prims.convert_element_type, aten._to_copy)(lambda x, *_: x)
# `_input_checks` tests the condition, and the operator has no result.
_corrects(aten._assert_async.msg)(lambda *_: None)
# torchax computes these in float32 whatever the dtype, or mishandles NaN and infinity.
_corrects(aten.complex)(lambda *parts: lax.complex(*jnp.broadcast_arrays(*parts)))
_corrects(aten.fmod)(jnp.fmod)
_corrects(aten.neg)(jnp.negative)
_corrects(aten.lgamma)(lax.lgamma)
_corrects(aten.sign)(lambda x: (x > 0).astype("int8") - (x < 0).astype("int8"))


@_corrects(aten.digamma)
def _digamma(x: Any) -> Any:
    return jnp.where(x == 0, -1 / x, lax.digamma(x))


@_corrects(aten.special_zeta)
def _zeta(power: Any, start: Any) -> Any:
    """XLA's series is too short for a negative start, so the negative terms are summed apart."""
    power, start = jnp.broadcast_arrays(power, start)
    part = start - jnp.floor(start)
    negative = lax.zeta(power, 1 - part) - lax.zeta(power, 1 - start)
    split = lax.zeta(power, part) + jnp.power(-1, power) * negative
    split = jnp.where(part == 0, np.inf, split)
    return jnp.select(
        [power < 1, power == 1, start <= 0], [np.nan, np.inf, split], lax.zeta(power, start)
    )


@_corrects(aten.polygamma)
def _polygamma(order: int, x: Any) -> Any:
    x = x.astype(jnp.promote_types(x.dtype, "float32"))
    if not order:
        return _digamma(x)
    return (-1.0) ** (order + 1) * math.gamma(order + 1) * _zeta(jnp.full_like(x, order + 1), x)


@_corrects(aten.div)
def _divide(x: Any, y: Any, rounding: str | None = None) -> Any:
    if rounding == "floor":
        return x // y if _is_integer(x) else jnp.where(y == 0, x / y, x // y)
    if rounding == "trunc":
        return lax.div(*jnp.broadcast_arrays(x, y)) if _is_integer(x) else jnp.trunc(x / y)
    return x / y


@_corrects(aten.pow)
def _power(x: Any, y: Any) -> Any:
    x = jnp.asarray(x)
    if not isinstance(y, jax.Array) and y in (0.5, -0.5):
        return jnp.sqrt(x) if y > 0 else 1 / jnp.sqrt(x)
    if not isinstance(x + y, jax.Array) or not _is_integer(x + y):
        return jnp.power(x, y)
    # JAX's integer power reads only the exponent's lowest six bits.
    x, y = jnp.broadcast_arrays(x, jnp.asarray(y).astype(x.dtype))
    result, square = jnp.ones_like(x), x
    for bit in range(8 * y.itemsize):
        result, square = jnp.where(y >> bit & 1, result * square, result), square * square
    return jnp.where((y < 0) & (jnp.abs(x) != 1), 0, result)


@_corrects(aten.addmm.default, aten.addmv.default)
def _add_product(x: Any, first: Any, second: Any, beta: Any, alpha: Any) -> Any:
    wide = jnp.promote_types(x.dtype, "float32") if not _is_integer(x) else x.dtype
    product = jnp.matmul(first, second, preferred_element_type=wide) * jnp.asarray(alpha, wide)
    # With a beta of zero, the first operand may be uninitialized.
    return product + x * jnp.asarray(beta, wide) if beta else product


@_corrects(aten.arange.start_step)
def _arange(start: Any, end: Any, step: Any, dtype: Any, *_: Any) -> Any:
    if dtype in (None, torch.int64) and all(isinstance(x, int) for x in (start, end, step)):
        return start + step * jnp.arange(len(range(start, end, step)))
    # JAX would round the step to the dtype first, and the error would grow with each element.
    return as_numpy(torch.arange(start, end, step, dtype=dtype, device="cpu"))


@_corrects(aten.full_like.default)
def _full_like(x: Any, value: Any, *_: Any) -> Any:
    return jnp.full(x.shape, value)


@_corrects(aten.slice_scatter.default)
def _slice_scatter(x: Any, source: Any, dim: int, start: Any, end: Any, step: int) -> Any:
    index = (*[slice(None)] * (dim % x.ndim), slice(start, end, step))
    return x.at[index].set(source.astype(x.dtype))


@_corrects(aten.index_put.default)
def _index_put(x: Any, indices: list[Any], values: Any, accumulate: bool) -> Any:
    masks = [i != 0 if i is not None and i.dtype == "uint8" else i for i in indices]
    return torchax_function(aten.index_put.default)(x, masks, values, accumulate)


@_corrects(aten.put.default)
def _put(x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    places = x.ravel().at[index.ravel()]
    return (places.add if accumulate else places.set)(source.ravel()).reshape(x.shape)


@_corrects(aten.scatter_reduce.two)
def _scatter_reduce(x: Any, dim: int, index: Any, source: Any, how: str, include: bool) -> Any:
    scatter = torchax_function(aten.scatter_reduce.two)
    if how in ("amin", "amax") and not include:
        # torchax would start from infinity, which an integer cannot hold.
        x, include = scatter(x, dim, index, source), True
    return scatter(x, dim, index, source, how, include_self=include)


@_corrects(aten.sort.default)
def _sort(x: Any, dim: int, descending: bool) -> Any:
    if not x.ndim:
        return x, 0
    order = jnp.argsort(x, dim, stable=True, descending=descending)
    return jnp.take_along_axis(x, order, dim), order


_corrects(aten.sort.stable)(lambda x, _, dim, descending: _sort(x, dim, descending))


@_corrects(aten.topk.default)
def _top_k(x: Any, k: int, dim: int, largest: bool, _: bool) -> Any:
    if not x.ndim:
        return x, 0
    if not largest:
        return [lax.slice_in_dim(y, 0, k, axis=dim) for y in _sort(x, dim, False)]
    # XLA orders a NaN by its sign, and PyTorch takes every NaN as the largest value.
    keys = x if _is_integer(x) else jnp.where(jnp.isnan(x), jnp.nan, x)
    return [jnp.moveaxis(y, -1, dim) for y in lax.top_k(jnp.moveaxis(keys, dim, -1), k)]


def _ranked(x: Any, dim: int, keepdim: bool, rank: Callable[[Any], Any]) -> Any:
    """Return the value and index at the position that `rank` picks along the last, sorted axis."""
    if not x.ndim:
        return x, 0
    values, order = _sort(jnp.moveaxis(x, dim, -1), -1, False)
    position = jnp.broadcast_to(rank(values), values.shape[:-1])[..., None]
    picked = (jnp.take_along_axis(y, position, -1) for y in (values, order))
    return [jnp.moveaxis(y, -1, dim) if keepdim else y[..., 0] for y in picked]


def _middle_number(values: Any) -> Any:
    return jnp.maximum((values == values).sum(-1) - 1, 0) // 2


def _middle_or_nan(values: Any) -> Any:
    numbers = (values == values).sum(-1)
    return jnp.where(numbers < values.shape[-1], numbers, (numbers - 1) // 2)


_corrects(aten.kthvalue.default)(lambda x, k, dim, keep: _ranked(x, dim, keep, lambda _: k - 1))
_corrects(aten.median.dim)(lambda x, dim, keep: _ranked(x, dim, keep, _middle_or_nan))
_corrects(aten.nanmedian.dim)(lambda x, dim, keep: _ranked(x, dim, keep, _middle_number))
_corrects(aten.median.default)(lambda x: _ranked(x.ravel(), 0, False, _middle_or_nan)[0])
_corrects(aten.nanmedian.default)(lambda x: _ranked(x.ravel(), 0, False, _middle_number)[0])


def _running(x: Any, dim: int, replaces: _Function) -> Any:
    def combine(old: Any, new: Any) -> Any:
        newer = replaces(new[0], old[0]) | (new[0] != new[0])
        return [jnp.where(newer, a, b) for a, b in zip(new, old, strict=True)]

    if not x.ndim:
        return x, 0
    indices = lax.broadcasted_iota("int64", x.shape, dim % x.ndim)
    return lax.associative_scan(combine, [x, indices], axis=dim % x.ndim)


_corrects(aten.cummax.default)(lambda x, dim: _running(x, dim, jnp.greater_equal))
_corrects(aten.cummin.default)(lambda x, dim: _running(x, dim, jnp.less_equal))


@_corrects(aten.convolution.default)
def _convolution(x: Any, weight: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, transposed, extra, groups = options
    if transposed:
        # torchax reshapes the weight of a grouped convolution without moving the groups.
        grouped = weight.reshape(groups, -1, *weight.shape[1:])
        weight = jnp.swapaxes(grouped, 0, 1).reshape(weight.shape)
    stride, padding, dilation, extra = (
        _per_dimension(y, weight.ndim - 2) for y in (stride, padding, dilation, extra)
    )
    convolve = torchax_function(aten.convolution.default)
    return convolve(x, weight, bias, stride, padding, dilation, transposed, extra, groups)


@_corrects(aten.convolution_backward.default)
def _convolution_gradients(gradient: Any, x: Any, weight: Any, _: Any, *options: Any) -> Any:
    _, pull_back = jax.vjp(lambda *both: _convolution(*both, None, *options[:-1]), x, weight)
    return *pull_back(gradient), gradient.sum((0, *range(2, gradient.ndim)))


@_corrects(aten.max_pool2d_with_indices.default)
def _max_pool(x: Any, *options: Any, count: int = 2) -> Any:
    kernel, stride, padding, dilation, ceil_mode = options
    kernel, stride, padding, dilation = (
        _per_dimension(y, count) for y in (kernel, stride or kernel, padding, dilation)
    )
    image, outer = x.shape[-count:], x.ndim - count
    pads = torchax.ops.jaten._ceil_mode_padding(
        padding, (1, 1, *image), kernel, stride, dilation, ceil_mode
    )
    window = {
        "window_dimensions": [1] * outer + kernel,
        "window_strides": [1] * outer + stride,
        "padding": [(0, 0)] * outer + list(pads),
        "window_dilation": [1] * outer + dilation,
    }

    def larger(a: Any, b: Any) -> Any:
        # PyTorch takes the last NaN, or else the first of the largest values. Padding has index -1.
        (u, i), (v, j) = a, b
        first = jnp.where(u != u, (v == v) | (i > j), (u > v) | (u == v) & (i < j))
        first = (first | (j < 0)) & (i >= 0)
        return jnp.where(first, u, v), jnp.where(first, i, j)

    lowest = np.array(jnp.iinfo(x.dtype).min if _is_integer(x) else -np.inf, x.dtype)
    positions = jnp.broadcast_to(jnp.arange(math.prod(image)).reshape(image), x.shape)
    _, indices = lax.reduce_window((x, positions), (lowest, np.int64(-1)), larger, **window)
    # The values have their own, faster reduction, as inference does not use the indices.
    return lax.reduce_window(x, lowest, lax.max, **window), indices


_corrects(aten.max_pool3d_with_indices.default)(lambda *x: _max_pool(*x, count=3))


@_corrects(aten.max_pool2d_with_indices_backward.default)
def _max_pool_gradient(gradient: Any, x: Any, *options: Any) -> Any:
    planes = math.prod(x.shape[:-2])
    index = (jnp.arange(planes)[:, None], options[-1].reshape(planes, -1))
    zeros = jnp.zeros_like(x).reshape(planes, -1)
    return zeros.at[index].add(gradient.reshape(planes, -1)).reshape(x.shape)


@_corrects(aten._scaled_dot_product_flash_attention_for_cpu_backward.default)
def _attention_gradients(gradient: Any, query: Any, key: Any, value: Any, *options: Any) -> Any:
    *_, is_causal, mask, scale = options
    wide = jnp.promote_types(query.dtype, "float32")

    def attend(query: Any, *shared: Any) -> Any:
        key, value = (jnp.repeat(x, query.shape[1] // x.shape[1], 1) for x in shared)
        scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
        if mask is not None:
            scores += mask
        if is_causal:
            scores = jnp.where(jnp.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
        # PyTorch gives zeros for a query that may attend to nothing.
        return jax.nn.softmax(scores, where=scores != -np.inf) @ value

    _, pull_back = jax.vjp(attend, *(x.astype(wide) for x in (query, key, value)))
    return pull_back(gradient.astype(wide))


@_corrects(aten.cholesky_solve.default)
def _cholesky_solve(x: Any, factor: Any, upper: bool) -> Any:
    return jax.scipy.linalg.cho_solve((factor, not upper), x)


@_corrects(aten.cholesky_inverse.default)
def _cholesky_inverse(factor: Any, upper: bool) -> Any:
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=factor.dtype), factor.shape)
    return _cholesky_solve(identity, factor, upper)
