"""A backward graph gets None as the gradient of a result that the loss does not use."""

from collections.abc import Sequence
from typing import Any

from xlaplug.torch._tensors import torch


def gradient_inputs(graph: Any) -> set[int]:
    inputs = graph.graph.find_nodes(op="placeholder")
    return {i for i, node in enumerate(inputs) if node.name.startswith("tangents")}


def with_zeros(graph: Any, arguments: Sequence[Any], absent: set[int]) -> list[Any]:
    """Fill in the absent gradients, with the sizes that the other arguments give the symbols."""
    examples = [node.meta["val"] for node in graph.graph.find_nodes(op="placeholder")]
    symbols: dict[Any, int] = {}
    for example, x in zip(examples, arguments, strict=True):
        pairs = zip(example.shape, x.shape, strict=True) if torch.is_tensor(x) else [(example, x)]
        symbols |= {size.node.expr: n for size, n in pairs if isinstance(size, torch.SymInt)}

    def fixed(size: Any) -> int:
        if not isinstance(size, torch.SymInt):
            return int(size)
        value = size.node.expr.subs(symbols)
        # No other argument has this symbol, so any size will do.
        return int(value if value.is_number else size.node.hint)

    def zeros(like: Any) -> Any:
        sizes, strides = ([*map(fixed, numbers)] for numbers in (like.shape, like.stride()))
        return torch.empty_strided(sizes, strides, dtype=like.dtype, device=like.device).zero_()

    return [zeros(examples[i]) if i in absent else x for i, x in enumerate(arguments)]


def unreached(graph: Any, gradients: set[int], absent: set[int]) -> set[Any]:
    """Return the nodes that only absent gradients flow into. Eager mode would not compute them."""
    inputs = graph.graph.find_nodes(op="placeholder")
    dead, live = {inputs[i] for i in absent}, {inputs[i] for i in gradients - absent}
    for node in graph.graph.nodes:
        if not live.isdisjoint(node.all_input_nodes):
            live.add(node)
        elif node.op == "call_function" and not dead.isdisjoint(node.all_input_nodes):
            dead.add(node)
    return dead
