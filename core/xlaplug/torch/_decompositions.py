"""Chooses how PyTorch splits operators into simpler ones, and restores what it drops on the way.

An operator that is split no longer checks its values. An assertion in the graph takes that over.
"""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from math import nan
from typing import Any

from xlaplug.torch._tensors import Tensor, torch
from xlaplug.torch._torchax import torchax

aten = torch.ops.aten
_Split = Callable[..., Any]
# These are PyTorch's numbers for the modes of grid_sample.
_BILINEAR, _BICUBIC = 0, 2
_ZEROS, _REFLECTION = 0, 2


def decompositions() -> dict[Any, Any]:
    core = import_module("torch._decomp").core_aten_decompositions()
    table = {**core, **torchax.decompositions.DECOMPOSITIONS}
    wrappers: dict[Any, _Split] = {
        aten.index_add.default: _index_add_or_copy,
        aten.index_copy.default: _index_add_or_copy,
        aten.index_fill.int_Scalar: _index_fill,
        aten.index_fill.int_Tensor: _index_fill,
        aten.max_unpool2d.default: _unpool,
        aten.max_unpool3d.default: _unpool,
        aten.binary_cross_entropy.default: _binary_cross_entropy,
        aten.grid_sampler_2d.default: _sample_image,
        aten.grid_sampler_3d.default: _sample_volume,
    }
    table |= {target: partial(wrapper, table[target]) for target, wrapper in wrappers.items()}
    # PyTorch removes an assertion that has no message as dead code.
    table[aten._assert_async.default] = lambda x: aten._assert_async.msg(x, "The value is zero.")
    return table


def check_quantiles(graph: Any) -> None:
    """PyTorch splits quantile before it reads the table, so the assertion is added earlier."""
    for module in (x for x in graph.modules() if isinstance(x, torch.fx.GraphModule)):
        for node in [x for x in module.graph.nodes if _is_quantile(x)]:
            q = node.args[1] if len(node.args) > 1 else node.kwargs["q"]
            with module.graph.inserting_before(node):
                module.graph.call_function(_require_fraction, (q, "The q of quantile"))
            module.recompile()


def _is_quantile(node: Any) -> bool:
    names = ("quantile", "nanquantile") if node.op == "call_method" else ()
    operator = getattr(node.target, "overloadpacket", node.target)
    return operator in (*names, torch.quantile, torch.nanquantile, aten.quantile, aten.nanquantile)


def _require_fraction(x: Any, name: str) -> None:
    if isinstance(x, torch.Tensor):
        # XLA rounds differently, so that `1 - y / 255` can fall just below 0.
        slack = 8 * torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps
        _require((x >= -slack) & (x <= 1 + slack), f"{name} must be between 0 and 1.")


def _require(holds: Tensor, message: str) -> None:
    # vmap has no rule for an assertion, so the whole batch is tested.
    aten._assert_async.msg(torch.func.debug_unwrap(holds).all(), message)


def _index_add_or_copy(
    split: _Split, x: Tensor, dim: int, index: Tensor, *args: Any, **kwargs: Any
) -> Any:
    _require(index >= 0, "An index of index_add or index_copy must not be negative.")
    return split(x, dim, index, *args, **kwargs)


def _index_fill(split: _Split, x: Tensor, dim: int, index: Tensor, value: Any) -> Any:
    """This is split into index_copy, but unlike that it counts a negative index from the end."""
    size = x.shape[dim] if x.ndim else 1
    from_start = torch.where(index < 0, index + size, index)
    return split(x, dim, from_start.masked_fill(from_start < 0, size), value)


def _unpool(split: _Split, x: Tensor, indices: Tensor, *args: Any) -> Any:
    _require(indices >= 0, "An index of max_unpool must not be negative.")
    return split(x, indices, *args)


def _binary_cross_entropy(split: _Split, x: Tensor, target: Tensor, *args: Any) -> Any:
    _require_fraction(x, "The input of binary_cross_entropy")
    _require_fraction(target, "The target of binary_cross_entropy")
    return split(x.clamp(0, 1), target.clamp(0, 1), *args)


def _sample_image(split: _Split, x: Tensor, grid: Tensor, *options: Any) -> Any:
    """The split operator gives 0 at a coordinate that is not finite, which would hide a NaN."""
    mode, padding, _ = options
    if mode != _BICUBIC and padding != _ZEROS:
        grid = grid.masked_fill(_cannot_be_located(grid, padding), -1)
    samples = split(x, grid, *options)
    if mode == _BILINEAR and padding == _ZEROS:
        return samples.masked_fill(~grid.isfinite().all(-1).unsqueeze(1), nan)
    return samples


def _sample_volume(split: _Split, x: Tensor, grid: Tensor, *options: Any) -> Any:
    if (padding := options[1]) != _ZEROS:
        message = "With this padding, a 3D grid_sample needs finite coordinates."
        _require(~_cannot_be_located(grid, padding), message)
    return split(x, grid, *options)


def _cannot_be_located(grid: Tensor, padding: int) -> Tensor:
    return ~grid.isfinite() if padding == _REFLECTION else grid.isnan()
