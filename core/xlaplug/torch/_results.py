"""Builds a graph's results, with the strides and the shared memory that they have in eager mode."""

from collections.abc import Iterable, Sequence
from operator import getitem
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xlaplug.torch._tensors import Tensor, torch


class Results:
    """The program computes the nodes in `computed`. A view of an input is made on the host."""

    def __init__(self, graph: Any, unreached: set[Any]) -> None:
        self.unreached = unreached
        (returned,) = graph.graph.output_node().args
        self._nodes = torch.fx.map_arg(returned, lambda x: None if x in unreached else x)
        self._inputs = {x: i for i, x in enumerate(graph.graph.find_nodes(op="placeholder"))}
        tensors = (x for x in self._nodes if isinstance(_example(x), torch.Tensor))
        self.computed = [x for x in dict.fromkeys(tensors) if _viewed(x) not in self._inputs]

    def build(self, arrays: Iterable[NDArray[Any]], arguments: Sequence[Any]) -> list[Any]:
        storages: dict[int, Any] = {}
        known = {x: arguments[i] for x, i in self._inputs.items()}
        for node, array in zip(self.computed, arrays, strict=True):
            known[node] = _as_tensor(array, _example(node), storages)

        def value(node: Any) -> Any:
            if node not in known:
                if _viewed(node) not in self._inputs:
                    return _example(node)
                args, kwargs = torch.fx.map_arg((node.args, node.kwargs), value)
                known[node] = node.target(*args, **kwargs)
            return known[node]

        with torch.no_grad():
            return list(torch.fx.map_arg(self._nodes, value))


def _example(node: Any) -> Any:
    return node.meta.get("val") if isinstance(node, torch.fx.Node) else node


def _viewed(node: Any) -> Any:
    while node.target is getitem or getattr(node.target, "is_view", False):
        node = node.args[0]
    return node


def _as_tensor(array: NDArray[Any], like: Tensor, storages: dict[int, Any]) -> Tensor:
    """Copy the values, because only memory that torch allocates can be resized."""
    if not hasattr(np, array.dtype.name):
        array = array.view(f"u{array.itemsize}")
    values, example = torch.from_numpy(array).view(like.dtype), like.untyped_storage()
    # Results that share a storage in the trace are views of one tensor, so they share one here.
    if example._cdata not in storages:
        storages[example._cdata] = torch.UntypedStorage(example.nbytes(), device=like.device)
    tensor = torch.empty(0, dtype=like.dtype, device=like.device)
    tensor.set_(storages[example._cdata], like.storage_offset(), like.shape, like.stride())
    if like.is_conj():
        tensor = tensor.conj()
    if like.is_neg():
        tensor = tensor._neg_view()
    # PyTorch refuses to write an element twice, as it would in an expanded dimension.
    once = tuple(slice(None) if stride else slice(1) for stride in like.stride())
    if all(like.stride()):
        return tensor.copy_(values)
    tensor[once].copy_(values[once])
    return tensor
